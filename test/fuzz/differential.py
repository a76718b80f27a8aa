"""Holds compiled code against the evaluator and ONNX Runtime on random graphs, and shrinks any
that fails. For CUDA, run it under scripts/cuda-sim.
"""

import argparse
import copy
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx.reference.ops import op_max_pool

from cases import LONG_SUM, MAGNIFIED
from graphs import F16
from sharing import SharingGrower

KERF = Path(__file__).parents[2] / "build/bin/kerf"
# glibc then fills what it allocates, the arena included, with the byte 0xfe: -1.7e38 in f32,
# and NaN in f16. No value gives 0xff: 0 turns the filling off, and 256 is ignored.
POISON = {"MALLOC_PERTURB_": "1"}


def names_in(case):
    return [node.output[0] for node in case.nodes]


def in_float64(node):
    """The oracles' own long sums are too far off in f32."""
    if node.doc_string != LONG_SUM:
        return [node]
    make, [y], wide = onnx.helper.make_node, node.output, copy.copy(node)
    casts = []
    for position in range(2 if node.op_type == "MatMul" else 1):
        wide.input[position] = name = f"{y}_{position}"
        casts.append(make("Cast", [node.input[position]], [name], to=onnx.TensorProto.DOUBLE))
    wide.output[0] = f"{y}_wide"
    return [*casts, wide, make("Cast", wide.output, [y], to=onnx.TensorProto.FLOAT)]


def rms_norm_in_float32(node):
    """ONNX Runtime refuses data and a scale of two types."""
    make, [y], wide = onnx.helper.make_node, node.output, copy.copy(node)
    wide.input[:], wide.output[:] = [f"{y}_x", f"{y}_scale"], [f"{y}_wide"]
    casts = [
        make("Cast", [given], [cast], to=onnx.TensorProto.FLOAT)
        for given, cast in zip(node.input, wide.input, strict=True)
    ]
    return [*casts, wide, make("CastLike", [*wide.output, node.input[1]], [y])]


def integer_product_in_float64(node):
    """ONNX Runtime's MatMulInteger saturates without VNNI, and leaves an empty sum unwritten."""
    make, [y] = onnx.helper.make_node, node.output
    a, b, zero, shifted, sums = (f"{y}_{part}" for part in ("a", "b", "zero", "shifted", "sums"))
    return [
        *(
            make("Cast", [narrow], [wide], to=onnx.TensorProto.DOUBLE)
            for narrow, wide in zip(node.input, (a, b, zero), strict=True)
        ),
        make("Sub", [a, zero], [shifted]),
        make("MatMul", [shifted, b], [sums]),
        make("Cast", [sums], [y], to=onnx.TensorProto.INT32),
    ]


def spelled_out(node):
    rewrites = {
        "MatMulInteger": integer_product_in_float64,
        "RMSNormalization": rms_norm_in_float32,
    }
    return rewrites.get(node.op_type, in_float64)(node)


def by_onnx_runtime(case):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    nodes = [part for node in case.nodes for part in spelled_out(node)]
    model = replace(case, nodes=nodes).model(names_in(case))
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, case.inputs)


class MaxPool(op_max_pool.MaxPool):
    """The reference's shortcut for strides of 1 misreads uneven pads."""

    op_domain = ""

    def _run(self, x, **attributes):
        return self._max_pool(x, **attributes)


def by_reference_evaluator(case):
    nodes = [part for node in case.nodes for part in in_float64(node)]
    model = replace(case, nodes=nodes).model(names_in(case))
    with np.errstate(all="ignore"):
        return onnx.reference.ReferenceEvaluator(model, new_ops=[MaxPool]).run(None, case.inputs)


def opinions(case):
    """All values, by each oracle that has them. Both get some corner cases wrong."""
    for oracle in (by_onnx_runtime, by_reference_evaluator):
        try:
            results = oracle(case)
        except Exception:
            continue
        yield oracle, case.weights | case.inputs | dict(zip(names_in(case), results, strict=True))


def largest(x):
    return float(np.abs(x[np.isfinite(x)].astype(float)).max(initial=0))


def allowances(case, values):
    """An output may cancel to nothing, so its error is a share of the largest value behind it."""
    is_narrow = "--precision=f16" in case.flags or any(x.dtype == F16 for x in values.values())
    share = 1e-2 if is_narrow else 1e-4
    scales = {name: largest(x) if x.dtype.kind == "f" else 0 for name, x in values.items()}
    for node in case.nodes:
        behind = node.input[:1] if node.doc_string == MAGNIFIED else [*node.input, *node.output]
        scales[node.output[0]] = max(scales.get(name, 0) for name in behind)
    return {name: share * max(scales[name], largest(values[name])) for name in case.outputs}


