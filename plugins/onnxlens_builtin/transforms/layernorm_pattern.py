"""Recognising a LayerNormalization that is written out in simpler ops. Nothing here changes the model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from onnxlens.api import Array, GraphEditor, Shape, dtype_name, is_static, numpy_dtype
from onnxlens_builtin.transforms.rewriting import Unsuitable, attributes, optional_input, require, scalar

_FUSABLE_TYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class LayerNorm:
    last: NodeProto
    inputs: list[str | Array]
    axis: int
    epsilon: float


def find_layer_norm(graph: GraphEditor, root: NodeProto) -> LayerNorm | None:
    """The pattern around a Sqrt. None if there is nothing like one; `Unsuitable` for a look-alike."""
    return _Search(graph).around(root)


class _Search:
    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph
        self._nodes: dict[int, NodeProto] = {}

    def around(self, root: NodeProto) -> LayerNorm | None:
        shifted = self._made_by(root.input[0], "Add")
        found = shifted and next(
            ((v, e) for n, e in _both_orders(shifted) if (v := self._made_by(n, "ReduceMean"))), None
        )
        if not found:
            guarded = shifted and any(scalar(self._graph, name) for name in shifted.input)
            require(not (guarded and self._reader(root, "Div", "Reciprocal")), "its variance is not a ReduceMean")
            return None
        variance, epsilon = found[0], scalar(self._graph, found[1])
        if epsilon is None:
            raise Unsuitable("its epsilon is not one constant")
        self._take(root)
        self._x, self._mean = self._centred(self._squared(variance.input[0]))
        self._shape = self._graph.tensor(self._x).shape
        axes = self._axes(self._mean)
        require(axes == self._axes(variance), "the mean and the variance are over different axes")
        require(axes == list(range(-len(axes), 0)), "it normalises over axes that are not the last ones")
        require(len(self._graph.tensor(found[1]).shape or ()) <= len(self._shape or axes), "its epsilon adds axes")
        self._axis = axes[0]
        last, scale, bias = self._result(root)
        source = self._source(last)
        self._check_private(last)
        return LayerNorm(last, [source, self._ones(source) if scale is None else scale, *bias], self._axis, epsilon)

    def _made_by(self, name: str, *op_types: str) -> NodeProto | None:
        node = self._graph.producer(name)
        if (
            node is None
            or node.domain not in ("", "ai.onnx")
            or node.op_type not in op_types
            or not self._graph.owns(node)
        ):
            return None
        return self._take(node)

    def _reader(self, node: NodeProto, *op_types: str) -> NodeProto | None:
        """The one node that reads this one's result, if it is of these ops. It is not yet in the pattern."""
        readers = self._graph.consumers(node.output[0])
        if len(readers) != 1 or self._graph.is_output(node.output[0]) or not self._graph.owns(readers[0]):
            return None
        return readers[0] if readers[0].op_type in op_types and readers[0].domain in ("", "ai.onnx") else None

    def _take(self, node: NodeProto) -> NodeProto:
        return self._nodes.setdefault(id(node), node)

    def _squared(self, name: str) -> str:
        square = self._made_by(name, "Pow", "Mul")
        if square and square.op_type == "Pow" and scalar(self._graph, square.input[1]) == 2:
            return square.input[0]
        if square and square.op_type == "Mul" and square.input[0] == square.input[1]:
            return square.input[0]
        raise Unsuitable("what is averaged is not a square")

    def _centred(self, name: str) -> tuple[str, NodeProto]:
        """x and its ReduceMean, from x - mean(x), which may have been widened to float32 since."""
        widened = self._made_by(name, "Cast")
        require(not widened or _cast_type(widened) == "float32", "a Cast inside it is not to float32")
        difference = self._made_by(widened.input[0] if widened else name, "Sub")
        mean = difference and self._made_by(difference.input[1], "ReduceMean")
        if not (difference and mean and mean.input[0] == difference.input[0]):
            raise Unsuitable("the input's own mean is not subtracted, as in an RMS norm")
        return mean.input[0], mean

    def _axes(self, mean: NodeProto) -> list[int]:
        """Counted from the end, in order."""
        settings, given = attributes(mean), optional_input(mean, 1)
        require(settings.get("keepdims", 1), "a mean drops its axes (keepdims=0)")
        listed = self._graph.constant(given) if given else np.array(settings.get("axes", ()))
        if listed is None:
            raise Unsuitable("its axes are not constant")
        require(listed.size or not settings.get("noop_with_empty_axes"), "a mean is over no axes")
        require(self._shape or (listed.size and listed.max() < 0), "the rank of its input is not known")
        rank = len(self._shape or ())
        return sorted(axis if axis < 0 else axis - rank for axis in listed.ravel().tolist() or range(rank))

    def _is_centred_input(self, name: str) -> bool:
        x, mean = self._centred(name)
        return x == self._x and self._axes(mean) == self._axes(self._mean)

    def _result(self, root: NodeProto) -> tuple[NodeProto, str | Array | None, list[str | Array]]:
        """The last node, the scale, and the bias if there is one."""
        divide = self._reader(root, "Div", "Reciprocal")
        if divide is None or divide.input[-1] != root.output[0]:
            raise Unsuitable("the deviation is used for more than dividing")
        self._take(divide)
        if divide.op_type == "Div" and scalar(self._graph, divide.input[0]) != 1:
            require(self._is_centred_input(divide.input[0]), "it divides something other than the centred input")
            return self._affine(divide)
        product = self._reader(divide, "Mul")
        factor = product and self._graph.producer(_other(product, divide))
        if product and factor and factor.op_type in ("Sub", "Cast") and self._graph.constant(factor.output[0]) is None:
            require(self._is_centred_input(factor.output[0]), "it divides something other than the centred input")
            return self._affine(self._take(product))
        if product is None:
            return self._distributed(divide, None)
        return self._distributed(self._take(product), self._weight(_other(product, divide), needed=True))

    def _affine(self, last: NodeProto) -> tuple[NodeProto, str | Array | None, list[str | Array]]:
        narrowed = self._reader(last, "Cast")
        if narrowed and _cast_type(narrowed) in self._sources():
            last = self._take(narrowed)
        scale = None
        if (product := self._reader(last, "Mul")) and (scale := self._weight(_other(product, last))) is not None:
            last = self._take(product)
        total = self._reader(last, "Add")
        bias = self._weight(_other(total, last), may_expand=True) if total else None
        return (last, scale, []) if total is None or bias is None else (self._take(total), scale, [bias])

    def _distributed(
        self, factor: NodeProto, scale: str | Array | None
    ) -> tuple[NodeProto, str | Array | None, list[str | Array]]:
        """TensorFlow's x * k + (bias - mean * k), or x * k + -mean * k, where k is scale / deviation."""
        products = {_other(n, factor): n for n in self._graph.consumers(factor.output[0]) if n.op_type == "Mul"}
        scaled = products.pop(self._x, None)
        total = scaled and self._reader(scaled, "Add")
        if not (scaled and total and len(products) == 1):
            raise Unsuitable("the deviation is used for more than dividing")
        ((centre, shift),), offset, mean = products.items(), _other(total, scaled), self._mean.output[0]
        for node in scaled, shift, total:
            self._take(node)
        negated = self._made_by(centre, "Neg")
        if negated and negated.input[0] == mean and offset == shift.output[0]:
            return total, scale, []
        difference = self._made_by(offset, "Sub")
        if not (difference and centre == mean and difference.input[1] == shift.output[0]):
            raise Unsuitable("the scaled mean is not subtracted")
        bias = self._weight(difference.input[0], needed=True)
        return total, scale, [] if bias is None else [bias]

    def _weight(self, name: str, needed: bool = False, may_expand: bool = False) -> str | Array | None:
        """A scale or a bias in the shape that the fused op takes. None if it varies along other axes."""
        shape = self._graph.tensor(name).shape
        wanted = self._shape[self._axis :] if self._shape else shape if len(shape or ()) == -self._axis else None
        if shape is not None and shape == wanted and (self._shape or 1 not in shape):
            return name
        expands = shape is not None and self._shape is not None and _expands(shape, self._shape)
        require(may_expand or not expands, "its scale broadcasts the result to a larger shape")
        array = None if expands or not (self._shape and wanted and is_static(wanted)) else self._graph.constant(name)
        if array is not None and set(array.shape[: self._axis]) <= {1}:
            return np.broadcast_to(array.reshape(array.shape[self._axis :]), wanted or ()).copy()
        require(not needed, "its scale or bias varies along axes that are not normalised")
        return None

    def _sources(self) -> dict[str | None, str]:
        """By type, what could be the fused op's input: x, or what was widened to give x."""
        sources = {self._graph.tensor(self._x).dtype: self._x}
        widened = self._graph.producer(self._x)
        if widened and widened.op_type == "Cast" and _cast_type(widened) == "float32":
            sources.setdefault(self._graph.tensor(widened.input[0]).dtype, widened.input[0])
        return {dtype: name for dtype, name in sources.items() if dtype in (*_FUSABLE_TYPES, None)}

    def _source(self, last: NodeProto) -> str:
        dtype = self._graph.tensor(last.output[0]).dtype
        require(dtype in self._sources(), f"the fused op computes in float32 and cannot give {dtype} here")
        return self._sources()[dtype]

    def _ones(self, source: str) -> Array:
        tensor = self._graph.tensor(source)
        shape = (tensor.shape or ())[self._axis :]
        require(shape and is_static(shape), "it has no scale, and the normalised axes are not fixed")
        return np.ones(shape, numpy_dtype(tensor.dtype))

    def _check_private(self, last: NodeProto) -> None:
        for node in self._nodes.values():
            readers = self._graph.consumers(node.output[0])
            shared = self._graph.is_output(node.output[0]) or any(id(reader) not in self._nodes for reader in readers)
            require(node is last or not shared, "a value inside the pattern is also used elsewhere")


def _both_orders(node: NodeProto) -> Iterator[tuple[str, str]]:
    yield node.input[0], node.input[1]
    yield node.input[1], node.input[0]


def _other(node: NodeProto, source: NodeProto) -> str:
    return node.input[node.input[0] == source.output[0]]


def _cast_type(cast: NodeProto) -> str | None:
    return dtype_name(attributes(cast)["to"])


def _expands(shape: Shape, base: Shape) -> bool:
    return len(shape) > len(base) or any(b == 1 != s for s, b in zip(reversed(shape), reversed(base), strict=False))
