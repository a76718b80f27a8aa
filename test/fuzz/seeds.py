"""Writes the fuzzers' first inputs, each one's to its own folder within the one given."""

import contextlib
import copy
import io
import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import kerf

ROOT = Path(__file__).parents[2]
LARGEST = 6000


def reshaped(model, positions, shape):
    model = copy.deepcopy(model)
    for info in (model.graph.input[position] for position in positions):
        kind = info.type.tensor_type.elem_type
        info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, kind, shape))
        for tensor in [each for each in model.graph.initializer if each.name == info.name]:
            model.graph.initializer.remove(tensor)
            if "n" not in shape:
                elements = np.resize(onnx.numpy_helper.to_array(tensor), shape)
                model.graph.initializer.append(onnx.numpy_helper.from_array(elements, info.name))
    return model


def misfits(model):
    """With one input, or all, of another shape. Mutations are slow to find these."""
    everything = range(len(model.graph.input))
    for positions in [*([position] for position in everything), everything, everything[1:]]:
        for shape in [], [1], [0], [2, 0], ["n"], [1, 1], [2, 1, 2], [1] * 6:
            yield reshaped(model, positions, shape).SerializeToString()


def form_of(node):
    texts = tuple((attribute.name, attribute.s) for attribute in node.attribute)
    return node.op_type, tuple(map(bool, node.input)), len(node.output), texts


def models():
    """ONNX's node cases: as they are, with constant inputs, and with symbolic dimensions."""
    with np.errstate(all="ignore"):
        cases = collect_testcases(None)
    forms = set()
    for number, case in enumerate(cases):
        model, given = case.model, case.data_sets[0][0]
        for position, (info, value) in enumerate(zip(model.graph.input, given, strict=False)):
            is_small = isinstance(value, np.ndarray | np.generic) and value.size <= 16
            if is_small and value.dtype.kind in "iufb" and (position > 0 or number % 3 == 0):
                tensor = onnx.numpy_helper.from_array(np.asarray(value), info.name)
                model.graph.initializer.append(tensor)
            elif number % 3 == 1:
                for dimension in info.type.tensor_type.shape.dim:
                    dimension.dim_param = f"n{dimension.dim_value}"
        for output in model.graph.output:
            output.ClearField("type")
        model.graph.name = model.producer_name = ""
        yield model.SerializeToString()
        if len(model.graph.node) == 1 and form_of(model.graph.node[0]) not in forms:
            forms.add(form_of(model.graph.node[0]))
            yield from misfits(model)
    yield onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "own": 1]>
        g (float[N,2] x) => (float[N,2] y) { y = own.Twice<a = 0.5>(x) }
        <domain: "own", opset_import: ["": 20]>
        Twice<a>(x) => (y) { z = Elu<alpha: float = @a>(x) y = Add(z, z) }
    """).SerializeToString()


def programs():
    """Small .pt2 files, most as one JSON object of their files. See Pt2.cpp."""
    import torch

    import opinfo
    import torch_cases
    from kerf._torch.export import export

    cases = [
        (torch_cases.Function(f), tuple(inputs), None)
        for f, *inputs in (torch_cases.CLOSE | torch_cases.COMPLEX).values()
    ]
    for layer in (
        torch.nn.LSTM(2, 2),
        torch.nn.Conv1d(3, 1, 2),
        torch.nn.Upsample(scale_factor=1.2),
        torch.nn.GRUCell(2, 2),
    ):
        x = torch.ones(4, 3, 2)[0 if isinstance(layer, torch.nn.GRUCell) else ...]
        cases.append((layer, (x,), ({0: "n", x.dim() - 1: torch.export.Dim.AUTO},)))
    for entry in opinfo.entries().values():
        samples = (
            list(entry.sample_inputs("cpu", torch.float32))
            if entry.supports_dtype(torch.float32, "cpu")
            else []
        )
        for sample in samples[1 :: max(len(samples) // 2, 1)]:
            cases.append(
                (*opinfo.module_of(entry.op, (sample.input, *sample.args), sample.kwargs), None)
            )
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(cases):
            with contextlib.suppress(kerf.Error):
                path = export(*case, Path(folder))[0]
                with zipfile.ZipFile(path) as archive:
                    # A weight's bytes are then those of a string.
                    files = {
                        name.partition("/")[2]: json.loads(archive.read(name))
                        if name.endswith(".json")
                        else "0" * len(archive.read(name))
                        for name in archive.namelist()
                    }
                yield (
                    json.dumps(files, separators=(",", ":")).encode()
                    if number % 50
                    else path.read_bytes()
                )


def arrays():
    for dtype in ("<f4", ">f8", "<f2", "|b1", "|u1", ">i2", "<i8"):
        for shape, order, version in [((), "C", 1), ((2, 3), "F", 2), ((2, 0, 1), "C", 3)]:
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, dtype, order), (version, 0))
            yield file.getvalue()


def conversations():
    def request(code, argument=0, data=b""):
        return struct.pack("<4sIiIQ", b"Kfr2", code, argument, 9, len(data)) + data

    # The least that the loader takes for a library: one section, which has Kerf's name.
    machine = Path(sys.executable).read_bytes()[18:20]
    library = struct.pack("<4s14x2s20xQ12xHH", b"\x7fELF", machine, 64, 1, 0)
    library += struct.pack("<24xQQ24x", 128, 6) + b".kerf\0"
    start, load, set_inputs, run, time = range(5)
    for threads, is_cold, kernels in [(1, 0, 0), (2, 1, 0), (0, 0, 1), (-1, 0, 2)]:
        requests = [request(start, threads), request(load, 0, library)]
        requests += [request(set_inputs, 0, bytes(64)), request(load, 1, library), request(run, 1)]
        yield b"".join([*requests, request(time, 0, struct.pack("<3I", 2, is_cold, kernels))])


def exports():
    header, *lines = (ROOT / "test/compatibility/1/tuning.jsonl").read_bytes().splitlines(True)
    tasks = b"".join(lines).split(b'{"task"')
    yield header + tasks[0]
    for task in tasks[1:]:
        yield header + b'{"task"' + task


if __name__ == "__main__":
    kinds = {
        "onnx": models,
        "pt2": programs,
        "npy": arrays,
        "runner": conversations,
        "records": exports,
    }
    for name, seeds in kinds.items():
        folder = Path(sys.argv[1], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            if len(seed) <= LARGEST:
                (folder / f"seed-{number}").write_bytes(seed)
