"""Nodes and weights that no output needs."""

from __future__ import annotations

from onnxlens.api import Editor
from onnxlens_builtin.transforms.rewriting import stored_names


def drop(editor: Editor) -> None:
    """In every graph."""
    nodes, weights = _counts(editor)
    for graph in reversed(editor.graphs()):
        made = [name for node in graph.nodes() for name in node.output[:]]
        graph.remove_dead([*stored_names(graph.proto), *made])
    nodes_left, weights_left = _counts(editor)
    editor.changed("unused node dropped", nodes - nodes_left)
    editor.changed("unused weight dropped", weights - weights_left)


def _counts(editor: Editor) -> tuple[int, int]:
    protos = [graph.proto for graph in editor.graphs()]
    nodes = sum(len(proto.node) for proto in protos)
    return nodes, sum(len(proto.initializer) + len(proto.sparse_initializer) for proto in protos)