def difference(case, values, outputs, report):
    for name, allowed in allowances(case, values).items():
        got, wanted = outputs[name], values[name]
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype}{got.shape}, but should be {wanted.dtype}{wanted.shape}"
        if got.dtype.kind != "f":
            allowed = 0
        if not np.allclose(got, wanted, rtol=0, atol=allowed, equal_nan=True):
            return f"{name} differs from the oracles"
        [error] = re.findall(rf"^{name}: .* the error is (\S+)", report, re.MULTILINE)
        # An infinite error is any but 0 where the evaluator has nothing but zeros.
        if float(error) == np.inf and got.dtype.kind == "f" and largest(got) <= allowed:
            continue
        if not float(error) * (largest(wanted) if allowed else 1) <= allowed:
            return f"{name} differs from the evaluator"
    return None


def verify(case, folder):
    case.save(folder / "model.onnx")
    command = [KERF, "verify", "model.onnx", "--no-db", "--output-dir", "out", *case.flags]
    for name, x in case.inputs.items():
        np.save(folder / f"{name}.npy", x)
        command.append(f"--input={name}={name}.npy")
    used = {symbol for name in case.inputs for symbol in case.symbols.get(name, {}).values()}
    command += [f"--dim={name}={size}" for name, size in case.ranges.items() if name in used]
    (folder / "command").write_text(" ".join(map(str, command)) + "\n")
    return subprocess.run(
        command, cwd=folder, env=os.environ | POISON, capture_output=True, text=True
    )


def fault_in(case, agreements=None):
    """What is wrong, or None. `agreements` counts the oracle that agreed."""
    with tempfile.TemporaryDirectory() as name:
        result = verify(case, Path(name))
        if result.returncode not in (0, 1) or not result.stdout:
            return f"status {result.returncode}: {result.stderr.strip()}"
        outputs = {output: np.load(f"{name}/out/{output}.npy") for output in case.outputs}
    faults, agreeing = [], "by_kerfs_evaluator_alone"
    for oracle, values in opinions(case):
        faults.append(difference(case, values, outputs, result.stdout))
        if faults[-1] is None:
            agreeing = oracle.__name__
            break
    else:
        if faults or result.returncode != 0:
            return faults[0] if faults else result.stderr
    if agreements is not None:
        agreements[agreeing] += 1
    return None


def pruned(case):
    needed, nodes = set(case.outputs), []
    for node in reversed(case.nodes):
        if node.output[0] in needed and node.output[0] not in case.inputs:
            nodes.insert(0, node)
            needed.update(node.input)
    weights, inputs = (
        {k: v for k, v in each.items() if k in needed} for each in (case.weights, case.inputs)
    )
    return replace(case, nodes=nodes, weights=weights, inputs=inputs)


def simplifications(case):
    for name in names_in(case):
        if case.outputs != [name]:
            yield replace(case, outputs=[name])
    for name in case.outputs if len(case.outputs) > 2 else []:
        yield replace(case, outputs=[other for other in case.outputs if other != name])
    _, values = next(opinions(case), (None, {}))
    for name in reversed(names_in(case)):
        if name in values and name not in case.outputs:
            yield replace(case, inputs=case.inputs | {name: values[name]})
    for name, axes in case.symbols.items():
        for axis in axes:
            others = {k: v for k, v in axes.items() if k != axis}
            yield replace(case, symbols=case.symbols | {name: others})
    for flag in case.flags:
        if not flag.startswith(("--arch", "--target")):
            yield replace(case, flags=[other for other in case.flags if other != flag])


def shrink(case, fails):
    while smaller := next(filter(fails, map(pruned, simplifications(case))), None):
        case = smaller
    return case


def make_case(seed, arch):
    case = SharingGrower(seed).grow()
    case.flags += [f"--arch={arch}", f"--target={'cuda' if arch.startswith('sm_') else 'cpu'}"]
    return case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    parser.add_argument(
        "--arch", nargs="+", default=["native", "x86-64-v3"], help="they take turns"
    )
    args, outcomes = parser.parse_args(), Counter()
    for seed in range(args.first, args.first + args.count):
        case = make_case(seed, args.arch[seed % len(args.arch)])
        if fault_in(case, outcomes):
            case = shrink(case, fault_in)
            folder = Path(tempfile.mkdtemp(prefix=f"kerf-seed-{seed}-"))
            verify(case, folder)
            operators = ", ".join(node.op_type for node in case.nodes)
            print(f"Seed {seed} ({operators}), in {folder}: {fault_in(case)}", flush=True)
            outcomes["failed"] += 1
    print(dict(outcomes))
    sys.exit(outcomes["failed"] > 0)


if __name__ == "__main__":
    main()
