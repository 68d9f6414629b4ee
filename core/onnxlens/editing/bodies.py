"""A function's body as a model of its own, so that whatever rewrites a model can rewrite it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import TypeAlias

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from onnxlens.model.dtypes import dtype_code
from onnxlens.model.protos import graphs_in, subgraphs
from onnxlens.shapes.tensor import Tensor

FunctionKey: TypeAlias = tuple[str, str, str]

_UNBOUND = "onnxlens.unbound:"  # before the domain of a node whose attributes its caller gives, so that nothing matches


def called(node: NodeProto) -> FunctionKey:
    """The function that a node calls, if the model has it."""
    return node.domain.removeprefix(_UNBOUND), node.op_type, node.overload


def callers_first(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    """The model's functions."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    callees = {key: list(_callees(function, functions)) for key, function in functions.items()}
    return {key: functions[key] for key in reversed(list(TopologicalSorter(callees).static_order()))}


def as_model(
    function: FunctionProto,
    calls: Sequence[Sequence[Tensor]],
    functions: Mapping[FunctionKey, FunctionProto],
    ir_version: int,
) -> ModelProto:
    """Its inputs are declared as far as all the calls agree on them."""
    graph = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    for index, name in enumerate(function.input):
        graph.input.append(_agreed(name, [call[index] if index < len(call) else Tensor() for call in calls]))
    graph.output.extend(ValueInfoProto(name=name) for name in function.output)
    for node in _all_nodes(graph.node):
        if any(attribute.ref_attr_name for attribute in node.attribute):
            node.domain = _UNBOUND + node.domain
    needed = dict.fromkeys(_callees(function, functions))
    pending = list(needed)
    while pending:
        deeper = [key for key in _callees(functions[pending.pop()], functions) if key not in needed]
        needed |= dict.fromkeys(deeper)
        pending += deeper
    model = ModelProto(ir_version=ir_version, graph=graph, opset_import=function.opset_import)
    model.functions.extend(functions[key] for key in needed)
    return model


def write_back(model: ModelProto, function: FunctionProto) -> None:
    """The inverse of `as_model`. A function has no initializers, so those become Constant nodes."""
    graph = model.graph
    for node in _all_nodes(graph.node):
        if node.domain.startswith(_UNBOUND):
            node.domain = node.domain.removeprefix(_UNBOUND)
    del function.node[:], function.opset_import[:], function.value_info[:]
    function.node.extend(helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer)
    function.node.extend(graph.node)
    function.opset_import.extend(model.opset_import)
    function.value_info.extend(graph.value_info)


def _agreed(name: str, given: Sequence[Tensor]) -> ValueInfoProto:
    dtypes = {tensor.dtype for tensor in given}
    if len(dtypes) != 1 or None in dtypes:
        return ValueInfoProto(name=name)
    shapes = [tensor.shape for tensor in given if tensor.shape is not None]
    axes = None
    if len(shapes) == len(given) and len(set(map(len, shapes))) == 1:
        sizes = map(set, zip(*shapes, strict=True))
        axes = [each.pop() if len(each) == 1 and type(next(iter(each))) is int else None for each in sizes]
    return helper.make_tensor_value_info(name, dtype_code(dtypes.pop()), axes)


def _callees(function: FunctionProto, functions: Mapping[FunctionKey, FunctionProto]) -> Iterator[FunctionKey]:
    return (key for key in dict.fromkeys(map(called, _all_nodes(function.node))) if key in functions)


def _all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        yield from (inner for body in subgraphs(node) for graph in graphs_in(body) for inner in graph.node)
