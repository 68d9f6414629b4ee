"""Carrying out a plan. A value keeps its name, and gets a Cast only where a reader needs its other type."""

from __future__ import annotations

from collections import ChainMap

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxlens.api import Editor, GraphEditor
from onnxlens_builtin.transforms.fp16.planning import LARGE_ELEMENTS, Plan
from onnxlens_builtin.transforms.fp16.ranges import CAST_OPSET, named_tensors
from onnxlens_builtin.transforms.fp16.slots import Slots
from onnxlens_builtin.transforms.simplify.sweeping import is_op

_NONE = Slots(frozenset(), frozenset())
_MAY_BE_FLOAT32 = TensorProto.FLOAT, TensorProto.UNDEFINED


class Converter:
    """For one candidate."""

    def __init__(self, editor: Editor, plan: Plan, keep_io: bool) -> None:
        self._editor, self._plan, self._keep_io = editor, plan, keep_io
        self._graphs = enumerate(editor.graphs())

    def convert(self) -> None:
        """Edits the model, and reports."""
        self._graph(_Forms(self._editor, None))
        self._editor.changed("weight stored in float16", len(self._plan.weights))
        self._editor.changed("node made to compute in float16", len(self._plan.nodes))
        for name, reason in self._plan.left:
            self._editor.left(name, reason)

    def _graph(self, outer: _Forms) -> None:
        """The next graph, and those inside it. A subgraph's own inputs and outputs stay float32."""
        number, graph = next(self._graphs)
        forms = _Forms(self._editor, outer)
        self._weights(number, graph, forms)
        results = {value.name for value in graph.proto.output if value.type.tensor_type.elem_type in _MAY_BE_FLOAT32}
        halved = _halve_ports(graph, forms) if number == 0 and not self._keep_io else set()
        for position, node in enumerate(graph.nodes()):
            for _ in graph.inner(node):
                self._graph(forms)
            self._node(node, self._plan.nodes.get((number, position), _NONE), forms, results, halved)
        _replace_nodes(graph.proto, forms.nodes)
        for value in graph.proto.value_info:
            if value.name in halved or (forms.is_half(value.name) and value.name not in results):
                value.type.tensor_type.elem_type = TensorProto.FLOAT16

    def _weights(self, number: int, graph: GraphEditor, forms: _Forms) -> None:
        for name, tensor in named_tensors(graph).items():
            if (number, name) in self._plan.weights:
                self._editor.store(tensor, self._editor.array(tensor).astype(np.float16))
                forms.define(name, name, is_half=True)
            elif tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) <= LARGE_ELEMENTS:
                forms.small[name] = tensor

    def _node(self, node: NodeProto, slots: Slots, forms: _Forms, results: set[str], halved: set[str]) -> None:
        takes_any = is_op(node, "Cast", "Shape", "Size")
        for index, name in enumerate(node.input):
            node.input[index] = forms.get(name, forms.is_half(name) if takes_any else index in slots.inputs)
        if node.op_type == "Cast" and slots.outputs:
            next(attribute for attribute in node.attribute if attribute.name == "to").i = TensorProto.FLOAT16
        forms.nodes.append(node)
        for index, name in enumerate(node.output):
            is_half = index in slots.outputs
            if name in results and is_half != (name in halved):  # the graph's interface decides this name's type
                node.output[index] = self._editor.fresh(f"{name}_{'float16' if is_half else 'float32'}")
                forms.define(name, node.output[index], is_half)
                forms.cast(name, name, not is_half)
            elif is_half:
                forms.define(name, name, is_half)


class _Forms:
    """The names under which a graph has each value in either type, and the graph's new nodes."""

    def __init__(self, editor: Editor, outer: _Forms | None) -> None:
        self._editor = editor
        self._names: ChainMap[tuple[str, bool], str] = outer._names.new_child() if outer else ChainMap()
        self._halves: ChainMap[str, bool] = outer._halves.new_child() if outer else ChainMap()
        self.small: ChainMap[str, TensorProto] = outer.small.new_child() if outer else ChainMap()
        self.nodes: list[NodeProto] = []

    def is_half(self, name: str) -> bool:
        """Whether the value is made in float16."""
        return self._halves.get(name, False)

    def define(self, name: str, actual: str, is_half: bool) -> None:
        self._names[name, is_half], self._halves[name] = actual, is_half

    def get(self, name: str, is_half: bool) -> str:
        if (name, is_half) not in self._names and is_half != self.is_half(name):
            self.cast(name, self._editor.fresh(f"{name}_{'float16' if is_half else 'float32'}"), is_half)
        return self._names.get((name, is_half), name)

    def cast(self, name: str, target: str, is_half: bool) -> None:
        """A small constant gets a copy in place of a Cast."""
        if is_half and name in self.small:
            half = helper.make_tensor(target, TensorProto.FLOAT16, [], [0])
            self._editor.store(half, self._editor.array(self.small[name]).astype(np.float16))
            self.nodes.append(helper.make_node("Constant", [], [target], value=half))
        else:
            source = self._names.get((name, not is_half), name)
            to = TensorProto.FLOAT16 if is_half else TensorProto.FLOAT
            self._editor.import_domain("", CAST_OPSET)
            self.nodes.append(helper.make_node("Cast", [source], [target], self._editor.fresh(f"{target}_Cast"), to=to))
        self._names[name, is_half] = target


def _halve_ports(graph: GraphEditor, forms: _Forms) -> set[str]:
    stored = named_tensors(graph)
    halved = set()
    for value in (*graph.proto.input, *graph.proto.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT and value.name not in stored:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
            halved.add(value.name)
    for value in graph.proto.input:
        if value.name in halved:
            forms.define(value.name, value.name, is_half=True)
    return halved


def _replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    copies = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)
