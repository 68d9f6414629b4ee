"""Putting a function's body in the place of its call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, TypedNode, instantiate


def inline(editor: Editor, calls: Sequence[tuple[GraphEditor, TypedNode]]) -> None:
    """Each node comes from a call of the model's own function, or is an op that ONNX defines as one."""
    local = {(function.domain, function.name, function.overload): function for function in editor.proto.functions}
    for graph, node in calls:
        call = node.written
        prefix = editor.fresh(f"{editor.name_of(call)}/")
        if call is node.proto:
            graph.replace(call, node.body(prefix))
            editor.changed(f"{node.op} written as ONNX defines it")
            continue
        function = local[call.domain, call.op_type, call.overload]
        for entry in function.opset_import:
            editor.import_domain(entry.domain, entry.version)
        graph.replace(call, instantiate(function, call, prefix))
        editor.changed("call of a function inlined")
    editor.refresh()


def remove_uncalled(editor: Editor) -> None:
    """Nothing has looked at their bodies, which may hold ops that the lower opset lacks."""
    functions = editor.proto.functions
    uncalled = {(function.domain, function.name, function.overload): at for at, function in enumerate(functions)}
    pending = list(_with_inner(editor.proto.graph.node))
    while pending:
        node = pending.pop()
        position = uncalled.pop((node.domain, node.op_type, node.overload), None)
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
