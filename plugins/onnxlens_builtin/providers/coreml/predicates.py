"""CoreML's conditions that its tables cannot state. Each returns why a node fails, or None."""

from __future__ import annotations

from onnxlens.api import OfferedNode, dtype_name
from onnxlens_builtin.providers.common import clip_range, shape_of, unless, values_of
from onnxlens_builtin.providers.coreml.options import CoreMLOptions as Options

_MAX_DIM = 16384
_ALWAYS_TOOK_INT64 = {"Cast", "Gather", "Shape", "Slice"}
_ACTIVATION_PARAMETERS = {"Relu": 0, "Sigmoid": 0, "Tanh": 0, "LeakyRelu": 1, "Clip": 2, "HardSigmoid": 2}


def static_if_required(node: OfferedNode, options: Options) -> str | None:
    required = options.require_static_input_shapes or options.ort_version < (1, 16)
    return unless(not required or all(o.static for o in node.inputs if o), "every input must have a fixed shape")


def limits_before_1_23(node: OfferedNode, options: Options) -> str | None:
    if options.ort_version >= (1, 23):
        return None
    if any((size or 0) > _MAX_DIM for operand in node.inputs for size in shape_of(operand)):
        return f"before ONNX Runtime 1.23, no input may have an axis longer than {_MAX_DIM}"
    if any(operand.external for operand in node.inputs if operand):
        return "before ONNX Runtime 1.23, weights must not be in external data"
    takes_type = node.data.dtype != "int64" or node.op_type in _ALWAYS_TOOK_INT64
    return unless(takes_type, "before ONNX Runtime 1.23, the input must not be int64")


def float16_from_core_ml_6(node: OfferedNode, options: Options) -> str | None:
    return unless(node.data.dtype != "float16" or options.coreml_version >= 6, "float16 needs coreml_version 6")


def same_types(node: OfferedNode, options: Options) -> str | None:
    return unless(len({operand.dtype for operand in node.inputs if operand}) == 1, "the inputs must be of one type")


def result_rank(node: OfferedNode, options: Options) -> str | None:
    axes = node.attr("axes") or values_of(node.input(1))
    return unless(len(shape_of(node.data)) + len(axes) <= 5, "the result must have rank 5 or less")


def _casts_to_int32(node: OfferedNode) -> bool:
    return node.op_type == "Cast" and dtype_name(node.attr("to")) == "int32"


def argmax_consumers(node: OfferedNode, options: Options) -> str | None:
    consumers = node.result.consumers
    shared = len(consumers) > 1 and any(map(_casts_to_int32, consumers))
    return unless(not shared, "a Cast to int32 must be its only consumer")


def cast_after_argmax(node: OfferedNode, options: Options) -> str | None:
    after = any(producer.op_type == "ArgMax" for producer in node.grouped_producers)
    return unless(after and _casts_to_int32(node), "only a Cast of an ArgMax's result to int32 is supported")


def cast_types(node: OfferedNode, options: Options) -> str | None:
    target = dtype_name(node.attr("to"))
    if target not in ("float32", "float16", "int32", "int64", "bool"):
        return f"a Cast to {target} is not supported"
    if options.ort_version >= (1, 28):
        return None
    supported = "bool" not in (target, node.data.dtype) and node.data.producer
    return unless(supported, "before ONNX Runtime 1.28, it must follow another node and not involve bool")


def local_statistics(node: OfferedNode, options: Options) -> str | None:
    local = all(operand and operand.stored and operand.depth == node.depth for operand in node.inputs[1:5])
    return unless(local, "the scale, bias, mean and variance must be initializers of the same graph")


def clip_bounds(node: OfferedNode, options: Options) -> str | None:
    if any(node.inputs[1:]) and node.data.dtype not in ("float32", "float16"):
        return f"with bounds, the input must be float32 or float16, not {node.data.dtype}"
    low, high = clip_range(node)
    return unless(low != high, "min and max must differ")


def conv_output(node: OfferedNode, options: Options) -> str | None:
    if node.result.shape is None:
        return "the output has a shape that ONNX Runtime cannot infer"
    fits = all((size or 0) <= _MAX_DIM for size in node.result.shape)
    return unless(fits, f"the output must have no axis longer than {_MAX_DIM}")


def kernel_matches_weight(node: OfferedNode, options: Options) -> str | None:
    kernel = node.attr("kernel_shape")
    return unless(not kernel or tuple(kernel) == shape_of(node.input(1))[2:], "kernel_shape must match input W")


def same_lower_from_core_ml_6(node: OfferedNode, options: Options) -> str | None:
    supported = node.attr("auto_pad") != "SAME_LOWER" or options.coreml_version >= 6
    return unless(supported, "auto_pad SAME_LOWER needs coreml_version 6")


def conv_transpose_padding(node: OfferedNode, options: Options) -> str | None:
    if node.attr("output_shape") or any(node.attr("output_padding", ())):
        return "output_shape and output_padding are not supported"
    return unless(node.attr("auto_pad") != "NOTSET" or len(set(node.attr("pads", ()))) <= 1, "all pads must be equal")


