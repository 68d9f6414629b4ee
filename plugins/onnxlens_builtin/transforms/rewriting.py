"""What rewrites of single nodes share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto

from onnxlens.api import (
    Array,
    Draft,
    Editor,
    GraphEditor,
    Transform,
    Unsuitable,
    require,
)

BROADCASTS_AS_NUMPY = 7
"""The first opset whose ops do. Before it, attributes said how operands meet."""


def optional_input(node: NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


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


def indices(*values: Any) -> Array:
    return np.array(values, np.int64)
