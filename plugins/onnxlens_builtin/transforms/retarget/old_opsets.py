"""Ops that came or changed from opset 12 to 19, written in what opset 11 has. `old_forms` then restates them."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from onnxlens.api import Dim, require
from onnxlens_builtin.einsum import labels_of
from onnxlens_builtin.op_tables import REDUCTIONS
from onnxlens_builtin.transforms.retarget.bugs import reduction_over_nothing
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule, Value, below
from onnxlens_builtin.transforms.retarget.new_ops import TO_THE_END, normalised_axes, root_mean_square, stash_type
from onnxlens_builtin.transforms.rewriting import indices

Labelled: TypeAlias = tuple[str, list[str]]


def _layer_normalization(draft: Lowering) -> str:
    """As exporters wrote it before opset 17, which is the form that other tools fuse."""
    stash = stash_type(draft)
    x = draft.cast(draft.input(0), draft.dtype(), stash)
    mean = draft.ReduceMean(x, axes=normalised_axes(draft))
    centred = draft.Sub(x, mean)
    root = root_mean_square(draft, centred)
    inverse = draft.Reciprocal(root)
    scaled = draft.Mul(draft.cast(draft.Div(centred, root), stash, draft.dtype()), draft.input(1))
    if draft.input(2):
        draft.Add(scaled, draft.input(2))
    draft.finish(mean, inverse)
    return "LayerNormalization written out"


def _reshape(draft: Lowering) -> str | None:
    """Without allowzero, a 0 copies the input's size. Where that is another size, it becomes -1."""
    if not (draft.crosses(14) and draft.attributes.get("allowzero")):
        return None
    x, target = draft.node.input
    if _has_zeros_of_its_own(draft):
        target = draft.Where(draft.Equal(target, indices(0)), indices(-1), target)
    draft.Reshape(x, target)
    return "allowzero of Reshape dropped"


def _has_zeros_of_its_own(draft: Lowering) -> bool:
    known = draft.graph.tensor(draft.input(1)).value
    if known is None:
        return True
    sizes = [None if size is None else draft.graph.resolved(size) for size in known.flat]
    if -1 in sizes:  # beside which a 0 is an error
        return False
    own = list(map(draft.graph.resolved, draft.graph.tensor(draft.input(0)).shape or ()))
    return any(not (type(size) is int and size) and own[at : at + 1] != [size] for at, size in enumerate(sizes))


def _shape(draft: Lowering) -> str | None:
    if not (draft.crosses(15) and draft.attributes):
        return None
    start, end = draft.attributes.get("start", 0), draft.attributes.get("end", TO_THE_END)
    draft.Slice(draft.Shape(draft.input(0)), indices(start), indices(end))
    return "part of a Shape written as a Slice"


def _split(draft: Lowering) -> str | None:
    """Before opset 18, parts of no given size must be equal. Before 13, their sizes must be constant."""
    count, axis = len(draft.node.output), draft.setting("axis")
    if draft.input(1):
        if not draft.crosses(13) or draft.graph.constant(draft.input(1)) is not None:
            return None
        ends = draft.CumSum(draft.input(1), np.array(0, np.int64))
        return _as_slices(draft, draft.Sub(ends, draft.input(1)), ends)
    if not draft.crosses(18) or "num_outputs" not in draft.attributes:
        return None
    size: Dim | None = draft.open_size(0, axis)
    if size is not None and draft.graph.resolved(size % count) == 0:
        draft.restate(draft.input(0), axis=axis)
        return "num_outputs of Split dropped"
    rounded_up = draft.Div(draft.Add(draft.size(draft.input(0), axis), indices(count - 1)), indices(count))
    return _as_slices(draft, *(draft.Mul(rounded_up, np.arange(count, dtype=np.int64) + each) for each in (0, 1)))


def _as_slices(draft: Lowering, starts: str, ends: str) -> str:
    def part(number: int) -> str:
        start, end = (draft.Gather(bounds, indices(number)) for bounds in (starts, ends))
        return draft.Slice(draft.input(0), start, end, indices(draft.setting("axis")))

    later = [part(number) for number in range(1, len(draft.node.output))]
    part(0)
    draft.finish(*later)
    return "Split written as Slices"


def _softmax(draft: Lowering) -> str | None:
    """Before opset 13, it worked on all axes from `axis` on at once."""
    axis = draft.setting("axis")
    if axis == -1 or axis == len(draft.shape()) - 1:
        draft.restate(draft.input(0), axis=axis)
        return None
    swapped = list(range(len(draft.shape())))
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    moved = draft.add(draft.node.op_type, draft.Transpose(draft.input(0), perm=swapped), axis=-1)
    draft.Transpose(moved, perm=swapped)
    return f"axis of {draft.node.op_type} moved to the end"


def _trilu(draft: Lowering) -> str:
    """An element stays if its column less its row is at least k, or for the lower triangle at most k."""
    x = draft.input(0)
    rows, columns = (draft.count_to(draft.size(x, axis)) for axis in (-2, -1))
    offsets = draft.Sub(columns, draft.unsqueezed(rows, 1))
    k: Value = draft.input(1) or np.array(0, np.int64)
    is_outside = draft.add("Less" if draft.setting("upper") else "Greater", offsets, k)
    if draft.dtype() == "bool":
        draft.And(draft.Not(is_outside), x)
    else:
        draft.Where(is_outside, draft.number(0), x)
    return "Trilu written as a mask"


def _on_all_axes(draft: Lowering, values: str, axes: list[int], others: Value) -> str:
    """One number for each axis, from those for some."""
    return draft.ScatterElements(others, indices(*axes), values)


