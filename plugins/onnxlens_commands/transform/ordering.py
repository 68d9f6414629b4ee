"""Transforms may count on producers coming first. ONNX Runtime does not ask it, and its converters do not keep it."""

from __future__ import annotations

from graphlib import TopologicalSorter

from onnxlens.editing.editor import Editor, GraphEditor


def sort_nodes(editor: Editor) -> None:
    """A graph that is in running order stays as it is."""
    changed = [_reordered(graph) for graph in editor.graphs()]
    if any(changed):
        editor.refresh()


def _reordered(graph: GraphEditor) -> bool:
    nodes = graph.nodes()
    made_at = {name: at for at, node in enumerate(nodes) for name in node.output[:] if name}
    needs = {at: [made_at[name] for name in graph.reads(node) if name in made_at] for at, node in enumerate(nodes)}
    if all(source < at for at, sources in needs.items() for source in sources):
        return False
    ranks = {id(nodes[at]): rank for rank, at in enumerate(TopologicalSorter(needs).static_order())}
    graph.proto.node.sort(key=lambda node: ranks[id(node)])
    return True
