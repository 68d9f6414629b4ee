"""1-D Conv and pooling as their 2-D forms, on an image one row high."""

from onnxlens.api import Array, Draft, is_static, require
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
    inputs: list[str | Array] = [_reshaped(draft, "Unsqueeze", node.input[0], node.input[0]), *node.input[1:]]
    if node.op_type == "Conv":
        weight = draft.graph.constant(node.input[1])
        inputs[1] = (
            _reshaped(draft, "Unsqueeze", node.input[1], node.input[1]) if weight is None else weight[:, :, None]
        )
    _reshaped(draft, "Squeeze", draft.add(node.op_type, *inputs, **settings), node.output[0])
    return f"1-D {node.op_type} written as 2-D"


def _reshaped(draft: Draft, op_type: str, value: str, like: str) -> str:
    """Add or remove the row axis. A Reshape is used where it can be, as more providers take it."""
    shape = draft.graph.tensor(like).shape
    if shape and is_static(shape) and 0 not in shape:
        return draft.add(
            "Reshape", value, indices(*shape[:2], 1, shape[2]) if op_type == "Unsqueeze" else indices(*shape)
        )
    if draft.graph.editor.opset >= 13:
        return draft.add(op_type, value, indices(2))
    return draft.add(op_type, value, axes=[2])


TRANSFORMS = [node_rewrite("1d-to-2d", "Write 1-D Conv and pooling in their 2-D forms.", _OPS, _rewrite)]
