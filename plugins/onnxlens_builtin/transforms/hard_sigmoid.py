"""HardSigmoid and HardSwish as arithmetic around a Clip to (0, 6), which is the Relu6 that NPUs have."""

import math

from onnxlens.api import Draft
from onnxlens_builtin.transforms.rewriting import node_rewrite


def _rewrite(draft: Draft) -> str:
    """max(0, min(1, ax + b)) = Clip(6ax + 6b, 0, 6) / 6."""
    x = draft.input(0)
    swish = draft.node.op_type == "HardSwish"
    alpha = draft.attributes.get("alpha", 1 / 6 if swish else 0.2)
    beta = draft.attributes.get("beta", 0.5)
    scaled = x if math.isclose(6 * alpha, 1, rel_tol=1e-7) else draft.Mul(x, draft.floats(6 * alpha))
    shifted = draft.Add(scaled, draft.floats(6 * beta))
    if draft.graph.editor.opset >= 11:
        clipped = draft.Clip(shifted, draft.floats(0), draft.floats(6))
    else:
        clipped = draft.Clip(shifted, min=0.0, max=6.0)
    gate = draft.Mul(clipped, draft.floats(1 / 6))
    if swish:
        draft.Mul(x, gate)
    return f"{draft.node.op_type} written as arithmetic and a Clip"


TRANSFORMS = [
    node_rewrite(
        "expand-hard-sigmoid",
        "Write HardSigmoid and HardSwish with a Clip to (0, 6).",
        "HardSigmoid HardSwish",
        _rewrite,
    )
]
