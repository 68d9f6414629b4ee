"""Weights that are listed as inputs too, as older exporters write them."""

from collections.abc import Container

from onnxlens.api import Editor


def freeze_weights(editor: Editor, names: Container[str]) -> None:
    """Make these constants. While a caller may override one, nothing can change how it is stored."""
    editor.require_ir_version(4)
    graph = editor.proto.graph
    stored = {tensor.name for tensor in graph.initializer}
    listed = [position for position, value in enumerate(graph.input) if value.name in stored and value.name in names]
    for position in reversed(listed):
        del graph.input[position]
    editor.changed("weight taken off the inputs", len(listed))
    editor.refresh()
