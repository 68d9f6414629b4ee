"""Reflect and edge Pad as Slices and a Concat."""

from onnxlens.api import Draft, require
from onnxlens_builtin.transforms.rewriting import indices, node_rewrite

_MAX_COPIES = 64
_END = 2**63 - 1


def _rewrite(draft: Draft) -> str | None:
    mode = draft.attributes.get("mode", "constant")
    if mode not in ("reflect", "edge"):
        return None
    require(draft.graph.editor.opset >= 10, "Slice has no steps below opset 10")
    pads = draft.attributes.get("pads") or draft.constant(1, "padding").tolist()
    shape = draft.shape()
    axes = draft.constant(3, "list of axes").tolist() if draft.input(3) else range(len(shape))
    require(min(pads, default=0) >= 0, "it also crops")
    require(any(pads), "it pads nothing")
    x = draft.input(0)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if not (widest := max(before, after)):
            continue
        if mode == "reflect":
            require(type(shape[axis]) is not int or widest < shape[axis], "it reflects more than once")
        else:
            require(widest <= _MAX_COPIES, f"it repeats an edge more than {_MAX_COPIES} times")
        x = _padded(draft, x, axis % len(shape), before, after, mode == "reflect")
    return f"{mode} Pad written as Slice and Concat"


def _padded(draft: Draft, x: str, axis: int, before: int, after: int, reflect: bool) -> str:
    def part(start: int, end: int, step: int) -> list[str]:
        return [draft.Slice(x, *map(indices, (start, end, axis, step)))]

    left, right = [], []
    if before:
        left = part(before, 0, -1) if reflect else part(0, 1, 1) * before
    if after:
        right = part(-2, -2 - after, -1) if reflect else part(-1, _END, 1) * after
    return draft.Concat(*left, x, *right, axis=axis)


TRANSFORMS = [node_rewrite("pad-to-concat", "Write reflect and edge Pad as Slice and Concat.", "Pad", _rewrite)]
