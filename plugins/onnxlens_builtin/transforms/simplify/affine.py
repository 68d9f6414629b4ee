"""A constant scale and shift, and working them into a layer's weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import SparseTensorProto

from onnxlens.api import Array, Draft, require
from onnxlens_builtin.transforms.rewriting import set_attributes
from onnxlens_builtin.transforms.simplify.sweeping import SMALL_BYTES, element_count, has_one_reader, made_by

_MAX_CHANNELS = 1 << 16  # a larger operand is no scale for each channel, and is not read
_MAX_SHIFT_BEFORE = 16  # a larger one centres its input, and after the product it would cancel too many digits
_ONE = np.ones(())
_ZERO = np.zeros(())


class Affine(NamedTuple):
    """x * scale + shift, in float64. Both broadcast to x."""

    scale: Array = _ONE
    shift: Array = _ZERO

    @property
    def rank(self) -> int:
        """The least that its result has."""
        return max(self.scale.ndim, self.shift.ndim)

    @property
    def is_one_factor(self) -> bool:
        """Whether it does the same to every element, wherever that lies."""
        return self.scale.size == 1 and self.shift is _ZERO

    @property
    def scalar(self) -> Affine:
        """One factor, without axes."""
        return Affine(self.scale.reshape(()))

    def along(self, axis: int, rank: int, channels: int) -> tuple[Array, Array]:
        """The scale and the shift as vectors. Raises `Unsuitable` if they vary along another axis."""
        require(self.rank <= rank, "it adds axes")
        require(-rank <= axis < rank, "it has no channels")
        vectors = []
        for array in self:
            shape = (1,) * (rank - array.ndim) + array.shape
            require(array.size == shape[axis] and array.size in (1, channels), "it varies along another axis")
            vectors.append(np.broadcast_to(array.ravel(), channels))
        return vectors[0], vectors[1]


def affine_of(draft: Draft) -> tuple[str, Affine]:
    """The value that a node works on, and what it does to it."""
    op_type = draft.node.op_type
    if op_type == "BatchNormalization":
        scale, shift, mean, variance = _statistics(draft)
        factor = scale / np.sqrt(variance + draft.setting("epsilon"))
        shape = (-1,) + (1,) * (len(draft.shape()) - 2)
        return draft.input(0), Affine(factor.reshape(shape), (shift - mean * factor).reshape(shape))
    constant_first = draft.graph.stored(draft.input(1)) is None
    x, name = draft.node.input[::-1] if constant_first else draft.node.input
    require(element_count(draft.graph, name) <= _MAX_CHANNELS, "its operand is too large")
    operand = _floats(draft, name).astype(np.float64)
    if op_type == "Sub":
        return x, Affine(-_ONE, operand) if constant_first else Affine(shift=-operand)
    if op_type == "Div":
        require(not constant_first and operand.all(), "it divides by its input, or by 0")
        return x, Affine(np.asarray(1 / operand))
    return x, Affine(operand) if op_type == "Mul" else Affine(shift=operand)


def _statistics(norm: Draft) -> list[Array]:
    is_training = norm.attributes.get("training_mode") or any(norm.node.output[1:])
    require(not is_training and norm.attributes.get("spatial", 1), "it does not use its stored statistics")
    return [_floats(norm, name).astype(np.float64) for name in norm.node.input[1:]]


def _floats(draft: Draft, name: str) -> Array:
    array = draft.constant(name)
    require(array.dtype.kind == "f" and array.size, "its operand holds no floats")
    return array


def _bias(layer: Draft, index: int = 2) -> Array:
    return _floats(layer, layer.input(index)) if layer.input(index) else _ZERO


def apply_after(layer: Draft, affine: Affine) -> None:
    """Have a layer give its result scaled and shifted. An Add stands for the bias of the MatMul before it."""
    op_type = layer.node.op_type
    if op_type == "Add":
        _after_biased_product(layer, affine)
        return
    require(layer.graph.tensor(layer.input(1)).weight, "its weight is not stored")
    shape: tuple[int, ...] = layer.shape(1)
    if op_type == "BatchNormalization":
        scale, shift = affine.along(1, len(layer.shape()), shape[0])
        factor, offset, _, _ = _statistics(layer)
        _update(layer, {1: factor * scale, 2: offset * scale + shift})
    elif op_type == "MatMul":
        require(affine.shift is _ZERO, "a MatMul has no bias")
        _update(layer, _scaled(layer, _columns(layer, affine)[0]))
    elif op_type == "Gemm":
        is_turned = layer.setting("transB")
        scale, shift = affine.along(1, 2, shape[0 if is_turned else 1])
        bias = layer.setting("beta") * _bias(layer) * scale + shift
        _update(layer, _scaled(layer, scale[:, None] if is_turned else scale) | _biased(layer, bias))
        set_attributes(layer.node, beta=None)
    else:
        _after_convolution(layer, affine, shape)


def _after_convolution(layer: Draft, affine: Affine, shape: tuple[int, ...]) -> None:
    groups = layer.setting("group")
    is_transposed = layer.node.op_type == "ConvTranspose"
    scale, shift = affine.along(1, len(shape), shape[1] * groups if is_transposed else shape[0])
    factors = _by_second_axis(scale, shape, groups) if is_transposed else scale.reshape(-1, *[1] * (len(shape) - 1))
    _update(layer, _scaled(layer, factors) | _biased(layer, _bias(layer) * scale + shift))


def _by_second_axis(vector: Array, shape: tuple[int, ...], groups: int) -> Array:
    """Channels that lie along axis 1 of a weight, where axis 0 runs through the groups."""
    rows = np.repeat(vector.reshape(groups, -1), shape[0] // groups, axis=0)
    return rows.reshape(*shape[:2], *[1] * (len(shape) - 2))


def _columns(product: Draft, affine: Affine) -> tuple[Array, Array]:
    shape = product.shape(1)
    require(len(shape) == 2 and product.graph.stored(product.input(1)), "its weight is no stored matrix")
    return affine.along(-1, len(product.shape(product.node.output[0])), shape[1])


def _after_biased_product(add: Draft, affine: Affine) -> None:
    index = 1 if add.graph.stored(add.input(1)) else 0
    product = made_by(add.graph, add.input(1 - index), "MatMul", only_for_one=True)
    scale, shift = _columns(product, affine)
    bias = _bias(add, index)
    require(bias.shape[-1:] == scale.shape, "its addend is no bias")
    weights = _scaled(product, scale)
    changed = bias * scale + shift
    biases = {} if np.array_equal(changed, bias) else _checked(add, {index: changed})
    _update(product, weights)
    _update(add, biases)


def apply_before(layer: Draft, affine: Affine) -> None:
    """Have a layer take the value that was scaled and shifted for it."""
    require(layer.graph.stored(layer.input(1)), "its weight is not stored")
    require(np.abs(affine.shift).max() <= _MAX_SHIFT_BEFORE, "it centres its input")
    shape: tuple[int, ...] = layer.shape(1)
    if layer.node.op_type == "Conv":
        groups = layer.setting("group")
        scale, shift = (_by_second_axis(each, shape, groups) for each in affine.along(1, len(shape), shape[1] * groups))
        is_padded = any(layer.attributes.get("pads", ())) or layer.setting("auto_pad").startswith("SAME")
        require(not (is_padded and shift.any()), "its padding would be shifted too")
        changes = _scaled(layer, scale)
        if shift.any():
            changes[2] = _bias(layer) + (_floats(layer, layer.input(1)) * shift).reshape(shape[0], -1).sum(1)
        _update(layer, changes)
        return
    require(len(shape) == 2 and not layer.attributes.get("transA"), "it is no product of rows and a matrix")
    is_turned = layer.attributes.get("transB")
    scale, shift = affine.along(-1, len(layer.shape()), shape[1 if is_turned else 0])
    require(layer.node.op_type == "Gemm" or not shift.any(), "a MatMul has no bias")
    changes = _scaled(layer, scale if is_turned else scale[:, None])
    if shift.any():
        weight = _floats(layer, layer.input(1))
        shifted = shift @ (weight.T if is_turned else weight)
        changes[2] = layer.setting("beta") * _bias(layer) + layer.setting("alpha") * shifted
    _update(layer, changes)
    if shift.any():
        set_attributes(layer.node, beta=None)


def _scaled(layer: Draft, factors: Array) -> dict[int, Array]:
    """The new weight, which is not read if it stays as it is."""
    if (factors == 1).all():
        return {}
    _require_own(layer, 1)
    weight = _floats(layer, layer.input(1))
    wide = np.promote_types(weight.dtype, np.float32)
    with np.errstate(all="ignore"):
        return {1: weight * factors.astype(wide)}


def _biased(layer: Draft, bias: Array) -> dict[int, Array]:
    return {2: bias} if layer.input(2) or bias.any() else {}


def _require_own(layer: Draft, index: int) -> None:
    name = layer.input(index)
    is_small = 4 * element_count(layer.graph, name) <= SMALL_BYTES
    is_own = layer.graph.stored(name) and has_one_reader(layer.graph, name) and layer.node.input[:].count(name) == 1
    require(is_small or is_own, "it shares a weight, which would be stored twice")
    require(not isinstance(layer.graph.stored(name), SparseTensorProto), "its sparse weight would become dense")


def _checked(layer: Draft, changes: Mapping[int, Array]) -> dict[int, Array]:
    """In the layer's type."""
    typed = {}
    for index, array in changes.items():
        if index != 1 and layer.input(index) and np.array_equal(array, _bias(layer, index)):
            continue
        if layer.input(index):
            _require_own(layer, index)
        with np.errstate(all="ignore"):
            typed[index] = array.astype(layer.floats(0).dtype, copy=False)
        require(np.isfinite(typed[index]).all(), "its weights would not be finite")
        underflows = typed[index].dtype == np.float16 and _underflows(array)
        require(not underflows, "its weights would be too small for float16")
    return typed


def _underflows(array: Array) -> bool:
    """Whether the largest of some row would lose digits, as a float16 does below its least normal value."""
    peaks = np.abs(array).reshape(len(array), -1).max(1)
    return bool(((peaks > 0) & (peaks < np.finfo(np.float16).tiny)).any()) and array.ndim > 1


def _update(layer: Draft, changes: Mapping[int, Array]) -> None:
    """Weights that the layer has to itself keep their names."""
    graph = layer.graph
    inputs = layer.node.input[:]
    old_names = {}
    for index, array in _checked(layer, changes).items():
        inputs += [""] * (index + 1 - len(inputs))
        old = inputs[index]
        inputs[index] = graph.add_constant(old or f"{layer.input(1)}_bias", array)
        old_names[inputs[index]] = old
    graph.set_inputs(layer.node, inputs)
    for new, old in old_names.items():
        if old and graph.stored(old) is None and graph.outer is None:
            graph.rename(new, old)
