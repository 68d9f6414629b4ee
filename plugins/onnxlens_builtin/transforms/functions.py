"""Putting a function's body in the place of its call."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from onnx import FunctionProto, NodeProto, defs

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
    """Every call of the model's own functions. One stays if its ops mean something else in the model's opsets."""
    functions = _functions(editor)
    opsets = {entry.domain: entry.version for entry in editor.proto.opset_import}
    local = {key: function for key, function in functions.items() if _means_the_same(function, opsets, functions)}
    while local and (calls := _calls_of(editor, local)):
        for graph, call in calls:
            _write_out(graph, call, local[_called(call)])
        editor.refresh()
    remove_uncalled(editor)


def _means_the_same(function: FunctionProto, opsets: Mapping[str, int], functions: Container[object]) -> bool:
    """A call of a function does at any version of its domain, and exporters give those as they please."""
    own = {entry.domain: entry.version for entry in function.opset_import}
    for node in _with_inner(function.node):
        versions = {own.get(node.domain, 1), opsets.get(node.domain, own.get(node.domain, 1))}
        if len(versions) > 1 and _called(node) not in functions:
            if not all(defs.has(node.op_type, version, node.domain) for version in versions):
                return False
            if len({defs.get_schema(node.op_type, version, node.domain).since_version for version in versions}) > 1:
                return False
    return True


def calls_left(editor: Editor) -> list[NodeProto]:
    """The nodes that call one of the model's own functions."""
    return [node for _, node in _calls_of(editor, _functions(editor))]


def _calls_of(editor: Editor, functions: Container[object]) -> list[tuple[GraphEditor, NodeProto]]:
    return [(graph, node) for graph in editor.graphs() for node in graph.nodes() if _called(node) in functions]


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


def remove_uncalled(editor: Editor, says: str = "function removed, as nothing calls it") -> None:
    """Those that the main graph calls neither itself nor through others."""
    uncalled = _functions(editor)
    pending = list(_with_inner(editor.proto.graph.node)) if uncalled else []
    while pending:
        if function := uncalled.pop(_called(pending.pop()), None):
            pending += _with_inner(function.node)
    for function in uncalled.values():
        editor.proto.functions.remove(function)
    editor.changed(says, len(uncalled))


def _with_inner(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_inner(attribute.g.node)
