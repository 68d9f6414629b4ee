"""Turning one call of a function into plain nodes.

onnx's own inliner is not used because it drops the default values of attributes.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto


def instantiate(function: FunctionProto, call: NodeProto, prefix: str) -> list[NodeProto]:
    """The function's body, wired to the call's inputs and outputs. Inner names start with `prefix`."""
    names = dict(zip_longest(function.input, call.input[: len(function.input)], fillvalue=""))
    passed_through = []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and formal in names:
            passed_through.append(NodeProto(op_type="Identity", input=[names[formal]], output=[actual]))
        elif actual:
            names[formal] = actual
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    body = GraphProto(node=function.node)
    _Binder({**names, "": ""}, attributes, prefix).bind_graph(body)
    return [*body.node, *passed_through]


class _Binder:
    def __init__(self, names: Mapping[str, str], attributes: Mapping[str, AttributeProto], prefix: str):
        self._names = names
        self._attributes = attributes
        self._prefix = prefix

    def bind_graph(self, graph: GraphProto) -> None:
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = self._rename(value.name)
        for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
            tensor.name = self._rename(tensor.name)
        for node in graph.node:
            node.name = node.name and self._prefix + node.name.lstrip("/")
            node.input[:] = [self._rename(name) for name in node.input]
            node.output[:] = [self._rename(name) for name in node.output]
            self._bind_attributes(node)

    def _bind_attributes(self, node: NodeProto) -> None:
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            if attribute.ref_attr_name in self._attributes:
                name = attribute.name
                attribute.CopyFrom(self._attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]
            elif attribute.HasField("g"):
                self.bind_graph(attribute.g)

    def _rename(self, name: str) -> str:
        return self._names.get(name, f"{self._prefix}{name}")
