"""An If whose condition is known, as the nodes of its one branch."""

from __future__ import annotations

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor
from onnxlens_builtin.transforms.simplify.sizes import known_elements
from onnxlens_builtin.transforms.simplify.sweeping import live_nodes


def inline(editor: Editor) -> None:
    """Inner ones first, as their nodes then move only once for each level."""
    for graph in reversed(editor.graphs()):
        node_names = {node.name for node in graph.nodes()} if graph.nodes("If") else set()
        for node in live_nodes(graph, "If"):
            condition = _condition(graph, node)
            branch = graph.inner(node)["then_branch" if condition else "else_branch"]
            if condition is not None and not branch.proto.sparse_initializer:
                _inline(graph, node, branch, node_names)
                editor.changed("If replaced by the branch that it always takes")


def _condition(graph: GraphEditor, node: NodeProto) -> bool | None:
    elements = known_elements(graph, node.input[0])
    return bool(elements[0]) if elements and isinstance(elements[0], int) else None


def _inline(graph: GraphEditor, node: NodeProto, branch: GraphEditor, node_names: set[str]) -> None:
    """The branch's values get fresh names, as another graph may use the same ones."""
    editor = graph.editor
    names = {each.name: graph.add_constant(each.name, each) for each in branch.proto.initializer}
    names |= {name: editor.fresh(name) for inner in branch.nodes() for name in inner.output if name}
    results = [names.get(value.name, value.name) for value in branch.proto.output]
    for old, new in names.items():
        branch.rename(old, new)
    for inner in branch.nodes():
        if inner.name and inner.name in node_names:
            inner.name = editor.fresh(inner.name)
        node_names.add(inner.name)
    graph.insert(graph.position(node), branch.nodes())
    graph.bypass(node, results)
    graph.remove_dead(names.values())
