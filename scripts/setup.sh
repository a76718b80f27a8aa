# shellcheck shell=bash
# Installs what is missing on Debian 12, and builds. Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kerf
# Outside the checkout, as it is several gigabytes and all checkouts can share it.
venv=$cache/venv
# The oldest glibc that Kerf's libraries, wheels and archive run on.
old_glibc=$cache/glibc-2.28
sysroot=$old_glibc/$(uname -m)-conda-linux-gnu/sysroot
as_root=()
((EUID == 0)) || as_root=(sudo)

say() { printf '\n== %s\n' "$*" >&2; }

# Debian 12 has LLVM 22 in its security archive, which a minimal system does not list.
add_security_archive() {
  local list=/etc/apt/sources.list.d/bookworm-security.list
  if apt-cache show llvm-22 &>/dev/null || ! grep -qx VERSION_CODENAME=bookworm /etc/os-release; then
    return 0
  fi
  say "Adding Debian's security archive, for LLVM 22, as $list"
  # shellcheck disable=SC2016 # apt fills in the address of the mirror that is in use.
  apt-get indextargets --format '$(SITE)' 'Origin: Debian' 'Codename: bookworm' |
    sed -n '1s|.*|deb &-security bookworm-security main|p' | "${as_root[@]}" tee "$list" >&2
  "${as_root[@]}" apt-get update -qq >&2
}

install_packages() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing Debian packages: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  add_security_archive
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_wheels FOLDER PACKAGE... unpacks them, unless FOLDER has just those.
install_wheels() {
  local folder=$1
  shift
  [[ $(cat "$folder/packages.txt" 2>/dev/null) != "$*" ]] || return 0
  say "Installing $* into $folder"
  rm -rf "$folder"
  install_packages python3-pip &&
    /usr/bin/python3 -m pip install --quiet --no-cache-dir --no-deps --no-compile \
      --root-user-action=ignore --target "$folder" "$@" >&2 &&
    echo "$*" >"$folder/packages.txt"
}

# install_conda_packages FOLDER PACKAGE... takes them from conda-forge, unless FOLDER has just those.
install_conda_packages() {
  local folder=$1
  shift
  [[ $(cat "$folder/packages.txt" 2>/dev/null) != "$*" ]] || return 0
  install_wheels "$cache/rattler" py-rattler==0.30.0
  say "Installing $* into $folder"
  rm -rf "$folder"
  PYTHONPATH=$cache/rattler /usr/bin/python3 "$root/scripts/conda_install.py" "$folder" "$@"
  echo "$*" >"$folder/packages.txt"
}

install_old_glibc() {
  install_conda_packages "$old_glibc" sysroot_linux-64=2.28 sysroot_linux-aarch64=2.28 libgcc
  rm -rf "$old_glibc"/*/sysroot/usr/lib64/locale # Four fifths of its size.
}

# install_python VERSION gives $cache/python-VERSION, with the tools that build a wheel. Debian 12
# has only Python 3.11, and that does not run on the old glibc.
install_python() {
  install_conda_packages "$cache/python-$1" "python=$1" pip libstdcxx # NumPy needs the last.
  "$cache/python-$1/bin/python" -m pip install --quiet --no-cache-dir --root-user-action=ignore \
    auditwheel==6.8.2 nanobind==3.1.0 numpy==2.4.6 patchelf==0.19.3.0 scikit-build-core==1.2.1
}

# Kerf loads NVRTC only for --target cuda, and looks for it in these places too.
install_nvrtc() {
  local toolkit
  for toolkit in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda; do
    [[ ! -e $toolkit/lib64/libnvrtc.so.13 ]] || return 0
  done
  install_wheels "$cache/cuda" nvidia-cuda-nvrtc==13.0.88 ||
    say "NVRTC could not be installed, so Kerf will compile for CPUs alone"
}

install_build_tools() {
  local packages
  mapfile -t packages < <(grep -v -e '^#' -e "$(dpkg --print-architecture)-cross" "$root/scripts/build-packages.txt")
  install_packages ccache "${packages[@]}"
  install_nvrtc
}

# The simulator is held against NVIDIA's headers for the driver, and against CuTe.
install_simulator_tools() {
  install_packages libboost-context-dev
  install_wheels "$cache/cuda-headers" nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 \
    nvidia-cuda-cccl==13.0.85 nvidia-cutlass==4.2.0.0
}

# The tests start an sshd of their own, on loopback. The package must not start one for all.
install_ssh() {
  if [[ ! -x /usr/sbin/sshd ]]; then
    "${as_root[@]}" install -D /dev/null /etc/ssh/sshd_not_to_be_run
  fi
  install_packages openssh-client openssh-server
}

install_test_tools() {
  install_packages git ca-certificates make clang-format-22 clang-tidy-22 shellcheck libgtest-dev \
    libgmock-dev python3-dev python3-venv qemu-user libgomp1 iproute2 chromium libclang-rt-22-dev \
    bubblewrap busybox-static
  install_ssh
  install_old_glibc
  install_simulator_tools
  cmp -s "$root/scripts/requirements.txt" "$venv/requirements.txt" && return
  say "Installing the Python packages of scripts/requirements.txt into $venv"
  /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-cache-dir --requirement "$root/scripts/requirements.txt"
  cp "$root/scripts/requirements.txt" "$venv/"
}

# Several scripts may run at once, as the tests do, but only one may work in the build at a time.
in_build() { mkdir -p "$root/build" && flock "$root/build/.lock" "$@"; }
configure() { in_build cmake -S "$root" -B "$root/build" -G Ninja "$@"; }
build() { in_build ninja -C "$root/build" "$@"; }

build_command() {
  install_build_tools
  say "Building"
  [[ -f $root/build/build.ninja ]] || configure >&2
  build kerf >&2
}

# Says nothing if it is up to date. Several commands may start at once.
build_simulator() {
  mkdir -p "$root/build" "$cache/cuda-sim"
  (
    flock 9
    if [[ ! -e $root/build/cuda-sim/libcuda.so.1 ]]; then
      install_build_tools
      install_simulator_tools
      configure -DKERF_CUDA_PACKAGES="$cache/cuda-headers" >&2
    fi
    local log
    log=$(build KerfSimulator) || { echo "$log" >&2 && exit 1; }
  ) 9>"$root/build/simulator.lock"
  # It keeps each kernel that it has compiled.
  find "$cache/cuda-sim" -type f -atime +7 -delete
}

build_everything() {
  install_build_tools
  install_test_tools
  say "Building"
  configure -DKERF_CUDA_PACKAGES="$cache/cuda-headers" \
    -DKERF_TESTS=ON -DKERF_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python" \
    -DKERF_SYSROOT="$sysroot" >&2
  build >&2
}

# install_standalone FOLDER installs the command that has LLVM inside, and runs on the old glibc.
install_standalone() {
  install_old_glibc
  configure -DKERF_SYSROOT="$sysroot" >/dev/null
  build kerf kerf-static >&2
  in_build cmake --install "$root/build" --prefix "$1" >/dev/null
  cp "$root/build/bin/kerf-static" "$1/bin/kerf"
}