def fused_activation(node: OfferedNode, options: Options) -> str | None:
    activation = node.attr("activation")
    parameters = len(node.attr("activation_params", ()))
    supported = _ACTIVATION_PARAMETERS.get(activation) == parameters
    return unless(supported, f"the activation {activation} with {parameters} parameters is not supported")


def depth_to_space_mode(node: OfferedNode, options: Options) -> str | None:
    if node.attr("mode") == "CRD":
        return unless(node.data.static, "in CRD mode, the input must have a fixed shape")
    return unless(node.data.dtype != "float16" or options.coreml_version >= 7, "float16 needs coreml_version 7")


def gather_ranks(node: OfferedNode, options: Options) -> str | None:
    data = len(shape_of(node.data))
    indices = len(shape_of(node.input(1)))
    if indices:
        return unless(data + indices - 1 <= 5, "the result must have rank 5 or less")
    if options.ort_version < (1, 27):
        return "before ONNX Runtime 1.27, the index must not be a scalar"
    return unless(node.data.static and data <= 4, "with a scalar index, the data needs a fixed shape of rank 4 or less")


def gather_nd_depth(node: OfferedNode, options: Options) -> str | None:
    data = shape_of(node.data)
    depth = shape_of(node.input(1))[-1]
    return unless(depth <= len(data) and None not in data[:depth], "the axes that are indexed must be fixed")


def gemm_bias(node: OfferedNode, options: Options) -> str | None:
    width = shape_of(node.input(1))[0 if node.attr("transB") else 1]
    return unless(shape_of(node.input(2)) in ((), (1,), (width,), (1, width)), "input C must be one value or one row")


def no_lone_vector(node: OfferedNode, options: Options) -> str | None:
    vectors = [len(shape_of(operand)) == 1 for operand in node.inputs]
    return unless(all(vectors) or not any(vectors), "both operands or neither must have rank 1")


def prelu_slope(node: OfferedNode, options: Options) -> str | None:
    channels = shape_of(node.data)[-3]
    slope = shape_of(node.input(1))
    if channels is None:
        return "the number of channels must be fixed"
    if set(slope) <= {1}:
        return unless(channels != 1, "a single slope needs more than one channel")
    return unless(slope == (channels, 1, 1), "the slope must be one value or have the shape [C, 1, 1]")


def reduce_is_no_noop(node: OfferedNode, options: Options) -> str | None:
    axes = node.input(1)
    seen = axes and values_of(axes) and not axes.in_raw_data  # the provider reads only the typed field
    return unless(seen or not node.attr("noop_with_empty_axes"), "noop_with_empty_axes must be 0")


def reshape_target(node: OfferedNode, options: Options) -> str | None:
    rank = len(values_of(node.input(1)))  # a 0 under allowzero needs empty data, which is refused already
    return unless(1 <= rank <= 5, f"the result must have rank 1 to 5, not {rank}")


def shape_without_end(node: OfferedNode, options: Options) -> str | None:
    return unless(node.attr("end") is None, "the attribute end is not supported")


def shape_range(node: OfferedNode, options: Options) -> str | None:
    axes = range(len(shape_of(node.data)))
    start = node.attr("start", 0)
    end = node.attr("end")
    inside = all(-len(axes) <= bound < len(axes) for bound in (start, end) if bound)
    return unless(inside and axes[start:end], "start and end must be axes of the input, and select some")


def slice_not_empty(node: OfferedNode, options: Options) -> str | None:
    return unless(0 not in shape_of(node.result), "the result must not be empty")


def softmax_static(node: OfferedNode, options: Options) -> str | None:
    if node.data.static:
        return None
    if options.ort_version < (1, 23):
        return "before ONNX Runtime 1.23, the input must have a fixed shape"
    return unless(node.version >= 13, "below opset 13, the input must have a fixed shape")


def split_sizes(node: OfferedNode, options: Options) -> str | None:
    length = shape_of(node.data)[node.attr("axis", 0)]
    given = node.input(1)
    count = len(node.outputs)
    if node.version < 13 and options.ort_version < (1, 27):
        return "before ONNX Runtime 1.27, it needs opset 13"
    if length is None:
        return "the axis that is split must be fixed"
    if given and not given.constant:
        return "input split must be constant"
    if sizes := values_of(given) or node.attr("split"):
        return unless(len(sizes) > 1 and all(sizes) and sum(sizes) == length, "it needs two or more parts, none empty")
    even = node.attr("num_outputs") == count <= length if node.version >= 18 else length % count == 0
    return unless(count > 1 and even, "it needs two or more parts that suit the axis")


def tile_repeats(node: OfferedNode, options: Options) -> str | None:
    repeats = node.input(1)
    if not (repeats and repeats.constant):
        return None
    usable = len(values_of(repeats)) == len(shape_of(node.data)) and all(n >= 1 for n in values_of(repeats))
    return unless(usable, "every axis must be repeated at least once")