def _pad(draft: Lowering) -> str | None:
    require(draft.setting("mode") != "wrap" or not draft.crosses(19), "the mode 'wrap' is new")
    if not (draft.crosses(18) and draft.input(3)):
        return None
    rank = len(draft.shape())
    axes = [axis % rank for axis in draft.setting("axes")]
    pads = _on_all_axes(draft, draft.input(1), [*axes, *(rank + axis for axis in axes)], np.zeros(2 * rank, np.int64))
    draft.Pad(draft.input(0), pads, *filter(None, [draft.input(2)]), **draft.attributes)
    return "Pad given pads for all axes"


def _resize(draft: Lowering) -> str | None:
    mode = draft.setting("coordinate_transformation_mode")
    require(mode != "half_pixel_symmetric" or not draft.crosses(19), f"the mode '{mode}' is new")
    settings = dict(draft.attributes)
    if not (draft.crosses(18) and "axes" in settings):
        return None
    require(mode != "tf_crop_and_resize", "it crops along some axes")
    x, rank = draft.input(0), len(draft.shape())
    axes = [axis % rank for axis in settings.pop("axes")]
    if draft.input(3):
        draft.Resize(x, "", "", _on_all_axes(draft, draft.input(3), axes, draft.Shape(x)), **settings)
    else:
        draft.Resize(x, "", _on_all_axes(draft, draft.input(2), axes, np.ones(rank, np.float32)), **settings)
    return "Resize given sizes for all axes"


def _reduction(draft: Lowering) -> str | None:
    takes_axes_from = 13 if draft.node.op_type == "ReduceSum" else 18
    is_idle = draft.crosses(takes_axes_from) and draft.setting("noop_with_empty_axes") and not draft.setting("axes")
    return reduction_over_nothing(draft) if is_idle else None


def _dropout(draft: Lowering) -> str:
    require(not draft.setting("training_mode"), "it is on")
    ones = draft.Expand(np.array(True), draft.Shape(draft.input(0)))
    draft.Identity(draft.input(0))
    draft.finish(ones)
    return "Dropout that is off dropped"


def _pow(draft: Lowering) -> str | None:
    """Before opset 12, both operands are floats of one type. float64 holds the powers of small integers."""
    base, exponent = draft.dtype(0), draft.dtype(1)
    if not draft.crosses(12) or (base == exponent and "float" in base):
        return None
    common = base if "float" in base else "float64"
    power = draft.Pow(draft.cast(draft.input(0), base, common), draft.cast(draft.input(1), exponent, common))
    draft.cast(power, common, base)
    return "operands of Pow given one type"


def _einsum(draft: Lowering) -> str:
    """Two operands at a time. What no later one has, and the result lacks, is summed."""
    ranks = [len(draft.shape(index)) for index in range(len(draft.node.input))]
    operands, result = labels_of(draft.setting("equation"), ranks)
    require(all(len(set(each)) == len(each) for each in operands), "it takes a diagonal")
    x, labels = draft.input(0), operands[0]
    for index in range(1, len(operands)):
        needed = {*result, *(label for later in operands[index + 1 :] for label in later)}
        x, labels = _contracted(draft, (x, labels), (draft.input(index), operands[index]), needed)
    if summed := [axis for axis, label in enumerate(labels) if label not in result]:
        x = draft.ReduceSum(x, axes=summed, keepdims=0)
    draft.become(_laid_out(draft, x, [label for label in labels if label in result], result))
    return "Einsum written as products"


def _contracted(draft: Lowering, a: Labelled, b: Labelled, needed: set[str]) -> Labelled:
    """One MatMul. An operand that lacks its rows, its columns or what is summed gets an axis of 1 for them."""
    ours, theirs = a[1], b[1]
    rows = next((label for label in reversed(ours) if label not in theirs), "rows")
    columns = next((label for label in reversed(theirs) if label not in ours), "columns")
    inner = next((label for label in reversed(ours) if label in theirs and label not in needed), "inner")
    batch = [label for label in dict.fromkeys([*ours, *theirs]) if label not in (rows, columns, inner)]
    product = draft.MatMul(_laid_out(draft, *a, [*batch, rows, inner]), _laid_out(draft, *b, [*batch, inner, columns]))
    labels = [*batch, rows, columns]
    if blank := [axis for axis, label in enumerate(labels) if label not in (*ours, *theirs)]:
        product = draft.Squeeze(product, axes=blank)
    return product, [label for label in labels if label in (*ours, *theirs)]


def _laid_out(draft: Lowering, x: str, labels: list[str], wanted: list[str]) -> str:
    order = [labels.index(label) for label in wanted if label in labels]
    x = x if order == sorted(order) else draft.Transpose(x, perm=order)
    lacking = [axis for axis, label in enumerate(wanted) if label not in labels]
    return draft.unsqueezed(x, *lacking) if lacking else x


def _roi_align(draft: Lowering) -> str:
    mode = "coordinate_transformation_mode"
    require(draft.setting(mode) == "output_half_pixel", "it shifts its boxes by half a pixel")
    settings = {name: each for name, each in draft.attributes.items() if name != mode}
    draft.restate(*draft.node.input, **settings)
    return "RoiAlign given its older form"


RULES: dict[str, Rule] = {
    "Dropout": below(12, _dropout),
    "Einsum": below(12, _einsum),
    "LayerNormalization": below(17, _layer_normalization),
    "Pad": _pad,
    "Pow": _pow,
    "Reshape": _reshape,
    "Resize": _resize,
    "RoiAlign": below(16, _roi_align),
    "Shape": _shape,
    "Split": _split,
    "Trilu": below(14, _trilu),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), below(13, _softmax)),
    **dict.fromkeys(REDUCTIONS.split(), _reduction),
}
