"""Models of one node, and their comparison with ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

import kerf
from support import assert_close, reference

RANDOM = np.random.default_rng()


def reseed():
    """Before each test and each table of cases, so that none depends on which others there are."""
    RANDOM.bit_generator.state = np.random.PCG64(5).state


def reals(*shape, scale=1.0):
    return (scale * RANDOM.standard_normal(shape)).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape).astype(dtype)


def octets(*shape, dtype=np.uint8):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


@dataclass
class Fed:
    """An input of the model. Any other array is a constant."""

    value: np.ndarray
    symbols: dict = field(default_factory=dict)


class OneNode:
    def __init__(self, operator, *inputs, outputs="y", tolerance=1e-4, steps=0, **attributes):
        """`outputs` has a letter for each, or a space. Bytes may be off by so many `steps`."""
        self.operator, self.inputs, self.attributes = operator, inputs, attributes
        self.outputs = [name.strip() for name in outputs]
        self.tolerance, self.steps = tolerance, steps

    def feeds(self):
        return {f"x{i}": x.value for i, x in enumerate(self.inputs) if isinstance(x, Fed)}

    def write(self, folder):
        domain, _, name = self.operator.rpartition(".")
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        node = helper.make_node(name, names, self.outputs, domain=domain, **self.attributes)
        given = dict(zip(names, self.inputs, strict=True))
        graph = helper.make_graph(
            [node],
            name,
            [
                helper.make_tensor_value_info(
                    key,
                    helper.np_dtype_to_tensor_dtype(x.dtype),
                    [given[key].symbols.get(axis, n) for axis, n in enumerate(x.shape)],
                )
                for key, x in self.feeds().items()
            ],
            [onnx.ValueInfoProto(name=output) for output in self.outputs if output],
            [
                numpy_helper.from_array(np.asarray(x), key)
                for key, x in given.items()
                if key and not isinstance(x, Fed)
            ],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(
            helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "node.onnx"
        )
        return folder / "node.onnx"

    def check(self, folder, **options):
        path = self.write(folder)
        model = kerf.compile(path, **options)
        outputs = model.run(self.feeds()).values()
        for got, wanted in zip(outputs, reference(path)(self.feeds()), strict=True):
            if self.steps and wanted.dtype.itemsize == 1:
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                assert len(np.unique(wanted)) > 4, "the case saturates"
                assert np.abs(got.astype(int) - wanted).max() <= self.steps
            else:
                assert_close([got], [wanted], tolerance=self.tolerance)
        return model


def microsoft(operator, *inputs, **keywords):
    return OneNode(f"com.microsoft.{operator}", *inputs, **keywords)
