"""A ConvTranspose whose patches do not overlap, as a 1×1 Conv and a DepthToSpace."""

import numpy as np

from onnxlens.api import Draft, require
from onnxlens_builtin.transforms.rewriting import node_rewrite


def _rewrite(draft: Draft) -> str:
    weight = draft.constant(1, "weight")
    settings = draft.attributes
    require(weight.ndim == 4 and weight.shape[2] == weight.shape[3], "its kernel is not a 2-D square")
    channels, _, block, _ = weight.shape
    require(settings.get("strides", [1, 1]) == [block, block], "its kernel differs from its stride")
    require(settings.get("group", 1) == 1 and set(settings.get("dilations", ())) <= {1}, "it is grouped or dilated")
    padded = any(settings.get("pads", ())) or any(settings.get("output_padding", ())) or "output_shape" in settings
    require(not padded, "its output is padded or cropped")
    # DepthToSpace in DCR mode reads channel (row * block + column) * filters + filter.
    pointwise = np.ascontiguousarray(weight.transpose(2, 3, 1, 0).reshape(-1, channels, 1, 1))
    bias = [np.tile(draft.constant(2, "bias"), block * block)] if draft.input(2) else []
    stacked = draft.Conv(draft.input(0), pointwise, *bias, kernel_shape=[1, 1])
    if block > 1:
        draft.DepthToSpace(stacked, blocksize=block)
    return "ConvTranspose written as a 1×1 Conv and DepthToSpace"


TRANSFORMS = [
    node_rewrite(
        "conv-transpose-to-conv", "Write ConvTranspose as a 1×1 Conv and DepthToSpace.", "ConvTranspose", _rewrite
    )
]
