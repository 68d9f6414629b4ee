"""The decomposed LayerNorm of older exporters, as one LayerNormalization."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from onnx import NodeProto

from onnxlens.api import Draft, Editor, GraphEditor, Transform, Unsuitable
from onnxlens_builtin.transforms.layernorm.batch_norm import as_batch_norm
from onnxlens_builtin.transforms.layernorm.ending import Ending, LayerNorm
from onnxlens_builtin.transforms.layernorm.written_out import written_out
from onnxlens_builtin.transforms.opset import raise_opset

FIRST_OPSET = 17

_ROOTS = "BatchNormalization", "Pow", "Sqrt"


@dataclass(frozen=True)
class FuseOptions:
    training_outputs: bool = field(default=False, metadata={"help": "Add the optional Mean and InvStdDev outputs."})


def _apply(editor: Editor, options: FuseOptions) -> None:
    roots = [root for graph in _graphs(editor) for root in graph.nodes(*_ROOTS) if _find_or_tell(graph, root)]
    if not roots:
        return
    try:
        raise_opset(editor, FIRST_OPSET)
    except Unsuitable as reason:
        for root in roots:
            editor.left(root, f"it needs opset {FIRST_OPSET}, and {reason}")
        return
    for graph in _graphs(editor):
        fuse_in(graph, options.training_outputs)


def fuse_in(graph: GraphEditor, training_outputs: bool = False) -> None:
    """For a model whose opset has the op. Near misses go unreported."""
    for root in graph.nodes(*_ROOTS):
        with suppress(Unsuitable):
            if graph.owns(root) and (found := layer_norm_at(graph, root)):
                _fuse(graph, found, training_outputs)


def _graphs(editor: Editor) -> Iterator[GraphEditor]:
    return (graph for model in editor.with_functions() for graph in model.graphs())


def layer_norm_at(graph: GraphEditor, root: NodeProto) -> LayerNorm | None:
    """Around a root, or a BatchNormalization. Raises `Unsuitable` for a look-alike."""
    core = as_batch_norm(graph, root) if root.op_type == "BatchNormalization" else written_out(graph, root)
    return Ending(graph, core).layer_norm() if core else None


def _find_or_tell(graph: GraphEditor, root: NodeProto) -> LayerNorm | None:
    try:
        return layer_norm_at(graph, root)
    except Unsuitable as reason:
        graph.editor.left(root, str(reason))
        return None


def _fuse(graph: GraphEditor, found: LayerNorm, training_outputs: bool) -> None:
    draft = Draft(graph, found.last)
    editor = graph.editor
    draft.add("LayerNormalization", *found.inputs, axis=found.axis, epsilon=found.epsilon)
    statistics = ("mean", "inv_std_dev") if training_outputs else ()
    draft.commit([editor.fresh(f"{found.last.output[0]}_{name}") for name in statistics])
    editor.changed("pattern fused into LayerNormalization")


TRANSFORMS = [
    Transform(
        name="fuse-layernorm",
        summary="Fuse written-out layer norms into LayerNormalization.",
        apply=_apply,
        options=FuseOptions,
        rewrites=("Div", "GlobalAveragePool", "Pow", "Reciprocal", "ReduceMean", "ReduceSumSquare", "Sqrt", "Sub"),
    )
]
