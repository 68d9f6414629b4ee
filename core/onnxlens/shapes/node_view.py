"""A node as shape rules and counters see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from onnxlens.algebra.dims import formula, is_static, minimum, product
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.graph import Node
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.shapes.constraints import Assumption
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import ModelError, SizeError, Unknown

_REQUIRED: Any = object()
_MAX_RANK = 64


class NodeView:
    """One node, with what is known of its inputs and, for a counter, of its outputs.

    Asking for something that is not known raises `Unknown`. Let it pass: the core reports it.
    """

    __slots__ = ("_first_alike", "_is_particular", "_node", "_repeat", "_scope", "_wanted", "inputs", "outputs")

    def __init__(self, node: Node, inputs: Sequence[Tensor | None], scope: Scope) -> None:
        self._node = node
        self._scope = scope
        self._first_alike: NodeView | None = None
        """An earlier node of the same op, attributes, inputs and outputs, in all but their data."""
        self._is_particular = False
        """Whether it has told anything that another node with the same attributes and like inputs would not."""
        self._wanted: tuple[str, ...] = ()
        self._repeat: Callable[..., dict[str, Tensor]] | None = None
        self.inputs = inputs
        """None stands for an optional input that is left out."""
        self.outputs: Sequence[Tensor] = ()

    @property
    def name(self) -> str:
        """The node's name, or its first output's if it has none of its own."""
        self._is_particular = True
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
    def input_names(self) -> Sequence[str]:
        """An optional input that is left out has the empty name."""
        self._is_particular = True
        return tuple(self._node.inputs)

    @property
    def output_names(self) -> Sequence[str]:
        """As for the inputs."""
        self._is_particular = True
        return tuple(self._node.outputs)

    @property
    def output_count(self) -> int:
        """How many outputs the node lists, with those whose names are empty."""
        return len(self._node.outputs)

    @property
    def attribute_names(self) -> list[str]:
        """The attributes that the node sets."""
        return [attribute.name for attribute in self._node.attributes]

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute as a number, a str, a list of those, or a `Tensor`."""
        for attribute in self._node.attributes:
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

    def declared_shape(self, index: int) -> tuple[int | None, ...] | None:
        """If an input is one of the model's own, the axes that the file fixes, whatever sizes the user gave."""
        self._is_particular = True
        declared = (value for value in self._scope.view.graph.inputs if value.name == self._node.inputs[index])
        return next((fixed_axes(declared_axes(value)) for value in declared), None)

    def value(self, index: int) -> Array | None:
        """An input's contents, if it is small and anything is known of them."""
        return self.input(index).value

    def contents(self, index: int) -> Array | None:
        """An input's contents as numbers, whatever its size, if they follow from weights and bound sizes.

        Unlike `value`, this may take work, so ask only where a size depends on it.
        """
        self.input(index)
        self._is_particular = True
        contents = self._scope.provenance.contents(self._node.inputs[index])
        if contents is None:
            self._wanted += (self._node.inputs[index],)
        return contents

    def elements(self, index: int) -> list[Any]:
        """A short input's contents as a flat list, with None for each element that depends on data."""
        value = self.value(index)
        elements = None if value is None else value.ravel().tolist()
        if (elements is None or any(each is None for each in elements)) and (whole := self.contents(index)) is not None:
            return whole.ravel().tolist()
        if elements is not None:
            return elements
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
        known = self._scope.data_sizes
        source = self.input(index)
        self._is_particular |= source.value is None or any(element is None for element in source.value.flat)
        if source not in known:
            known[source] = [self.new_size() if size is None else size for size in self.elements(index)]
        return list(known[source])

    def new_size(self, at_most: Dim | None = None) -> Dim:
        """A symbol for a size that only data can tell."""
        self._is_particular = True
        table = self._scope.constraints.table
        sources = self._scope.provenance.sources(self._wanted or self._node.reads)
        decided_by = None if sources is None else tuple(sorted(sources))
        size = table.from_data(f"{self.op_type.lower()}_{self._node.index}", self._node.name, decided_by)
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
        self._scope.constraints.require_at_least(a, b, self._node.name)

    def require_equal(self, a: Dim, b: Dim) -> Dim:
        """State that a == b, as `require_at_least` does, and return the size."""
        return a if a == b else self._scope.constraints.equate(a, b, self._node.name)

    def assume_at_least(self, a: Dim, b: Dim) -> bool:
        """Take a >= b for granted, though the model may run without it. False if that cannot be done."""
        holds = self.at_least(a, b)
        if holds is None and self._scope.constraints.table.may_assume:
            self.require_at_least(a, b)
            return True
        return bool(holds)

    def assume_equal(self, a: Dim, b: Dim) -> bool:
        """Take a == b for granted, as `assume_at_least` does."""
        if a == b or not self._scope.constraints.table.may_assume:
            return bool(self.at_least(a, b) and self.at_least(b, a))
        try:
            self._scope.constraints.equate(a, b, self._node.name, forced=False)
        except SizeError:
            return False
        return True

    def assume(self, text: str) -> None:
        """List an assumption in the report. Raises `Unknown` where shapes will be saved, and none may be made."""
        if not self._scope.constraints.table.may_assume:
            raise Unknown(f"it would assume that {text}")
        self._scope.constraints.record(Assumption(text, self._node.name))

    def subgraph_inputs(self, attribute: str) -> dict[str, Tensor]:
        """The inputs of the graph in an attribute, as it declares them, with None for each axis that is open."""
        inputs = self._node.subgraphs[attribute].inputs
        return {v.name: Tensor(dtype_name(v.type.tensor_type.elem_type), fixed_axes(declared_axes(v))) for v in inputs}

    def run_subgraph(
        self, attribute: str, inputs: Callable[[Dim], Sequence[Tensor]], times: Dim = 1
    ) -> dict[str, Tensor]:
        """In a shape rule, state that the node runs a subgraph. Its nodes are then counted in place of this one.

        `inputs` gives the subgraph's inputs for each run, numbered from 0. Returns the last run's outputs by name.
        """
        if self._repeat is None or attribute not in self._node.subgraphs:
            raise Unknown(f"it has no subgraph '{attribute}'")
        return self._repeat(attribute, inputs, times)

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
        a, b = self._scope.constraints.resolve(a), self._scope.constraints.resolve(b)
        for one, other in (a, b), (b, a):
            if self._gives_way(one, other):
                return other
        if self.assume_equal(a, b):
            return min(map(self._scope.constraints.resolve, (a, b)), key=lambda size: len(formula(size)))
        certain = [size for size in (a, b) if not self._may_be_one(size)]
        if len(certain) == 2 and False in (self.at_least(a, b), self.at_least(b, a)):
            raise SizeError(f"the sizes {formula(a)} and {formula(b)} do not broadcast")
        return certain[0] if certain else self._joint_size(a, b)

    def _joint_size(self, a: Dim, b: Dim) -> Dim:
        """The same sizes broadcast to the same symbol, so a mask that meets every layer makes only one."""
        self._is_particular = True
        joints = self._scope.constraints.table.joints
        parts_of = {joint: parts for parts, joint in reversed(joints.items())}
        parts = parts_of.get(a, frozenset([a])) | parts_of.get(b, frozenset([b]))
        if parts not in joints:
            joints[parts] = self.new_size()
        if self.at_least(a, 1) and self.at_least(b, 1):
            self.require_at_least(joints[parts], 1)
        return joints[parts]

    def _gives_way(self, one: Dim, other: Dim) -> bool:
        if type(one) is int:
            return one == 1
        if type(other) is int and other != 1:
            if not self._may_be_one(one):
                self.require_equal(one, other)
                return True
            text = f"{formula(one)} is 1 or {other}"
            zero = product((one - 1, one - other))
            self._scope.constraints.record(Assumption(text, self._node.name, "choice", zero))
            return True
        # An empty axis would win over one of size 1.
        return bool(self.at_least(1, one) and (minimum(other, 1) == one or self.assume_at_least(one, 1)))

    def _may_be_one(self, size: Dim) -> bool:
        return self.at_least(size, 1) is not False and self.at_least(1, size) is not False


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
