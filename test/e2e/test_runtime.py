"""A library in a process that lives long, has many threads, and is short of memory or CPUs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kerf
from support import KERF, ROOT, kerf_command, write_model

SERVER = [
    "clang-22",
    "-O1",
    "-g",
    "-D_GNU_SOURCE",
    "-I",
    ROOT,
    Path(__file__).with_name("server.c"),
]
MODEL = """(float[N,1] x) => (float[N,1] y) {
    last = Constant<value_ints = [1]>()
    t = Transpose(x) a = Add(x, t) p = Softmax(a) y = ReduceSum(p, last)
}"""
# At a typical size of 1, each kernel would be one task, and no helper would ever work.
OPTIONS = ["--no-db", "--threads", 3, "--dim", "N=1:500:65536"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("server")
    options = [*OPTIONS, "--disable-pass", "chain"]  # A chain would need too little memory.
    kerf_command("compile", write_model(path, MODEL), "-o", path / "m.so", *options)
    libraries = [path / "m.so", "-lm", "-Wl,-rpath,$ORIGIN"]
    subprocess.run([*SERVER, *libraries, "-o", path / "server"], check=True)
    return path


@pytest.mark.parametrize("scenario", ["threads", "million", "idle", "memory", "rounding"])
def test_a_server(scenario, folder):
    subprocess.run([folder / "server", scenario], check=True)


@pytest.mark.parametrize("fault", ["SIGSEGV", "SIGBUS"])
def test_a_fault_on_a_helper_reaches_the_hosts_handler(fault, folder):
    result = subprocess.run([folder / "server", fault], capture_output=True, timeout=60)
    assert (result.returncode, result.stdout) == (0, b"a helper faulted")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="this machine has one CPU")
def test_a_pinned_thread_opens_a_pool_for_the_whole_process(folder):
    subprocess.run([folder / "server", "pinned"], check=True)


def test_loading_and_unloading(folder, tmp_path):
    subprocess.run([folder / "server", shutil.copy(folder / "m.so", tmp_path)], check=True)


@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_under_sanitizers(sanitizers, folder, tmp_path):
    """The runtime is built anew around the generated code, and both are instrumented."""
    code = kerf_command(
        "compile", folder / "model.onnx", *OPTIONS, "--emit", "llvm", "-o", "-"
    ).stdout
    attribute = "sanitize_" + sanitizers.split(",")[0]
    assert "attributes #0 = {" in code and "@kerfLaunchChain" in code
    code = code.replace("nounwind ", f"nounwind {attribute} ")
    (tmp_path / "model.ll").write_text(code)
    (tmp_path / "weights.c").write_text("const char kerfWeights[1];")
    runtime = [path for path in (ROOT / "runtime").glob("*.c") if path.name != "Loader.c"]
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-march=native", "-lm"]
    subprocess.run([*SERVER, *flags, *runtime, "model.ll", "weights.c"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out", "threads"], check=True)


def default_threads(folder, *wrapper):
    command = [*wrapper, KERF, "bench", folder / "m.so", "--time", "1ms", "--json"]
    return json.loads(subprocess.check_output(command))["threads"]


def default_threads_with(files, mounts, folder, tmp_path):
    """In a mount namespace of its own, where files of the test's stand in for the system's."""
    isolate = ["unshare", "--map-root-user", "--mount"]
    if len(os.sched_getaffinity(0)) < 2 or subprocess.run([*isolate, "true"]).returncode != 0:
        pytest.skip("this machine has one CPU, or does not allow a mount namespace")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return default_threads(folder, *isolate, "sh", "-c", f'{mounts} && exec "$@"', tmp_path)


def test_the_pool_keeps_to_its_affinity(folder):
    assert default_threads(folder, "taskset", "-c", str(min(os.sched_getaffinity(0)))) == 1


@pytest.mark.parametrize(
    "membership, files, most",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 1024),
        ("0::/a/b", {"a/b/cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        (
            "5:memory:/a\n4:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 1024),
    ],
)
def test_the_pool_keeps_to_its_quota(membership, files, most, folder, tmp_path):
    mounts = 'mount --bind "$0" /sys/fs/cgroup && mount --bind "$0/membership" /proc/$$/cgroup'
    mounts += ' && mount --bind "$0" /sys/devices/system/cpu'  # With no topology, each is a core.
    found = default_threads_with({"membership": membership, **files}, mounts, folder, tmp_path)
    assert found == min(most, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize("siblings", [1, 2])
def test_the_pool_has_a_thread_for_each_core(siblings, folder, tmp_path):
    cpus = sorted(os.sched_getaffinity(0))
    cores = [cpus[i : i + siblings] for i in range(0, len(cpus), siblings)]
    files = {
        f"cpu{cpu}/topology/thread_siblings_list": ",".join(map(str, core))
        for core in cores
        for cpu in core
    }
    mounts = 'mount --bind "$0" /sys/fs/cgroup && mount --bind "$0" /sys/devices/system/cpu'
    assert default_threads_with(files, mounts, folder, tmp_path) == len(cores)


def test_sizes_that_overflow_are_refused(tmp_path):
    text = """(float[A,1,1] a, float[B,1] b, float[C] c) => (float[] y) {
        ab = Add(a, b) abc = Add(ab, c) p = Softmax(abc) y = ReduceMax(p)
    }"""
    model = kerf.compile(write_model(tmp_path, text))

    def run(*sizes):
        return model(*(np.zeros([n] + [1] * (2 - i), "f") for i, n in enumerate(sizes)))

    with pytest.raises(kerf.Error, match="must fit in memory, but A = 2097152"):
        run(2**21, 2**21, 2**20)  # 2**64 bytes, which would wrap to none.
    assert run(2, 3, 4).item() == 0.25
