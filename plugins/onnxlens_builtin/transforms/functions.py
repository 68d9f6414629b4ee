"""Putting a function's body in the place of its call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import FunctionProto, NodeProto

from onnxlens.api import Editor, GraphEditor, TypedNode, instantiate


def inline(editor: Editor, calls: Sequence[tuple[GraphEditor, TypedNode]]) -> None:
    """Each node comes from a call of the model's own function, or is an op that ONNX defines as one."""
    local = _functions(editor)
    for graph, node in calls:
        call = node.written
        if call is node.proto:
            graph.replace(call, node.body(editor.fresh(f"{editor.name_of(call)}/")))
            editor.changed(f"{node.op} written as ONNX defines it")
        else:
            _write_out(graph, call, local[_called(call)])
    editor.refresh()


def inline_functions(editor: Editor) -> None:
    """Every call of the model's own functions. One that imports other opsets than the model stays."""
    opsets = {entry.domain: entry.version for entry in editor.proto.opset_import}
    local = {
        key: function
        for key, function in _functions(editor).items()
        if all(opsets.get(entry.domain, entry.version) == entry.version for entry in function.opset_import)
    }
    while local and (calls := [(g, node) for g in editor.graphs() for node in g.nodes() if _called(node) in local]):
        for graph, call in calls:
            _write_out(graph, call, local[_called(call)])
        editor.refresh()
    remove_uncalled(editor)


def _write_out(graph: GraphEditor, call: NodeProto, function: FunctionProto) -> None:
    editor = graph.editor
    for entry in function.opset_import:
        editor.import_domain(entry.domain, entry.version)
    graph.replace(call, instantiate(function, call, editor.fresh(f"{editor.name_of(call)}/")))
    editor.changed("call of a function inlined")


def _functions(editor: Editor) -> dict[tuple[str, str, str], FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in editor.proto.functions}


def _called(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def remove_uncalled(editor: Editor) -> None:
    """Nothing has looked at their bodies, which may hold ops that the lower opset lacks."""
    functions = editor.proto.functions
    uncalled = {(each.domain, each.name, each.overload): at for at, each in enumerate(functions)}
    pending = list(_with_inner(editor.proto.graph.node))
    while pending:
        node = pending.pop()
        position = uncalled.pop(_called(node), None)
        if position is not None:
            pending += _with_inner(functions[position].node)
    for position in sorted(uncalled.values(), reverse=True):
        del functions[position]
    editor.changed("function removed, as nothing calls it", len(uncalled))


def _with_inner(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_inner(attribute.g.node)
