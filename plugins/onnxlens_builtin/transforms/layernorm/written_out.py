"""A layer norm in means, squares and a root, as PyTorch, TensorFlow, Keras 3 and hand-written modules export it."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from onnx import NodeProto

from onnxlens.api import Unsuitable, attributes, require
from onnxlens_builtin.transforms.layernorm.match import (
    WIDE_TYPES,
    Ending,
    LayerNorm,
    Match,
    Operand,
    both_orders,
    cast_type,
    other_input,
)
from onnxlens_builtin.transforms.rewriting import optional_input, scalar

_MEANS = "ReduceMean", "GlobalAveragePool"
_NOT_DIVIDED = "the deviation is used for more than dividing"
_NOT_CENTRED = "what it divides is not the input less its mean"


class WrittenOut(Match):
    """The search around a root."""

    def around(self, root: NodeProto) -> LayerNorm | None:
        """None if there is nothing like a layer norm here; `Unsuitable` for a look-alike."""
        power = scalar(self._graph, root.input[1]) if root.op_type == "Pow" else 0.5
        if power not in (0.5, -0.5) or not self._comes_from_a_mean(root.input[0]):
            return None
        variance, epsilon = self._guarded(self._take(root))
        averages = self._variance(variance)
        self._shape = self._graph.tensor(self._x).shape
        axes = self._axes(self._mean)
        require(all(self._axes(mean) == axes for mean in averages), "the mean and the variance are over different axes")
        require(axes == list(range(-len(axes), 0)), "it normalises over axes that are not the last ones")
        self._axis = axes[0]
        ending = self._divided(root) if power == 0.5 else self._multiplied(root)
        if epsilon is None:
            return self._found(ending, 0.0)
        require(len(self._graph.tensor(epsilon).shape or ()) <= len(self._shape or axes), "its epsilon adds axes")
        return self._found(ending, scalar(self._graph, epsilon) or 0.0)

    def _comes_from_a_mean(self, name: str, depth: int = 4) -> bool:
        """This needs no shapes, and spares other roots the search."""
        node = self._graph.producer(name)
        if node is None or node.op_type in (*_MEANS, "ReduceSum", "ReduceSumSquare"):
            return node is not None
        passes_on = depth and node.op_type in ("Add", "Cast", "Clip", "Div", "Max", "Mul", "Relu", "Sub")
        return bool(passes_on) and any(self._comes_from_a_mean(each, depth - 1) for each in node.input)

    def _guarded(self, root: NodeProto) -> tuple[str, str | None]:
        """The variance and the epsilon."""
        shifted = self._made_by(root.input[0], "Add")
        if shifted is None:
            require(not self._reader(root, "Add"), "its epsilon is added to the deviation, and not to the variance")
            return root.input[0], None
        variance, epsilon = next(pair for pair in both_orders(shifted) if self._comes_from_a_mean(pair[0]))
        require(scalar(self._graph, epsilon) is not None, "its epsilon is not one constant")
        return variance, epsilon

    def _variance(self, name: str) -> list[NodeProto]:
        """Finds x and its mean, and returns the other means. It is E[d²], E[x²] - E[x]² or E[d²] - E[d]²."""
        name = self._unclamped(name)
        if mean := self._made_by(name, *_MEANS):
            self._x, self._mean = self._centred(self._squared(mean.input[0]))
            return [mean]
        difference = self._made_by(name, "Sub")
        of_squares = difference and self._made_by(difference.input[0], *_MEANS)
        if not (difference and of_squares):
            raise Unsuitable("its variance is not a plain mean of squares: it is summed, scaled or clamped")
        value = self._squared(of_squares.input[0])
        mean = self._made_by(self._squared(difference.input[1]), *_MEANS)
        if not (mean and mean.input[0] == value):
            raise Unsuitable("what is taken from the mean square is not the square of the mean")
        self._x, self._mean = value, mean
        with suppress(Unsuitable):
            self._x, self._mean = self._centred(value)
        return [of_squares, mean]

    def _unclamped(self, name: str) -> str:
        """A variance is never negative, so keeping it above 0 changes only a rounding error."""
        clamp = self._made_by(name, "Max", "Relu")
        if clamp is None or clamp.op_type == "Relu":
            return clamp.input[0] if clamp else name
        pairs = both_orders(clamp) if len(clamp.input) == 2 else ()
        return next((value for value, floor in pairs if scalar(self._graph, floor) == 0), name)

    def _squared(self, name: str) -> str:
        square = self._made_by(name, "Pow", "Mul")
        if square and square.op_type == "Pow" and scalar(self._graph, square.input[1]) == 2:
            return square.input[0]
        if square and square.op_type == "Mul" and square.input[0] == square.input[1]:
            return square.input[0]
        raise Unsuitable("its variance is made of something that is not a square")

    def _centred(self, name: str) -> tuple[str, NodeProto]:
        """x and its mean, from x - mean(x), which may have been widened since. Only a match joins the pattern."""
        taken = dict(self._nodes)
        widened = self._made_by(name, "Cast")
        difference = self._made_by(widened.input[0] if widened else name, "Sub")
        mean = difference and self._made_by(difference.input[1], *_MEANS)
        if difference and mean and mean.input[0] == difference.input[0]:
            require(not widened or cast_type(widened) in WIDE_TYPES, "a Cast inside it narrows the type")
            return mean.input[0], mean
        self._nodes = taken
        raise Unsuitable("the input's own mean is not subtracted" + ("" if difference else ", as in an RMS norm"))

    def _axes(self, mean: NodeProto) -> list[int]:
        """Counted from the end, in order."""
        settings = attributes(mean)
        given = optional_input(mean, 1)
        rank = len(self._shape or ())
        if mean.op_type == "GlobalAveragePool":
            require(rank > 2, "the rank of its input is not known")
            return list(range(2 - rank, 0))
        require(settings.get("keepdims", 1), "a mean drops its axes (keepdims=0)")
        listed = self._graph.constant(given) if given else np.array(settings.get("axes", ()))
        if listed is None:
            raise Unsuitable("its axes are not constant")
        require(listed.size or not settings.get("noop_with_empty_axes"), "a mean is over no axes")
        require(self._shape or (listed.size and listed.max() < 0), "the rank of its input is not known")
        return sorted(axis if axis < 0 else axis - rank for axis in listed.ravel().tolist() or range(rank))

    def _is_centred_input(self, name: str) -> bool:
        try:
            x, mean = self._centred(name)
        except Unsuitable:
            return False
        return x == self._x and self._axes(mean) == self._axes(self._mean)

    def _scale_of_centred(self, name: str) -> Operand | None:
        """None for the centred input itself, and the scale for its product with one."""
        if self._is_centred_input(name):
            return None
        product = self._made_by(name, "Mul")
        for value, scale in both_orders(product) if product else ():
            if self._is_centred_input(value):
                return self._weight(scale, needed=True)
        raise Unsuitable(_NOT_CENTRED)

    def _divided(self, deviation: NodeProto) -> Ending:
        divide = self._reader(deviation, "Div", "Reciprocal")
        if divide is None or divide.input[-1] != deviation.output[0]:
            raise Unsuitable(_NOT_DIVIDED)
        self._take(divide)
        if divide.op_type == "Reciprocal" or scalar(self._graph, divide.input[0]) == 1:
            return self._multiplied(divide)
        if self._is_stored(divide.input[0]):
            return self._times(divide, self._weight(divide.input[0], needed=True))
        return self._affine(divide, self._scale_of_centred(divide.input[0]))

    def _multiplied(self, inverse: NodeProto) -> Ending:
        product = self._reader(inverse, "Mul")
        if product and self._is_stored(scale := other_input(product, inverse)):
            return self._times(self._take(product), self._weight(scale, needed=True))
        return self._times(inverse, None)

    def _is_stored(self, name: str) -> bool:
        """Whether it is a weight or an input, and so no part of the pattern."""
        return (name != self._x and self._graph.producer(name) is None) or self._graph.constant(name) is not None

    def _times(self, factor: NodeProto, scale: Operand | None) -> Ending:
        """The factor is the scale, if any, over the deviation."""
        product = self._reader(factor, "Mul")
        if product is None:
            return self._distributed(factor, scale)
        value = other_input(self._take(product), factor)
        if scale is None:
            return self._affine(product, self._scale_of_centred(value))
        require(self._is_centred_input(value), _NOT_CENTRED)
        return self._affine(product, scale)

    def _distributed(self, factor: NodeProto, scale: Operand | None) -> Ending:
        """TensorFlow's x * k + (bias - mean * k), or x * k + -mean * k, where k is scale / deviation."""
        products = {other_input(n, factor): n for n in self._graph.consumers(factor.output[0]) if n.op_type == "Mul"}
        scaled = products.pop(self._x, None)
        total = scaled and self._reader(scaled, "Add")
        if not (scaled and total and len(products) == 1):
            raise Unsuitable(_NOT_DIVIDED)
        ((centre, shift),) = products.items()
        offset = other_input(total, scaled)
        mean = self._mean.output[0]
        for node in scaled, shift, total:
            self._take(node)
        negated = self._made_by(centre, "Neg")
        if negated and negated.input[0] == mean:
            biases = self._made_by(offset, "Add")
            bias = other_input(biases, shift) if biases and shift.output[0] in biases.input else None
            require(bias or offset == shift.output[0], "the scaled mean is not subtracted")
        else:
            difference = self._made_by(offset, "Sub")
            if not (difference and centre == mean and difference.input[1] == shift.output[0]):
                raise Unsuitable("the scaled mean is not subtracted")
            bias = difference.input[0]
        weight = self._weight(bias, needed=True) if bias else None
        return self._narrowed(total, only_from="float64"), scale, [] if weight is None else [weight]
