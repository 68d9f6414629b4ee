"""NNAPI's conditions that its table cannot state. Each returns why a node fails, or None."""

from __future__ import annotations

import math

from onnxlens.api import OfferedNode, Quantized, dtype_name
from onnxlens_builtin.providers.common import clip_range, divides_evenly, shape_of, unless, values_of
from onnxlens_builtin.providers.nnapi.options import NnapiOptions as Options
from onnxlens_builtin.providers.nnapi.quantization import per_tensor_uint8_failure


def _from_level(level: int, options: Options, what: str) -> str | None:
    return unless(options.api_level >= level, f"{what} needs api_level {level} or more")


def no_external_data_before_1_23(node: OfferedNode, options: Options) -> str | None:
    refused = options.ort_version < (1, 23) and any(operand.external for operand in node.inputs if operand)
    return unless(not refused, "before ONNX Runtime 1.23, weights must not be in external data")


def nchw_from_29(node: OfferedNode, options: Options) -> str | None:
    return _from_level(29, options, "with use_nchw, it") if options.use_nchw else None


def uint8_from_this_group(node: OfferedNode, options: Options) -> str | None:
    """Outside a QDQ unit, the provider knows a scale only if it has just computed the value itself."""
    if node.data.dtype != "uint8":
        return None
    known = {producer for producer in node.grouped_producers if producer.unit[0] is producer}
    operands = node.inputs if node.op_type == "Concat" else [node.data]
    from_group = all(operand and operand.producer in known for operand in operands)
    return unless(from_group, "a uint8 input must come from a quantized op in the same partition")


def quantized_input(node: OfferedNode, options: Options) -> str | None:
    return per_tensor_uint8_failure(Quantized.read_by(node), "the input")


def quantized_output(node: OfferedNode, options: Options) -> str | None:
    return per_tensor_uint8_failure(Quantized.written_by(node), "the output")


def cast_target(node: OfferedNode, options: Options) -> str | None:
    target = dtype_name(node.attr("to"))
    return unless(target in ("float32", "int32"), f"a Cast to {target} is not supported")


def clip_is_relu6_or_relu1(node: OfferedNode, options: Options) -> str | None:
    return unless(clip_range(node) in ((0, 6), (-1, 1)), "the bounds must be (0, 6) or (-1, 1)")


def conv_dilations(node: OfferedNode, options: Options) -> str | None:
    if set(node.attr("dilations", ())) <= {1}:
        return None
    plain_or_depthwise = node.attr("group", 1) == 1 or shape_of(node.input(1))[1] == 1
    return _from_level(29, options, "dilation") or unless(plain_or_depthwise, "a grouped Conv must not be dilated")


def flatten_not_empty(node: OfferedNode, options: Options) -> str | None:
    shape = shape_of(node.data)
    axis = node.attr("axis")
    return unless(math.prod(shape[:axis]) or math.prod(shape[axis:]), "the result must not be empty on both axes")


def gather_indices(node: OfferedNode, options: Options) -> str | None:
    indices = node.input(1)
    return unless(indices and (indices.constant or indices.dtype == "int32"), "indices must be int32 or constant")


def gemm_operands(node: OfferedNode, options: Options) -> str | None:
    weight = node.input(1)
    bias = shape_of(node.input(2))
    if not (weight and (weight.constant or node.attr("transB"))):
        return "input B must be constant, or transB set"
    if len(node.inputs) < 3:
        return None
    width = shape_of(weight)[0 if node.attr("transB") else 1]
    if not bias or bias[-1] != width or set(bias[:-1]) - {1}:
        return "input C must be one row as wide as the result"
    return _from_level(28, options, "a 2-D input C") if len(bias) > 1 else None


def matmul_operands(node: OfferedNode, options: Options) -> str | None:
    a, b = map(shape_of, node.inputs)
    weight = node.input(1)
    if len(a) == len(b) == 2:
        return unless(weight and weight.constant, "with 2-D operands, the second must be constant")
    if len(a) != len(b) or len(a) < 2:
        return f"the operands must have the same rank, 2 or more, not {len(a)} and {len(b)}"
    return unless(a[:-2] == b[:-2], "the operands must not broadcast") or _from_level(29, options, "a batch")


def reshape_zeros(node: OfferedNode, options: Options) -> str | None:
    zeros = [axis for axis, size in enumerate(values_of(node.input(1))) if size == 0]
    empty = zeros and (node.attr("allowzero") or any(shape_of(node.data)[axis : axis + 1] == (0,) for axis in zeros))
    return unless(not empty, "the result must not be empty")


def softmax_axis(node: OfferedNode, options: Options) -> str | None:
    rank = len(shape_of(node.data))
    if node.version < 13:
        return None
    if rank > 4:
        return f"the input must have rank 4 or less, not {rank}"
    simple = rank in (2, 4) and node.attr("axis") in (-1, rank - 1)
    return None if simple else _from_level(29, options, "this rank or axis")


def split_evenly(node: OfferedNode, options: Options) -> str | None:
    length = shape_of(node.data)[node.attr("axis")]
    count = len(node.outputs)
    if node.input(1):
        sizes = values_of(node.input(1))
        even = len(set(sizes)) == 1 and sum(sizes) == length
    else:
        even = length % count == 0 and (node.version < 18 or node.attr("num_outputs") == count <= length)
    return unless(even, "the parts must be of equal size")


def resize_mode(node: OfferedNode, options: Options) -> str | None:
    coordinates = node.attr("coordinate_transformation_mode")
    if node.attr("axes"):
        return "the attribute axes is not supported"
    if node.attr("mode") == "nearest":
        floor = (coordinates, node.attr("nearest_mode")) == ("asymmetric", "floor")
        return unless(floor, "nearest mode needs asymmetric coordinates and nearest_mode floor")
    if coordinates in ("half_pixel", "align_corners"):
        return _from_level(30, options, f"linear mode with {coordinates}")
    return unless(coordinates == "asymmetric", f"linear mode is not supported with {coordinates} coordinates")


def resize_target(node: OfferedNode, options: Options) -> str | None:
    shape = shape_of(node.data)
    by_scales = shape_of(node.input(2)) not in ((), (0,))
    used = node.input(2 if by_scales else 3)
    if not (used and used.constant and len(values_of(used)) == 4 and all(shape)):
        return "the scales or sizes must be constant"
    scales = values_of(used) if by_scales else [new / old for new, old in zip(values_of(used), shape, strict=True)]
    channels_first = scales[1] == 1  # the provider guesses the layout
    if scales[0] != 1 or not (channels_first or scales[3] == 1):
        return "the batch and the channels must not be resized"
    spatial = [(scales[axis], shape[axis]) for axis in ((2, 3) if channels_first else (1, 2))]
    shrinks = any(scale < 1 for scale, _ in spatial)
    if by_scales and shrinks and not all(scale < 1 and divides_evenly(scale, size) for scale, size in spatial):
        return "to shrink, both axes must shrink by whole factors"
    quantized = node.data.dtype == "uint8" or node.unit[1:]
    return None if quantized and not channels_first else _from_level(29, options, "float32 or NCHW")
