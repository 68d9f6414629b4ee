"""Writing sizes into a model."""

from onnxlens.api import Editor, Transform


def _apply(editor: Editor, options: object) -> None:
    editor.changed("shape declared", editor.declare_shapes())
    weights = {tensor.name for tensor in editor.proto.graph.initializer}
    for value in editor.proto.graph.input:
        axes = value.type.tensor_type.shape.dim
        if value.name not in weights and not all(axis.HasField("dim_value") and axis.dim_value >= 0 for axis in axes):
            editor.left(value.name, "still dynamic, for want of a --dim or --shape")


TRANSFORMS = [
    Transform(
        name="fix-shapes",
        summary="Write --dim and --shape into the model, and all shapes that follow.",
        apply=_apply,
        fixes_shapes=True,
    )
]
