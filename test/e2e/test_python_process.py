"""The package in a process that it shares with others: its threads, its loader, and its exit.

Each script runs in a new Python, as these things belong to a whole process.
"""

import os
import platform
import subprocess
import sys
import textwrap

import pytest

import kerf
from support import DIGITS, KERF, ROOT, write_model

CPUS = os.sched_getaffinity(0)
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="this machine has one CPU")
SQUARE = "(float[N] x) => (float[N] y) { y = Mul(x, x) }"
OLD_SQUARE = ROOT / "test/compatibility/1/square.so"


def start_python(script, *arguments, wrapper=(), **variables):
    command = [*wrapper, sys.executable, "-c", textwrap.dedent(script), *arguments]
    # NumPy's own threads would be counted among Kerf's, and would know the process's CPUs.
    variables |= {"PYTHONPATH": str(ROOT / "build/python"), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )


def run_python(script, *arguments, **keywords):
    result = start_python(script, *arguments, **keywords)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    folder = tmp_path_factory.mktemp("square")
    kerf.compile(write_model(folder, SQUARE), folder / "square.so", no_db=True, threads=4)
    return folder / "square.so"


@pytest.fixture(params=["today's", "the first release's"])
def any_square(request, square):
    if request.param == "today's":
        return square
    if platform.machine() != "x86_64":
        pytest.skip("the stored library is for x86-64")
    return OLD_SQUARE


@needs_two_cpus
@pytest.mark.parametrize(
    "imports",
    [
        "import torch, kerf",
        "import kerf, torch",
        "import ctypes; ctypes.CDLL('libgomp.so.1'); import kerf",  # As a wheel's private copy is.
    ],
)
def test_openmp_binds_its_own_threads_only(imports, square):
    script = f"""
        {imports}
        import os, sys
        assert len(os.sched_getaffinity(0)) == 1
        before = set(os.listdir("/proc/self/task"))
        model = kerf.load(sys.argv[1])
        helpers = set(os.listdir("/proc/self/task")) - before
        print(model.threads, *{{len(os.sched_getaffinity(int(helper))) for helper in helpers}})
    """
    found = run_python(script, square, OMP_PROC_BIND="true")
    assert found == [str(kerf.load(square).threads), str(len(CPUS))]


def test_openmp_does_not_widen_what_taskset_allows(square):
    script = """
        import ctypes, sys, kerf
        ctypes.CDLL("libgomp.so.1")
        print(kerf.load(sys.argv[1]).threads)
    """
    wrapper = ["taskset", "-c", str(max(CPUS))]
    assert run_python(script, square, wrapper=wrapper, OMP_PROC_BIND="true") == ["1"]


@needs_two_cpus
def test_a_pinned_thread_tunes_on_all_cpus(tmp_path):
    script = """
        import ctypes, os, sys, kerf
        ctypes.CDLL("libgomp.so.1")
        kerf.tune("op:MatMul(a: [3,5], b: [5,7])", trials=1, runner=sys.argv[1])
        print(len(os.sched_getaffinity(0)))
    """
    runner = f"nproc > '{tmp_path}/cpus' && exec '{KERF}-runner'"
    assert run_python(script, runner, OMP_PROC_BIND="true") == ["1"]
    assert int((tmp_path / "cpus").read_text()) == len(CPUS)


def test_models_share_one_pool_as_large_as_the_largest_needs(any_square):
    script = """
        import os, sys, time, kerf, numpy
        from concurrent.futures import ThreadPoolExecutor

        def helpers():
            return len(os.listdir("/proc/self/task")) - 1

        models = []
        for threads in (1, 3, 3, 2, 5, 4):
            models.append(kerf.load(sys.argv[1], threads))
            print(helpers())
        x = numpy.arange(1 << 18, dtype="f")
        with ThreadPoolExecutor(3) as callers:
            assert all(callers.map(lambda model: (model(x) == x * x).all(), models * 50))
        models.clear()
        while helpers():
            time.sleep(0.01)
    """
    assert run_python(script, any_square) == ["0", "2", "2", "2", "4", "4"]


def test_a_forked_child_runs_its_parents_models_and_has_a_pool_for_its_own(square):
    script = """
        import os, sys, kerf, numpy
        x = numpy.arange(1 << 18, dtype="f")
        inherited = kerf.load(sys.argv[1], 3)
        if os.fork() == 0:
            own = kerf.load(sys.argv[1], 3)
            assert (inherited(x) == x * x).all() and (own(x) == x * x).all()
            print(len(os.listdir("/proc/self/task")))
        else:
            sys.exit(os.wait()[1] != 0)
    """
    assert run_python(script, square) == ["3"]


