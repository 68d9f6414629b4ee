"""Local functions are written out, since each call may hold the batch in another place."""

from collections.abc import Iterable, Iterator

from onnx import NodeProto, inliner

from onnxlens.api import Editor


def inline_functions(editor: Editor) -> None:
    """A function that imports other opsets than the model stays."""
    model = editor.proto
    functions = {(function.domain, function.name): function for function in model.functions}
    if not functions:
        return
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for call in _with_inner(nodes):
            if function := functions.get((call.domain, call.op_type)):
                # onnx's inliner would drop the defaults.
                given = {attribute.name for attribute in call.attribute}
                call.attribute.extend(default for default in function.attribute_proto if default.name not in given)
    model.CopyFrom(inliner.inline_local_functions(model))
    editor.changed("local function written out", len(functions) - len(model.functions))
    editor.refresh()


def _with_inner(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_inner(attribute.g.node)
