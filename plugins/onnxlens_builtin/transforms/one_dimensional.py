"""1-D Conv and pooling as their 2-D forms, on an image one row high."""

from onnxlens.api import Array, Draft, Shape, is_static, require
from onnxlens_builtin.transforms.rewriting import indices, node_rewrite

_OPS = "AveragePool Conv GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool"


def _rewrite(draft: Draft) -> str | None:
    node = draft.node
    settings = dict(draft.attributes)
    if len(draft.shape()) != 3:
        return None
    require(not any(node.output[1:]), "its indices are used")
    for name in settings.keys() & {"kernel_shape", "strides", "dilations"}:
        settings[name] = [1, *settings[name]]
    if "pads" in settings:
        settings["pads"] = [0, settings["pads"][0], 0, settings["pads"][1]]
    inputs: list[str | Array] = [_with_row_axis(draft, node.input[0]), *node.input[1:]]
    if node.op_type == "Conv":
        weight = draft.graph.constant(node.input[1])
        inputs[1] = _with_row_axis(draft, node.input[1]) if weight is None else weight[:, :, None]
    result = draft.add(node.op_type, *inputs, **settings)
    if shape := _reshape_target(draft, node.output[0]):
        draft.Reshape(result, indices(*shape))
    else:
        draft.Squeeze(result, axes=[2])
    return f"1-D {node.op_type} written as 2-D"


def _with_row_axis(draft: Draft, name: str) -> str:
    shape = _reshape_target(draft, name)
    return draft.Reshape(name, indices(*shape[:2], 1, shape[2])) if shape else draft.Unsqueeze(name, axes=[2])


def _reshape_target(draft: Draft, name: str) -> Shape | None:
    """A value's shape, if a Reshape can spell it out. More providers take that op than Squeeze and Unsqueeze."""
    shape = draft.graph.tensor(name).shape
    return shape if shape and is_static(shape) and 0 not in shape else None


TRANSFORMS = [node_rewrite("1d-to-2d", "Write 1-D Conv and pooling in their 2-D forms.", _OPS, _rewrite)]
