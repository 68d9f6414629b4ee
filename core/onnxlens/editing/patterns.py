"""Patterns of several nodes, written as their mathematics, and finding them in a graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import NodeProto

from onnxlens.editing.draft import Draft, Unsuitable, signature
from onnxlens.editing.editor import GraphEditor
from onnxlens.model.graph import OpKey, op_key

Term: TypeAlias = "Pattern | float"

_COMMUTING = frozenset({"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor"})
_DIGITS = {2: 1e-3}
"""By the bytes of a constant's type, how near it must be to a pattern's number. Exporters write about six digits."""
_USUAL_DIGITS = 1e-5


def _operator(op_type: str, is_reflected: bool = False) -> Callable[[Pattern, Term], Pattern]:
    def build(own: Pattern, other: Term) -> Pattern:
        return Call(("", op_type), (other, own) if is_reflected else (own, other), {})

    return build


class Pattern:
    """A value. `+ - * / **` stand for ONNX's ops, a number for a constant, and `a | b` for either."""

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", is_reflected=True)
    __truediv__ = _operator("Div")
    __rtruediv__ = _operator("Div", is_reflected=True)
    __pow__ = _operator("Pow")

    def __or__(self, other: Pattern) -> Pattern:
        return Either((self, other))


@dataclass(frozen=True)
class Variable(Pattern):
    """Any value, or any attribute. It is the same one wherever it appears."""

    name: str


@dataclass(frozen=True)
class Either(Pattern):
    """The first of these that fits."""

    choices: tuple[Pattern, ...]


@dataclass(frozen=True)
class Call(Pattern):
    """A node's first output. Attributes that it does not give must have their defaults."""

    op: OpKey
    operands: tuple[Term, ...]
    settings: Mapping[str, Any]


class Ops:
    """The `op` of a pattern: `op.Softmax(x, axis=-1)`, or `op.Gelu(x, domain="com.microsoft")`."""

    def __getattr__(self, op_type: str) -> Callable[..., Pattern]:
        def call(*operands: Term, domain: str = "", **settings: Any) -> Pattern:
            return Call((domain, op_type), operands, settings)

        return call


class Match(NamedTuple):
    """What the variables stand for, and the nodes that were matched."""

    bound: Mapping[str, Any]
    nodes: tuple[NodeProto, ...]


def last_ops(pattern: Pattern) -> set[OpKey]:
    """The ops that it can end in."""
    if isinstance(pattern, Either):
        return set().union(*map(last_ops, pattern.choices))
    return {pattern.op} if isinstance(pattern, Call) else set()


class Matcher:
    """Each way in which a pattern fits is a `Match`, so backtracking has nothing to undo."""

    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph

    def matches(self, term: Term, name: str, found: Match) -> Iterator[Match]:
        """The ways in which a value fits, given what has been found so far."""
        match term:
            case Variable():
                yield from _bind(term, name, found)
            case Either():
                for choice in term.choices:
                    yield from self.matches(choice, name, found)
            case Call():
                node = self._graph.producer(name)
                if node and op_key(node) == term.op and node.output[0] == name and self._graph.owns(node):
                    yield from self._calls(term, node, found._replace(nodes=(*found.nodes, node)))
            case int() | float() if self._is_number(name, term):
                yield found

    def _calls(self, call: Call, node: NodeProto, found: Match) -> Iterator[Match]:
        known = signature(*call.op, self._graph.editor.opset)
        inputs = node.input[:]
        as_settings = {index for index, formal in enumerate(known.inputs) if formal in call.settings}
        if any(name and index not in as_settings for index, name in enumerate(inputs) if index >= len(call.operands)):
            return
        inputs = inputs[: len(call.operands)]
        if len(inputs) < len(call.operands) or not self._numbers_add_no_axes(call, node):
            return
        commutes = not call.op[0] and call.op[1] in _COMMUTING
        for settled in self._settings(call, Draft(self._graph, node), known.defaults, found):
            for order in (inputs, inputs[::-1]) if commutes else (inputs,):
                yield from self._all(call.operands, order, settled)

    def _all(self, terms: Sequence[Term], names: Sequence[str], found: Match) -> Iterator[Match]:
        if not terms:
            yield found
            return
        for partly in self.matches(terms[0], names[0], found):
            yield from self._all(terms[1:], names[1:], partly)

    def _settings(self, call: Call, draft: Draft, defaults: Mapping[str, Any], found: Match) -> Iterator[Match]:
        unmentioned = {name: defaults.get(name) for name in draft.attributes}
        for name, wanted in {**unmentioned, **call.settings}.items():
            try:
                actual = draft.setting(name)
            except Unsuitable:
                return
            if isinstance(wanted, Variable):
                bound = next(_bind(wanted, actual, found), None)
                if bound is None:
                    return
                found = bound
            elif not _is_same_setting(actual, wanted):
                return
        yield found

    def _is_number(self, name: str, number: float) -> bool:
        array = self._graph.constant(name) if self._graph.tensor(name).is_small else None
        if array is None or array.size != 1 or array.dtype.hasobject:
            return False
        is_whole = float(number).is_integer()
        tolerance = 0 if is_whole else _DIGITS.get(array.itemsize, _USUAL_DIGITS)
        return math.isclose(float(array.item()), number, rel_tol=tolerance)

    def _numbers_add_no_axes(self, call: Call, node: NodeProto) -> bool:
        """A constant of shape [1, 1, 1] is one number, but gives a vector two more axes."""
        if all(isinstance(operand, Pattern) for operand in call.operands):
            return True
        names = [name for name in node.input if name]
        shapes = [self._graph.tensor(name).shape or () for name in names]
        is_number = [
            set(shape) <= {1} and self._graph.constant(n) is not None for n, shape in zip(names, shapes, strict=True)
        ]
        rank = max((len(shape) for shape, number in zip(shapes, is_number, strict=True) if not number), default=0)
        return max(map(len, shapes)) <= rank


def _bind(variable: Variable, value: object, found: Match) -> Iterator[Match]:
    if variable.name not in found.bound:
        yield found._replace(bound={**found.bound, variable.name: value})
    elif found.bound[variable.name] == value:
        yield found


def _is_same_setting(actual: object, wanted: object) -> bool:
    if isinstance(actual, float) and isinstance(wanted, float):
        return bool(np.float32(actual) == np.float32(wanted))
    return actual == (list(wanted) if isinstance(wanted, tuple) else wanted)
