"""Weights that make a model slow: those that are listed as inputs, and those that are denormal."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto

from onnxlens.api import Array, Editor, dtype_name, parts_of

SLOW_WHEN_DENORMAL = ("float32", "float64")
"""A CPU computes float16 in float32, in which its denormals are normal."""

OVERRIDABLE_IR_VERSION = 4
"""Before it, every initializer had to be listed as an input, and runtimes take them for constants."""

_LARGEST_SETTING = 16  # such as a threshold, a size or the means of three channels
# A lone tiny number is an epsilon, and a few among many cost nothing.
_FEWEST_DENORMALS = 64
_LEAST_DENORMAL_SHARE = 0.01


def listed_weights(proto: ModelProto, read: Callable[[TensorProto], Array]) -> list[str]:
    """The initializers that a caller may override, less those that look like the defaults of optional inputs."""
    if proto.ir_version < OVERRIDABLE_IR_VERSION:
        return []
    inputs = {value.name for value in proto.graph.input}
    listed = [tensor for tensor in proto.graph.initializer if tensor.name in inputs]
    large = [tensor for tensor in listed if len(tensor.dims) > 1 or math.prod(tensor.dims) > _LARGEST_SETTING]
    if len(listed) == len(proto.graph.initializer):  # as an exporter's flag leaves them
        return [tensor.name for tensor in listed] if any(_varies(read(tensor)) for tensor in large) else []
    return [tensor.name for tensor in large if _varies(read(tensor))]


def _varies(array: Array) -> bool:
    """A first state or a mask, by default, is the same throughout."""
    return bool(array.size and (array != array.flat[0]).any())


def denormals_in(array: Array) -> Array:
    """Which elements are denormal. Their bits tell, as arithmetic on them is what is slow."""
    unsigned = np.dtype(f"u{array.itemsize}")
    magnitudes = array.view(unsigned) & unsigned.type(np.iinfo(unsigned).max >> 1)
    return np.asarray((magnitudes != 0) & (magnitudes < unsigned.type(1 << np.finfo(array.dtype).nmant)))


def are_many_denormals(count: int, size: int) -> bool:
    """Whether so many in a tensor of this size are worth removing."""
    return count >= max(_FEWEST_DENORMALS, _LEAST_DENORMAL_SHARE * size)


def flush_denormals(editor: Editor) -> None:
    """Set them to zero, in each stored tensor that has many."""
    tensors = [part for part in parts_of(editor.proto) if isinstance(part, TensorProto)]
    for tensor in tensors:
        if dtype_name(tensor.data_type) in SLOW_WHEN_DENORMAL:
            array = editor.array(tensor)
            denormal = denormals_in(array)
            if are_many_denormals(int(denormal.sum()), array.size):
                editor.store(tensor, np.where(denormal, array.dtype.type(0), array))
                editor.changed("weight cleared of denormals")
