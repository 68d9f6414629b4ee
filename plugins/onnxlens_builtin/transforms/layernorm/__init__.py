"""The decomposed LayerNorm of older exporters, as one LayerNormalization."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import NodeProto

from onnxlens.api import Editor, GraphEditor, Transform
from onnxlens_builtin.transforms.layernorm.batch_norm import AsBatchNorm
from onnxlens_builtin.transforms.layernorm.match import LayerNorm
from onnxlens_builtin.transforms.layernorm.written_out import WrittenOut
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.rewriting import Draft, Unsuitable

_FIRST_OPSET = 17


@dataclass(frozen=True)
class FuseOptions:
    training_outputs: bool = field(default=False, metadata={"help": "Also give the op its Mean and InvStdDev."})


def _apply(editor: Editor, options: FuseOptions) -> None:
    for function in editor.proto.functions:
        if {"ReduceMean", "Sqrt"} <= {node.op_type for node in function.node}:
            editor.left(function.name, "a function's body is not rewritten, as its shapes differ from call to call")
    roots = [(graph, root) for graph, root in _roots(editor) if _find(graph, root)]
    outputs = [(graph, root.output[0]) for graph, root in roots]
    try:
        if roots:
            raise_opset(editor, _FIRST_OPSET)
    except Unsuitable as reason:
        for _, root in roots:
            editor.left(root, f"it needs opset {_FIRST_OPSET}, and {reason}")
        return
    for graph, output in outputs:
        if (node := graph.producer(output)) and (
            found := _find(graph, node)
        ):  # again, as the conversion may have replaced nodes
            _fuse(graph, found, options)


def _roots(editor: Editor) -> Iterator[tuple[GraphEditor, NodeProto]]:
    return ((graph, root) for graph in editor.graphs() for root in graph.nodes("BatchNormalization", "Pow", "Sqrt"))


def _find(graph: GraphEditor, root: NodeProto) -> LayerNorm | None:
    try:
        search = AsBatchNorm(graph) if root.op_type == "BatchNormalization" else WrittenOut(graph)
        return search.around(root)
    except Unsuitable as reason:
        graph.editor.left(root, str(reason))
        return None


def _fuse(graph: GraphEditor, found: LayerNorm, options: FuseOptions) -> None:
    draft, editor = Draft(graph, found.last), graph.editor
    draft.add("LayerNormalization", *found.inputs, axis=found.axis, epsilon=found.epsilon)
    statistics = ("mean", "inv_std_dev") if options.training_outputs else ()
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
