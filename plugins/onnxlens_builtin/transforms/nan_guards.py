"""PyTorch's guard after each Softmax of an attention, which matters only for a row that is masked in full."""

from onnxlens.api import Draft, Transform, require, rewrite


@rewrite(lambda op, p: op.Where(op.IsNaN(p), 0, p), "guard against NaN dropped")
def _drop(op: Draft, p: str) -> str:
    softmax = op.graph.producer(p)
    require(softmax and softmax.op_type == "Softmax", "it does not guard a Softmax")
    return p


TRANSFORMS = [
    Transform(
        name="drop-nan-guards",
        summary="Drop Where(IsNaN(p), 0, p) after a Softmax. Exact unless a row is fully masked.",
        apply=_drop,
        rewrites=("IsNaN", "Where"),
        approximate=True,
    )
]
