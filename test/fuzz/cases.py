"""A graph with its inputs, and the ONNX file of it."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 24
LONG_SUM = "long sum"
"""A node's doc string, if the oracles must compute it in float64."""
MAGNIFIED = "magnified"
"""A node's doc string, if its result is large on purpose, and that excuses no later error."""


def store_sparsely(graph, tensor):
    elements = numpy_helper.to_array(tensor)
    positions = np.flatnonzero(elements)
    values = numpy_helper.from_array(elements.ravel()[positions], tensor.name)
    graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(positions), elements.shape)
    )
    graph.initializer.remove(tensor)


def name_an_unused_file(_graph, tensor):
    """As a tool leaves a tensor whose external data it has loaded."""
    tensor.external_data.add(key="location", value="missing.bin")


def list_initializers_as_inputs(function):
    """In its subgraphs, as IR version 3 had it."""
    for graph in (a.g for node in function.node for a in node.attribute if a.HasField("g")):
        graph.input.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in graph.initializer
        )


@dataclass
class Case:
    nodes: list = field(default_factory=list)
    """Each gives one tensor. A step that needs more is a function."""
    functions: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=dict)
    outputs: list = field(default_factory=list)
    symbols: dict = field(default_factory=dict)
    """For each input, the names of its symbolic axes by their positions."""
    ranges: dict = field(default_factory=dict)
    """What `--dim` says of some of those."""
    flags: list = field(default_factory=list)
    storage: dict = field(default_factory=dict)
    """For some weights, the function that changes how the file holds them."""
    lists_initializers: bool = False

    def model(self, outputs=None):
        """In the plainest form, which all oracles read."""
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [self.symbols.get(name, {}).get(axis, n) for axis, n in enumerate(x.shape)],
            )
            for name, x in self.inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs or self.outputs]
        weights = [numpy_helper.from_array(x, name) for name, x in self.weights.items()]
        return helper.make_model(
            helper.make_graph(self.nodes, "random", inputs, results, weights),
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)],
            functions=[self.functions[node.op_type] for node in self.nodes if node.domain],
            ir_version=11,
        )

    def save(self, path):
        model = self.model()
        for tensor in list(model.graph.initializer):
            if store := self.storage.get(tensor.name):
                store(model.graph, tensor)
        for function in model.functions if self.lists_initializers else []:
            list_initializers_as_inputs(function)
        onnx.save(model, path)
