"""Keras 2's layer norm: a BatchNormalization by their own statistics of rows, as the channels of one image."""

from __future__ import annotations

import math

from onnx import NodeProto

from onnxlens.api import Unsuitable, attributes, is_static, require
from onnxlens_builtin.transforms.layernorm.match import LayerNorm, Match
from onnxlens_builtin.transforms.rewriting import optional_input, scalar

_RESHAPING = "Identity", "Reshape", "Squeeze"


class AsBatchNorm(Match):
    """The search around a BatchNormalization."""

    def around(self, norm: NodeProto) -> LayerNorm | None:
        """None for an ordinary BatchNormalization; `Unsuitable` for a look-alike."""
        image, scale, bias, mean, variance = norm.input
        averaging = self._source_of(mean, *_RESHAPING)
        if not (averaging and averaging.op_type == "ReduceMean" and averaging.input[0] == image):
            return None
        require(not any(norm.output[1:]) and not attributes(norm).get("training_mode"), "it keeps running statistics")
        folded = self._source_of(image)
        unfolded = self._reader(norm, "Reshape")
        if not (folded and folded.op_type == "Reshape" and unfolded):
            raise Unsuitable("it normalises channels, and not the last axes")
        self._x = folded.input[0]
        shape = self._graph.tensor(image).shape or ()
        require(len(shape) == 4 and shape[0] == 1 and is_static(shape[2:]), "its rows are not one image's channels")
        self._find_axis(width := math.prod(shape[2:]))
        require(self._restores(unfolded), "its result does not get the input's shape back")
        require(self._is_per_channel(averaging), "its mean is over other axes than its rows")
        require(
            self._is_variance(variance, averaging, width), "its variance is not the mean square of the centred rows"
        )
        require((self._filling(scale), self._filling(bias)) == (1, 0), "it scales or shifts each row by itself")
        return self._found(self._affine(self._take(unfolded)), attributes(norm).get("epsilon", 1e-5))

    def _source_of(self, name: str, *through: str) -> NodeProto | None:
        node = self._graph.producer(name)
        while node and node.op_type in through and node.domain in ("", "ai.onnx"):
            node = self._graph.producer(node.input[0])
        return node if node and node.domain in ("", "ai.onnx") else None

    def _find_axis(self, width: int) -> None:
        self._shape = shape = self._graph.tensor(self._x).shape or ()
        axes = (axis for axis in range(-1, -len(shape) - 1, -1) if is_static(shape[axis:]))
        self._axis = next((axis for axis in axes if math.prod(shape[axis:]) == width), 0)
        require(self._axis, "its rows are not the input's last axes")

    def _restores(self, reshape: NodeProto) -> bool:
        measured = self._source_of(reshape.input[1], "Cast")
        if measured and measured.op_type == "Shape" and measured.input[0] == self._x and not measured.attribute:
            return True
        return self._graph.tensor(reshape.output[0]).shape == self._shape

    def _is_per_channel(self, reduction: NodeProto) -> bool:
        given = optional_input(reduction, 1)
        axes = self._graph.constant(given) if given else attributes(reduction).get("axes")
        return axes is not None and {axis % 4 for axis in axes} == {0, 2, 3}

    def _is_variance(self, name: str, mean: NodeProto, width: int) -> bool:
        divide = self._source_of(name, *_RESHAPING)
        if not (divide and divide.op_type == "Div" and scalar(self._graph, divide.input[1]) == width):
            return False
        squares = self._source_of(divide.input[0])
        if not (squares and squares.op_type == "ReduceSumSquare" and self._is_per_channel(squares)):
            return False
        centred = self._source_of(squares.input[0])
        is_difference = centred and centred.op_type == "Sub" and centred.input == [mean.input[0], mean.output[0]]
        return bool(is_difference and attributes(mean).get("keepdims", 1))

    def _filling(self, name: str) -> float | None:
        """The one number that a vector holds, whatever its length."""
        maker = self._source_of(name)
        if maker and maker.op_type == "Expand":
            return scalar(self._graph, maker.input[0])
        if maker and maker.op_type == "ConstantOfShape":
            value = attributes(maker).get("value")
            return float(self._graph.editor.array(value).item()) if value else 0
        array = self._graph.constant(name)
        return float(array.flat[0]) if array is not None and array.size and (array == array.flat[0]).all() else None
