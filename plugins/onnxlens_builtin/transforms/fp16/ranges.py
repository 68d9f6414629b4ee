"""The largest magnitude that each float32 value reaches on the samples, in subgraphs too.

The model is given nodes that work these out, as a run shows only the values of the main graph.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from onnxlens.api import Editor, GraphEditor

Place: TypeAlias = tuple[int, str]
"""The number of a graph in `Editor.graphs`, and a value's name in it."""

CAST_OPSET = 13
"""For a model that has none of ONNX's own ops yet."""

_MAY_GIVE_SEQUENCES = "Identity", "If", "Loop", "Optional", "Scan", "Sequence", "SplitToSequence", "ZipMap"


def named_tensors(graph: GraphEditor) -> dict[str, TensorProto]:
    """The graph's initializers and the values of its Constant nodes, by name."""
    constants = {n.output[0]: n.attribute[0].t for n in graph.nodes("Constant") if n.attribute[0].name == "value"}
    return {tensor.name: tensor for tensor in graph.proto.initializer} | constants


def is_float32(graph: GraphEditor, name: str) -> bool:
    """A sequence of such tensors is not."""
    tensor = graph.tensor(name)
    if tensor.dtype != "float32" or tensor.items is not None or tensor.repeated is not None:
        return False
    if tensor.shape is not None:
        return True
    maker = graph.producer(name)
    if maker is None:
        return any(value.name == name and value.type.HasField("tensor_type") for value in graph.proto.input)
    return maker.op_type == "SequenceAt" or not maker.op_type.startswith(_MAY_GIVE_SEQUENCES)


def activation_peaks(editor: Editor) -> dict[Place, float]:
    """A value in a branch that no sample takes is absent, or 0."""
    floats = [
        {name for name in _defined(graph) if is_float32(graph, name) and not graph.tensor(name).weight}
        for graph in editor.graphs()
    ]
    probed = editor.copy()
    probed.import_domain("", CAST_OPSET)
    probes = _Probes(probed, floats).added(probed.proto.graph)
    probed.refresh()
    peaks = dict.fromkeys(probes, 0.0)
    for values in editor.runs.observe(probes.values(), probed, tunes=False) if probes else ():
        for place, name in probes.items():
            peaks[place] = max(peaks[place], math.inf if np.isnan(values[name]) else float(values[name]))
    return peaks


def _defined(graph: GraphEditor) -> list[str]:
    made = [name for node in graph.nodes() for name in node.output if name]
    return [value.name for value in graph.proto.input] + made


class _Probes:
    def __init__(self, editor: Editor, floats: list[set[str]]) -> None:
        self._editor = editor
        self._floats = enumerate(floats)

    def added(self, graph: GraphProto) -> dict[Place, str]:
        """For each value in this graph or inside it, the scalar of this graph that holds its peak.

        Each is worked out as soon as the value is made, or all values would be in memory at once.
        """
        number, floats = next(self._floats)
        nodes = list(GraphProto(node=graph.node).node)
        del graph.node[:]
        peaks = {(number, value.name): self._peak(graph, value.name) for value in graph.input if value.name in floats}
        for node in nodes:
            watched = {(number, name): name for name in node.output if name in floats} | self._handed_out(node)
            graph.node.append(node)
            peaks |= {place: self._peak(graph, name) for place, name in watched.items()}
        return peaks

    def _peak(self, graph: GraphProto, name: str) -> str:
        return self._add(graph, "ReduceMax", self._add(graph, "Abs", name), keepdims=0)

    def _handed_out(self, node: NodeProto) -> dict[Place, str]:
        """Each peak of a body becomes one more of the node's outputs. An If's other branch gives 0 for it."""
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        inner = {place: (body, name) for body in bodies for place, name in self.added(body).items()}
        if node.op_type not in ("If", "Loop", "Scan") or any("scan_output" in each.name for each in node.attribute):
            return {}
        outputs = {}
        for place, (home, name) in inner.items():
            for body in bodies:
                zero = numpy_helper.from_array(np.zeros((), np.float32))
                given = name if body is home else self._add(body, "Constant", value=zero)
                body.output.append(helper.make_tensor_value_info(given, TensorProto.FLOAT, []))
            outputs[place] = self._editor.fresh("peak")
            node.output.append(outputs[place])
        return outputs

    def _add(self, graph: GraphProto, op_type: str, *inputs: str, **settings: Any) -> str:
        graph.node.append(helper.make_node(op_type, inputs, [self._editor.fresh("peak")], **settings))
        return graph.node[-1].output[0]
