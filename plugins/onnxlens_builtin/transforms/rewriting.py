"""What rewrites of single nodes share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from onnxlens.api import Array, Draft, Editor, GraphEditor, Transform, Unsuitable, dtype_name, require

BROADCASTS_AS_NUMPY = 7
"""The first opset whose ops do. Before it, attributes said how operands meet."""


def optional_input(node: NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


def stored_names(graph: GraphProto) -> list[str]:
    """Of its initializers, dense and sparse."""
    return [tensor.name for tensor in graph.initializer] + [tensor.values.name for tensor in graph.sparse_initializer]


def set_attributes(node: NodeProto, /, **settings: Any) -> None:
    """In the place of any that it has. None removes one."""
    added = [helper.make_attribute(name, value) for name, value in settings.items() if value is not None]
    for attribute in [each for each in node.attribute if each.name in settings]:
        node.attribute.remove(attribute)
    node.attribute.extend(added)


def scalar(graph: GraphEditor, name: str) -> float | None:
    """The value, if it is one constant number."""
    array = graph.constant(name) if graph.tensor(name).is_small else None
    return float(array.item()) if array is not None and array.size == 1 else None


def rewrite_nodes(editor: Editor, ops: str, rewrite: Callable[[Draft], str | None]) -> None:
    """`rewrite` drafts a replacement and says what it did, returns None to pass, or raises `Unsuitable`."""
    for model in editor.with_functions():
        for graph in model.graphs():
            for node in graph.nodes(*ops.split()):
                draft = Draft(graph, node)
                try:
                    what = rewrite(draft)
                    is_recent = model.opset >= BROADCASTS_AS_NUMPY
                    require(not what or is_recent, f"the model's opset is below {BROADCASTS_AS_NUMPY}")
                except Unsuitable as reason:
                    model.left(node, str(reason))
                    continue
                if what:
                    draft.commit()
                    model.changed(what)


def node_rewrite(name: str, summary: str, ops: str, rewrite: Callable[[Draft], str | None]) -> Transform:
    """A transform that is one call of `rewrite_nodes`."""
    op_types = tuple(op.rpartition("::")[2] for op in ops.split())
    return Transform(
        name=name, summary=summary, apply=lambda editor, _: rewrite_nodes(editor, ops, rewrite), rewrites=op_types
    )


def cast_port(editor: Editor, name: str, outer: int) -> None:
    """Give an input or an output this type. All that used it, in any subgraph, goes on as before under a new name."""
    graph = editor.main
    ports = [value for value in (*graph.proto.input, *graph.proto.output) if value.name == name]
    own = ports[0].type.tensor_type.elem_type
    is_input = any(value.name == name for value in graph.proto.input)
    inner = editor.fresh(f"{name}_{dtype_name(own)}")
    graph.rename(name, inner)
    source, target, to = (name, inner, own) if is_input else (inner, name, outer)
    cast = helper.make_node("Cast", [source], [target], editor.fresh(f"{target}_Cast"), to=to)
    graph.insert(0 if is_input else len(graph.proto.node), [cast])
    graph.remove_dead([inner])
    for value in ports:
        value.type.tensor_type.elem_type = outer


def indices(*values: Any) -> Array:
    return np.array(values, np.int64)