def test_denormals_follow_the_caller(square):
    script = """
        import sys, kerf, numpy, torch
        x = numpy.full(1 << 20, 1e-20, "f")
        for flushes_at_first in (False, True):
            torch.set_flush_denormal(flushes_at_first)
            model = kerf.load(sys.argv[1], 4)
            torch.set_flush_denormal(not flushes_at_first)
            print(*{numpy.count_nonzero(model(x).view("i")) for _ in range(100)})
            del model
    """
    assert run_python(script, square) == ["0", str(1 << 20)]


@pytest.mark.parametrize("first", ["./m.so", "././m.so", ".//./m.so", "/.{}/m.so", "//.{}/m.so"])
def test_no_spelling_of_a_path_gives_an_old_library(first, tmp_path, monkeypatch):
    """Each load spells its path with a serial number, which "./" could seem to continue."""
    monkeypatch.chdir(tmp_path)
    for op in ("Neg", "Abs"):
        kerf.compile(f"op:{op}(x: [1])", f"{op}.so")
    script = """
        import os, sys, kerf, numpy
        os.replace("Neg.so", "m.so")
        old = kerf.load(sys.argv[1])
        os.replace("Abs.so", "m.so")
        print(*{kerf.load(sys.argv[2])(numpy.ones(1, "f")).item() for _ in range(20)})
    """
    later = tmp_path / "m.so" if first.startswith("/") else "m.so"
    assert run_python(script, first.format(tmp_path), later) == ["1.0"]


@pytest.mark.parametrize(
    "call",
    [
        "kerf.compile('op:Relu(x: [4])')",
        "pickle.loads(pickle.dumps(kerf.load(sys.argv[1])))",
        "kerf.load(shutil.copy(sys.argv[1], os.environ['TMPDIR']))",
        "os.execv(sys.argv[2], ['kerf', 'bench', 'op:Relu(x: [4])'])",
    ],
)
def test_a_noexec_folder_is_named_as_the_cause(call, square, tmp_path):
    mount = 'mount -t tmpfs -o noexec none "$TMPDIR" && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    if start_python("", wrapper=wrapper, TMPDIR=str(tmp_path)).returncode != 0:
        pytest.skip("this machine does not allow a mount namespace")
    script = f"import os, pickle, shutil, sys, kerf; {call}"
    result = start_python(script, square, KERF, wrapper=wrapper, TMPDIR=str(tmp_path))
    message = result.stderr.splitlines()[-1]
    assert result.returncode == 1
    assert all(part in message for part in (str(tmp_path), "mounted noexec", "set TMPDIR"))


@pytest.mark.parametrize(
    "work",
    [
        "model(x)",
        "model.run({'x': x})",
        "nonzero(x)",  # Its output is allocated in the middle of the run.
        "kerf.load(library)",
        "kerf.compile(digits)",
        "kerf.compile(onnx.load(digits))",
        "kerf.kernel_ids(digits)",
        "kerf.tune(digits, callback=lambda trial: (begun.set(), time.sleep(0.001)))",
    ],
)
def test_python_exits_while_daemon_threads_are_in_kerf(work, square, tmp_path):
    nonzero = write_model(tmp_path, "(float[N] x) => (int64[1,M] y) { y = NonZero(x) }")
    kerf.compile(nonzero, tmp_path / "nonzero.so")
    script = f"""
        import atexit, sys, threading, time
        # Runs after the temporary folders are removed, and gives each thread time to notice.
        atexit.register(time.sleep, 0.5)
        import kerf, numpy, onnx
        library, digits = sys.argv[1:3]
        model, nonzero = kerf.load(library, 2), kerf.load(sys.argv[3], 2)
        x, begun = numpy.ones(1 << 16, "f"), threading.Event()

        class SlowToGo:
            "Keeps Python exiting for long enough that each thread asks for the GIL."
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        def serve():
            while True:
                {work}
                begun.set()

        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        begun.wait()
        sys.modules["slow"] = SlowToGo()
        print("done")
    """
    assert run_python(script, square, DIGITS, tmp_path / "nonzero.so") == ["done"]
