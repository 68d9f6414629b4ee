"""CoreML's conditions on Pad, Resize and GridSample."""

from __future__ import annotations

from typing import Any

from onnxlens.api import OfferedNode
from onnxlens_builtin.providers.common import divides_evenly, pads_not_negative, shape_of, unless, values_of
from onnxlens_builtin.providers.coreml.options import CoreMLOptions as Options


def pad_operands(node: OfferedNode, options: Options) -> str | None:
    read = (1, 2, 3) if node.attr("mode") == "constant" else (1, 3)
    if not all(o.stored and o.depth == node.depth for o in map(node.input, read) if o):
        return "the pads, value and axes must be initializers of the same graph"
    return pads_not_negative(node, options)


def _padding(node: OfferedNode) -> dict[int, int]:
    """The larger pad on each axis that is listed, which is counted from the end: -1 is the last."""
    rank = len(shape_of(node.data))
    pads = values_of(node.input(1))
    axes = values_of(node.input(3)) or range(rank)
    return {axis % rank - rank: max(pads[index], pads[index + len(axes)]) for index, axis in enumerate(axes)}


def _only_last_two_padded(node: OfferedNode) -> str | None:
    last_two = all(axis >= -2 for axis, pad in _padding(node).items() if pad)
    return unless(last_two, "only the last two axes may be padded")


def pad_value_and_last_axes(node: OfferedNode, options: Options) -> str | None:
    return unless(node.input(2), "input constant_value must be given") or _only_last_two_padded(node)


def reflect_pad_axes(node: OfferedNode, options: Options) -> str | None:
    if node.attr("mode") != "reflect":
        return None
    fits = all(pad < (shape_of(node.data)[axis] or 0) for axis, pad in _padding(node).items())
    too_short = unless(fits, "in reflect mode, every axis must be fixed and longer than its pads")
    return _only_last_two_padded(node) or too_short


def _by_axis(node: OfferedNode, index: int) -> dict[int, Any]:
    """Scales or sizes by axis, which is counted from the end."""
    rank = len(shape_of(node.data))
    listed = zip(node.attr("axes") or range(rank), values_of(node.input(index)), strict=False)
    return {axis % rank - rank: value for axis, value in listed}


def resize_target(node: OfferedNode, options: Options) -> str | None:
    if node.attr("mode") == "nearest" and node.attr("nearest_mode") != "floor":
        return f"nearest_mode must be floor, not {node.attr('nearest_mode')}"
    shape = shape_of(node.data)
    used = node.input(3) or node.input(2)
    if not (used and used.constant):
        return "the scales or sizes must be constant"
    if node.input(3):
        # The provider compares by position in the list, even when `axes` says otherwise.
        sizes = enumerate(_by_axis(node, 3).items())
        kept = all(size == shape[position] for position, (axis, size) in sizes if axis < -2)
        return unless(kept, "with sizes, all axes but the last two must be fixed and unchanged")
    return _scales_failure(shape, _by_axis(node, 2))


def _scales_failure(shape: tuple[Any, ...], scales: dict[int, float]) -> str | None:
    if None in shape[-2:]:
        return "with scales, the last two axes must be fixed"
    if any(scale != 1 for axis, scale in scales.items() if axis < -2):
        return "only the last two axes may be scaled"
    last = [(scales.get(axis, 1.0), shape[axis]) for axis in (-2, -1)]
    grows = all(scale >= 1 and scale == int(scale) for scale, _ in last)
    shrinks = all(scale < 1 and divides_evenly(scale, size) for scale, size in last)
    return unless(grows or shrinks, "both axes must grow, or both shrink, by whole factors")


def resize_by_multiples(node: OfferedNode, options: Options) -> str | None:
    if not node.input(3):
        return unless(min(values_of(node.input(2)), default=1) >= 1, "it can only enlarge")
    if not node.data.static:
        return "with sizes, the input must have a fixed shape"
    multiples = all(size % shape_of(node.data)[axis] == 0 for axis, size in _by_axis(node, 3).items())
    return unless(multiples, "the output's height and width must be multiples of the input's")


def resize_coordinates(node: OfferedNode, options: Options) -> str | None:
    mode, coordinates = node.attr("mode"), node.attr("coordinate_transformation_mode")
    shape = shape_of(node.data)
    given = _by_axis(node, 3 if node.input(3) else 2)
    if node.input(3):
        output = [given.get(axis, shape[axis] or 0) for axis in (-2, -1)]
    else:
        output = [int(given.get(axis, 1) * shape[axis]) for axis in (-2, -1)]
    linear = {
        "half_pixel": True,
        "align_corners": True,
        "pytorch_half_pixel": min(output) > 1,
        "asymmetric": node.input(3),
    }
    supported = coordinates == "asymmetric" if mode == "nearest" else linear.get(coordinates)
    return unless(supported, f"{mode} mode is not supported with {coordinates} coordinates here")


def grid_sample_padding(node: OfferedNode, options: Options) -> str | None:
    supported = node.attr("padding_mode") != "reflection" or node.attr("align_corners")
    return unless(supported, "reflection padding needs align_corners")
