"""Writing sizes into a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import ValueInfoProto

from onnxlens.api import Editor, SizeError, Transform
from onnxlens_builtin.transforms.resizing import require_same_meaning


@dataclass(frozen=True)
class FixShapesOptions:
    afresh: bool = field(default=False, metadata={"help": "Drop the model's value_info before inferring shapes."})


def _apply(editor: Editor, options: FixShapesOptions) -> None:
    for graph in editor.graphs() if options.afresh else ():
        del graph.proto.value_info[:]
    original = editor.copy()
    editor.changed("shape declared", editor.declare_shapes())
    if _changes_a_fixed_size(original, editor):
        _redeclare(original, editor)
    bound = _bound_labels(original, editor)
    for declared, fixed in zip(original.proto.graph.output, editor.proto.graph.output, strict=True):
        if label := _lost_axis(declared, fixed, bound, original):
            raise SizeError(
                f"At {label}={bound[label]}, the output '{declared.name}' loses its axis '{label}': it is declared "
                f"as {_text(declared)}, and would be {_text(fixed)}. Nothing was written. "
                "If that is a batch which the graph has frozen or dropped, try `onnxlens transform free-batch` first."
            )
    weights = {tensor.name for tensor in editor.proto.graph.initializer}
    for value in editor.proto.graph.input:
        axes = value.type.tensor_type.shape.dim
        if value.name not in weights and not all(axis.HasField("dim_value") and axis.dim_value >= 0 for axis in axes):
            editor.left(value.name, "still dynamic, for want of a --dim or --shape")


def _changes_a_fixed_size(original: Editor, fixed: Editor) -> bool:
    return any(isinstance(old, int) and old >= 0 and old != new for old, new in _input_axes(original, fixed))


def _redeclare(original: Editor, editor: Editor) -> None:
    """What the file declared was for the old size, also where nothing is known to put in its place."""
    for graph in editor.graphs():
        del graph.proto.value_info[:]
        for value in (*graph.proto.output, *(graph.proto.input if graph.outer else ())):
            for axis in value.type.tensor_type.shape.dim:
                axis.ClearField("dim_value")
    editor.refresh()
    editor.declare_shapes()
    editor.refresh()
    require_same_meaning(original, editor)


def _input_axes(original: Editor, fixed: Editor) -> list[tuple[int | str, int | str]]:
    inputs = zip(original.proto.graph.input, fixed.proto.graph.input, strict=True)
    return [pair for before, after in inputs for pair in zip(_axes(before), _axes(after), strict=False)]


def _axes(value: ValueInfoProto) -> list[int | str]:
    dims = value.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or "?" for dim in dims]


def _text(value: ValueInfoProto) -> str:
    return f"[{', '.join(map(str, _axes(value)))}]"


def _bound_labels(original: Editor, fixed: Editor) -> dict[str, int]:
    """The named axes of the inputs that were given a size."""
    pairs = _input_axes(original, fixed)
    return {label: size for label, size in pairs if isinstance(label, str) and label != "?" and isinstance(size, int)}


def _lost_axis(
    declared: ValueInfoProto, fixed: ValueInfoProto, bound: Mapping[str, int], original: Editor
) -> str | None:
    """The name of an input's axis that the output declares too, and does not have at its new size."""
    axes = _axes(declared)
    sizes = _axes(fixed)
    for axis, label in enumerate(axes):
        if not isinstance(label, str) or label not in bound:
            continue
        if len(sizes) == len(axes) and sizes[axis] in (bound[label], label):
            continue
        general = original.main.tensor(declared.name).shape
        if general is None or len(general) != len(sizes):
            is_lost = len(sizes) < len(axes) or sizes[axis] == 1
        else:
            # Exporters also put a name on the wrong axis, or on one that only follows from the input's, as
            # "height" on a smaller map. That is a false declaration, which is mended.
            following = {index: sizes[index] for index, size in enumerate(general) if type(size) is not int}
            is_lost = axis not in following and bound[label] not in following.values()
        if is_lost:
            return label
    return None


TRANSFORMS = [
    Transform(
        name="fix-shapes",
        summary="Write --dim and --shape into the model, and all shapes that follow.",
        apply=_apply,
        options=FixShapesOptions,
        fixes_shapes=True,
    )
]
