"""Finding a pattern in a graph. Each way in which it fits is a `Match`, so backtracking has nothing to undo."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from onnxlens.editing.draft import Draft, Unsuitable, signature
from onnxlens.editing.editor import GraphEditor
from onnxlens.editing.patterns import Both, Call, Either, Pattern, Term, Variable
from onnxlens.model.graph import op_key

_COMMUTING = frozenset({"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor"})
_DIGITS = {2: 1e-3}
"""By the bytes of a constant's type, how near it must be to a pattern's number. Exporters write about six digits."""
_USUAL_DIGITS = 1e-5
_REACH = 6  # nodes, from a value to the end of a pattern that reads it


class Match(NamedTuple):
    """What the variables stand for, and the nodes that were matched. The first of those is the last to run."""

    bound: Mapping[str, Any]
    nodes: tuple[NodeProto, ...]


class Matcher:
    """For one graph. `bound` gives variables that are known beforehand."""

    def __init__(self, graph: GraphEditor) -> None:
        self._graph = graph

    def at(self, pattern: Pattern, value: str, /, **bound: Any) -> Iterator[Match]:
        """The ways in which a value is made by the pattern."""
        return self._matches(pattern, value, Match(bound, ()))

    def after(self, pattern: Pattern, value: str, /, **bound: Any) -> Iterator[Match]:
        """The matches that read a value within their last six nodes, nearest first."""
        distances = {value: 0}
        pending = [value]
        for name in pending:
            readers = self._graph.consumers(name) if distances[name] < _REACH else ()
            for made in (made for node in readers for made in node.output if made and made not in distances):
                distances[made] = distances[name] + 1
                pending.append(made)
                found = self.at(pattern, made, **bound)
                yield from (each for each in found if any(value in node.input for node in each.nodes))

    def _matches(self, term: Term, name: str, found: Match) -> Iterator[Match]:
        match term:
            case Either():
                for choice in term.parts:
                    yield from self._matches(choice, name, found)
            case Both():
                yield from self._all(term.parts, [name] * len(term.parts), found)
            case Variable() if name:
                yield from _bind(term, name, found)
            case Call():
                node = self._graph.producer(name)
                is_made_so = node and op_key(node) == term.op and node.output[term.output :][:1] == [name]
                if node and is_made_so and self._graph.owns(node):
                    yield from self._calls(term, node, found._replace(nodes=(*found.nodes, node)))
            case int() | float() if name and self._is_number(name, term):
                yield found
            case _ if term is ... or (term is None and not name):
                yield found

    def _calls(self, call: Call, node: NodeProto, found: Match) -> Iterator[Match]:
        known = signature(*call.op, self._graph.editor.opset)
        formals = zip_longest(node.input, known.inputs, fillvalue="")
        inputs = ["" if formal in call.settings else name for name, formal in formals]
        if any(inputs[len(call.parts) :]) or not self._numbers_add_no_axes(call, node):
            return
        inputs = (inputs + [""] * len(call.parts))[: len(call.parts)]
        commutes = not call.op[0] and call.op[1] in _COMMUTING
        for settled in self._settings(call, Draft(self._graph, node), known.defaults, found):
            for order in (inputs, inputs[::-1]) if commutes else (inputs,):
                yield from self._all(call.parts, order, settled)

    def _all(self, terms: Sequence[Term], names: Sequence[str], found: Match) -> Iterator[Match]:
        if not terms:
            yield found
            return
        for partly in self._matches(terms[0], names[0], found):
            yield from self._all(terms[1:], names[1:], partly)

    def _settings(self, call: Call, draft: Draft, defaults: Mapping[str, Any], found: Match) -> Iterator[Match]:
        unmentioned = {name: defaults.get(name) for name in draft.attributes}
        for name, wanted in {**unmentioned, **call.settings}.items():
            if wanted is ...:
                continue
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
        if not any(isinstance(operand, int | float) for operand in call.parts):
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
