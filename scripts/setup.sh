# shellcheck shell=bash
# Installs what is missing on Debian 12, and builds. Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kerf
# Outside the checkout, as it is several gigabytes and all checkouts can share it.
venv=$cache/venv

say() { printf '\n== %s\n' "$*" >&2; }

install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing Debian packages: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_build_tools() {
  # The runtime is built for both architectures, so it needs the other's headers.
  local foreign=arm64
  [[ $(uname -m) == x86_64 ]] || foreign=amd64
  install_packages cmake ninja-build ccache g++ clang-22 lld-22 liblld-22-dev llvm-22-dev \
    llvm-22-tools libmlir-22-dev mlir-22-tools libcli11-dev libprotozero-dev libsqlite3-dev \
    libzstd-dev zlib1g-dev "libc6-dev-$foreign-cross" "libgcc-12-dev-$foreign-cross"
}

install_test_tools() {
  install_packages git ca-certificates clang-format-22 clang-tidy-22 shellcheck libgtest-dev \
    libgmock-dev python3-dev python3-venv qemu-user
  cmp -s "$root/scripts/requirements.txt" "$venv/requirements.txt" && return
  say "Installing the Python packages of scripts/requirements.txt into $venv"
  /usr/bin/python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-cache-dir --requirement "$root/scripts/requirements.txt"
  cp "$root/scripts/requirements.txt" "$venv/"
}

build_command() {
  install_build_tools
  say "Building"
  [[ -f $root/build/build.ninja ]] || cmake -S "$root" -B "$root/build" -G Ninja >&2
  ninja -C "$root/build" kerf >&2
}

build_everything() {
  install_build_tools
  install_test_tools
  say "Building"
  cmake -S "$root" -B "$root/build" -G Ninja \
    -DKERF_TESTS=ON -DKERF_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python" >&2
  ninja -C "$root/build" >&2
}
