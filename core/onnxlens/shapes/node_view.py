"""A node as shape rules and counters see it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from onnxlens.algebra.dims import formula, is_static, product
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.graph import Node
from onnxlens.model.storage import Array
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import ModelError, SizeError, Unknown

_REQUIRED: Any = object()
_MAX_RANK = 64


class NodeView:
    """One node, with what is known of its inputs and, for a counter, of its outputs.

    Asking for something that is not known raises `Unknown`. Let it pass: the core reports it.
    """

    __slots__ = ("_node", "_scope", "inputs", "outputs")

    def __init__(self, node: Node, inputs: Sequence[Tensor | None], scope: Scope) -> None:
        self._node = node
        self._scope = scope
        self.inputs = inputs
        """None stands for an optional input that is left out."""
        self.outputs: Sequence[Tensor] = ()

    @property
    def name(self) -> str:
        """The node's name, or its first output's if it has none of its own."""
        return self._node.name

    @property
    def domain(self) -> str:
        """The op's domain, which is empty for ONNX's own ops."""
        return self._node.op[0]

    @property
    def op_type(self) -> str:
        """Such as "Conv"."""
        return self._node.op[1]

    @property
    def opset(self) -> int:
        """The version of this op's domain that the model imports."""
        return self._scope.view.opsets.get(self.domain, 1)

    @property
    def output_count(self) -> int:
        """How many outputs the node lists, with those whose names are empty."""
        return len(self._node.outputs)

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute as a number, a str, a list of those, or a `Tensor`."""
        for attribute in self._node.proto.attribute[:]:
            if attribute.name == name:
                if attribute.type == AttributeProto.TENSOR:
                    return self._scope.stored_tensor(dtype_name(attribute.t.data_type), attribute.t)
                return attribute_value(attribute)
        if default is _REQUIRED:
            raise Unknown(f"the attribute '{name}' is missing")
        return default

    def has_input(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Tensor:
        """All that is known of an input."""
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is None:
            raise Unknown(f"input {index} is missing")
        return tensor

    def dtype(self, index: int) -> str | None:
        """An input's type, such as "float32", or None if it is not known."""
        return self.input(index).dtype

    def shape(self, index: int) -> Shape:
        """An input's shape."""
        return _shape_of(self.input(index))

    def output_shape(self, index: int = 0) -> Shape:
        """An output's shape. Only a counter can ask for it."""
        return _shape_of(self.outputs[index])

    def value(self, index: int) -> Array | None:
        """An input's contents, if it is small and anything is known of them."""
        return self.input(index).value

    def elements(self, index: int) -> list[Any]:
        """A short input's contents as a flat list, with None for each element that depends on data."""
        value = self.value(index)
        if value is not None:
            return value.ravel().tolist()
        shape = self.shape(index)
        self._scope.check_readable(self.input(index))
        if len(shape) > 1 or not is_static(shape) or sum(shape) > 2 * _MAX_RANK:
            raise Unknown(f"the length of input {index} depends on data")
        return [None] * (shape[0] if shape else 1)

    def ints(self, index: int) -> list[int]:
        """A short input's contents, such as axes, which must be plain numbers."""
        elements = self.elements(index)
        if not is_static(elements):
            raise Unknown(f"input {index} is not constant")
        return elements

    def sizes(self, index: int) -> list[Dim]:
        """A short input's contents as sizes. An element that depends on data gets a symbol."""
        known, source = self._scope.data_sizes, self.input(index)
        if source not in known:
            known[source] = [self.new_size() if size is None else size for size in self.elements(index)]
        return list(known[source])

    def new_size(self, at_most: Dim | None = None) -> Dim:
        """A symbol for a size that only data can tell."""
        table = self._scope.constraints.table
        size = table.fresh(f"{self.op_type.lower()}_{self._node.index}", "data", self.name)
        if at_most is not None and type(size) is not int:
            table.ceilings[formula(size)] = at_most
        elif at_most is not None:
            self.require_at_least(at_most, size)
        return size

    def at_least(self, a: Dim, b: Dim) -> bool | None:
        """Whether a >= b, or None if that depends on sizes that are not bound."""
        return a >= b if type(a) is int and type(b) is int else self._scope.constraints.at_least(a, b)

    def require_at_least(self, a: Dim, b: Dim) -> None:
        """State that a >= b. That is an error if it is false, and an assumption if it is open."""
        self._scope.constraints.require_at_least(a, b, self.name)

    def require_equal(self, a: Dim, b: Dim) -> Dim:
        """State that a == b, as `require_at_least` does, and return the size."""
        return a if a == b else self._scope.constraints.equate(a, b, self.name)

    def assume(self, text: str) -> None:
        """List an assumption in the report."""
        self._scope.constraints.assume(text, self.name)

    def broadcast(self, *shapes: Sequence[Dim]) -> Shape:
        """The shape that numpy's broadcasting gives. Two different formulas are assumed equal."""
        return reduce(self._broadcast_pair, map(tuple, shapes))

    def _broadcast_pair(self, a: Shape, b: Shape) -> Shape:
        if a == b or not b:
            return a
        extra = len(a) - len(b)
        return tuple(map(self._broadcast_axis, (1,) * -extra + a, (1,) * extra + b))

    def _broadcast_axis(self, a: Dim, b: Dim) -> Dim:
        if b == 1 or a == b:
            return a
        if a == 1:
            return b
        constraints = self._scope.constraints
        a, b = constraints.resolve(a), constraints.resolve(b)
        for one, other in (a, b), (b, a):
            if type(other) is int and other != 1 and type(one) is not int:
                constraints.assume(f"{formula(one)} is 1 or {other}", self.name, product((one - 1, one - other)))
                return other
            if one == 1 or (type(one) is not int and constraints.at_least(1, one)):
                return other
        try:
            return constraints.equate(a, b, self.name, forced=False)
        except SizeError:
            raise SizeError(f"the sizes {formula(a)} and {formula(b)} do not broadcast") from None


def _shape_of(tensor: Tensor) -> Shape:
    if tensor.shape is None:
        raise Unknown(f"its shapes are hidden by {tensor.hidden_by}" if tensor.hidden_by else "not a tensor")
    return tensor.shape


def attribute_value(attribute: AttributeProto) -> Any:
    """An attribute as Python values, with text decoded."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return attribute.ints[:]
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
    try:
        return helper.get_attribute_value(attribute)
    except ValueError as error:
        raise ModelError(f"The attribute '{attribute.name}' is damaged. Export the model again.") from error


def attributes(node: NodeProto) -> dict[str, Any]:
    """All of a node's attributes, by name."""
    return {attribute.name: attribute_value(attribute) for attribute in node.attribute}
