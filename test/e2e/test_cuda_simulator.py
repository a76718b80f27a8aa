"""The simulator's checks can fail: each catches a bug that is planted in a real kernel.

A library carries its kernels' source, which is what the simulator runs. A bug is an edit to that.
"""

import json
import re

import pytest

from support import kerf_command, write_model

pytestmark = pytest.mark.usefixtures("simulator")
MODELS = {
    # Few tiles and much depth, so the depth is split.
    "product": (
        "(float16[30, 4096] x, float16[4096, 32] w) => (float16[30, 32] y) { y = MatMul(x, w) }"
    ),
    "chain": """(float[30, 512] x) => (float[30, 512] y) {
        p = Softmax(x)
        y = Softmax<axis = 0>(p)
    }""",
    "windows": """(float[30, 32] x) => (float[30, 64] y) {
        a = Softmax(x)  b = LogSoftmax(a)  y = Concat<axis = 1>(a, b)
    }""",
}
# For sm_90a: more tiles than blocks, and more steps than stages; and then a split depth.
HOPPER_MODELS = {
    "ring": """(float16[8448, 192] x, float16[192, 64] w) => (float16[8448, 64] y) {
        y = MatMul(x, w)
    }""",
    "cluster": MODELS["product"],
}
BUGS = {
    "an input is read before the kernel before has ended": (
        "chain",
        r"awaitPredecessor\(\);",
        "",
        "before the kernel before has ended",
    ),
    "an input is taken for a constant": (
        "chain",
        r"(?s) load<(.*)",
        r" loadConstant<\1",
        "as if it were constant",
    ),
    "a box is copied before the kernel before has ended": (
        "ring",
        r"awaitPredecessor\(\);",
        "",
        "before the kernel before has ended",
    ),
    "a stage is multiplied before it is filled": (
        "ring",
        r"(?s)awaitPhase[^;]*;((?:(?!awaitPhase).)*beginProducts)",
        r"\1",
        "uninitialised|in flight",
    ),
    "a stage is refilled before it is freed": (
        "ring",
        r"(?s)awaitPhase[^;]*;((?:(?!awaitPhase).)*copyBox)",
        r"\1",
        "may still be reading|deadlock|one arrival too many",
    ),
    "a stage is freed while it is multiplied": (
        "ring",
        "awaitProducts<1>",
        "awaitProducts<2>",
        "may still be reading",
    ),
    "the wrong phase is awaited": (
        "ring",
        r"(awaitPhase\(.*), ",
        r"\1, !",
        "deadlock|uninitialised",
    ),
    "too many bytes are expected": ("ring", r"(arriveExpecting\(.*, )", r"\g<1>1", "deadlock"),
    "sums are used before their products end": (
        "ring",
        r"awaitProducts<0>\(\);",
        "",
        "products are in flight",
    ),
    "the fence before products is missing": ("ring", r"beginProducts\(\);", "", "no fence"),
    "a warp's barrier is missing": ("ring", r"warpBarrier\(\);", "", "race|uninitialised"),
    "barriers are used before they are set up": ("ring", r" barrier\(\);", "", "race|uninit"),
    "a block is written before it has started": (
        "cluster",
        r"(?s)clusterBarrier(.*)",
        r"barrier\1",
        "may not have started",
    ),
    "parts are added before all have come": (
        "cluster",
        r"(?s)(clusterBarrier.*?)clusterBarrier\(\);(.*?)clusterBarrier\(\);",
        r"\1\2",
        "race|uninitialised",
    ),
    "a window is overrun": (
        "windows",
        r"(window\(.*), 128LL, 256LL",
        r"\1, 112LL, 256LL",
        "leaves its window",
    ),
    "a kernel reads the window that it writes": (
        "windows",
        r"(window\(.*), 128LL, 128LL, 256LL",
        r"\1, 112LL, 144LL, 256LL",
        "reads its own window",
    ),
    "a tile's edge is not checked": (
        "product",
        r"(copyAsync<16>\(.*), [^,\n]*\);",
        r"\1,1);",
        "global memory out of bounds",
    ),
    "a neighbour in the arena is written": (
        "chain",
        r"output\(result, 61440",
        "output(result, 61424",
        "global memory out of bounds",
    ),
    "a tensor outgrows its memory": (
        "product",
        r"input\(input1, 262144LL",
        "input(input1, 26214400",
        "not all memory of the device",
    ),
    "an input is written": ("chain", r"output\(result", "input(result", "writes to an input"),
    "a result is computed in place": (
        "chain",
        r"output\(result",
        "output(input0",
        "overlaps an input",
    ),
    "a global chunk is misaligned": (
        "chain",
        r"input\(input0, 61440LL",
        "input(input0+4,61440",
        "misaligned global",
    ),
    "a shared chunk is misaligned": (
        "product",
        r"(copyAsync<16>\(at<f16>\(v\d+, \d+)\d\)",
        r"\g<1>1)",
        "misaligned shared",
    ),
    "shared memory is overrun": (
        "product",
        r"(store<i32>\(at<i32>\(v\d+, )",
        r"\g<1>99",
        "shared memory out of bounds",
    ),
    "a barrier after the copies is missing": (
        "product",
        r"(awaitCopies<[1-9]>\(\);\s*)barrier\(\);",
        r"\1",
        "race: reads|in flight",
    ),
    "a barrier before reuse is missing": (
        "product",
        r"(awaitCopies<0>\(\);\s*)barrier\(\);",
        r"\1",
        "race: writes|in flight",
    ),
    "a barrier between warps is missing": ("chain", r"barrier\(\);", "", "race|uninitialised"),
    "too few copies are awaited": (
        "product",
        r"awaitCopies<[1-8]>",
        "awaitCopies<9>",
        "while a copy to it is in flight",
    ),
    "copies are not committed": ("product", r"commitCopies\(\);", "", "in flight"),
    "warps do not hand in their totals": (
        "chain",
        r"(?m)^ *store<.*>\(at<float>\(v2, .*",
        "",
        "uninitialised shared memory",
    ),
    "a barrier is conditional": (
        "product",
        r"(fence\(\);\s*)barrier",
        r"\1if(threadNumber()<16)barrier",
        "divergence at a barrier",
    ),
    "a shuffle is conditional": (
        "chain",
        r"exchange<float>\((.*), 1\)",
        r"threadNumber()&1?exchange(\1,1):0",
        "divergence at a warp-wide",
    ),
    "a fence is missing": ("product", r"fence\(\);", "", "no fence"),
    "partial sums come from a stale cache": ("product", "loadFresh<", "load<", "read-only cache"),
    "the block is too large": (
        "chain",
        r"KERF_KERNEL\(\d+\)",
        "KERF_KERNEL(32)",
        "exceeds the launch bounds",
    ),
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory, simulator):
    folder, compiled = tmp_path_factory.mktemp("sound"), {}
    for name, text in (MODELS | HOPPER_MODELS).items():
        library = folder / f"{name}.so"
        options = ["--target", "cuda", "--arch", "sm_90a" if name in HOPPER_MODELS else "sm_90"]
        kerf_command("compile", write_model(folder, text), *options, "-o", library)
        kerf_command("bench", library, "--time", "1ms")
        compiled[name] = library.read_bytes()
    return compiled


def plant(library, pattern, replacement, path):
    def edit(source):
        edited = re.sub(pattern.encode(), replacement.encode(), source[0])
        # Indentation makes room.
        edited = (
            re.sub(rb"\n +", b"\n", edited).ljust(len(source[0])) if edited != source[0] else edited
        )
        assert len(edited) == len(source[0])
        return edited

    planted = re.sub(rb"KERF_KERNEL[^\0]*", edit, library)
    assert planted != library
    path.write_bytes(planted)
    return path


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(libraries, bug, tmp_path):
    model, pattern, replacement, cause = BUGS[bug]
    library = plant(libraries[model], pattern, replacement, tmp_path / "m.so")
    assert re.search(f"cuda-sim: .*({cause})", kerf_command("bench", library, status=1).stderr)


def test_without_the_swizzle_banks_conflict(libraries, tmp_path):
    library = plant(libraries["product"], r" \^ ", " ^ 0 * ", tmp_path / "m.so")
    report = tmp_path / "report.jsonl"
    kerf_command("bench", library, "--time", "1ms", KERF_SIM_REPORT=report)
    counts = json.loads(report.read_text().splitlines()[0])
    assert counts["bank_conflicts"] > counts["shared_requests"] / 2
