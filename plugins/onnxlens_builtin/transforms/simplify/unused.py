"""Nodes, weights and functions that no output needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import NodeProto

from onnxlens.api import Editor


def drop(editor: Editor) -> None:
    """In every graph."""
    nodes, weights = _counts(editor)
    for graph in reversed(editor.graphs()):
        stored = [tensor.name for tensor in graph.proto.initializer]
        stored += [tensor.values.name for tensor in graph.proto.sparse_initializer]
        graph.remove_dead([*stored, *(name for node in graph.nodes() for name in node.output[:])])
    nodes_left, weights_left = _counts(editor)
    editor.changed("unused node dropped", nodes - nodes_left)
    editor.changed("unused weight dropped", weights - weights_left)


def _counts(editor: Editor) -> tuple[int, int]:
    protos = [graph.proto for graph in editor.graphs()]
    nodes = sum(len(proto.node) for proto in protos)
    return nodes, sum(len(proto.initializer) + len(proto.sparse_initializer) for proto in protos)


def drop_functions(editor: Editor) -> None:
    """Those that nothing calls."""
    functions = editor.proto.functions
    uncalled = {(each.domain, each.name, each.overload): each for each in functions}
    pending = list(_calls(editor.proto.graph.node)) if functions else []
    while pending:
        if function := uncalled.pop(pending.pop(), None):
            pending += _calls(function.node)
    for function in uncalled.values():
        functions.remove(function)
    editor.changed("unused function dropped", len(uncalled))


def _calls(nodes: Iterable[NodeProto]) -> Iterator[tuple[str, str, str]]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            yield from _calls(attribute.g.node)
