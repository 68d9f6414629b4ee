"""Patterns of several nodes, written as their mathematics."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, TypeAlias, TypeVar

from onnxlens.model.graph import OpKey

Term: TypeAlias = "Pattern | float | EllipsisType | None"
Built = TypeVar("Built")


def _operator(op_type: str, is_reflected: bool = False) -> Callable[[Pattern, Term], Pattern]:
    def build(own: Pattern, other: Term) -> Pattern:
        return Call(("", op_type), (other, own) if is_reflected else (own, other), {})

    return build


class Pattern:
    """A value. `+ - * / **` stand for ONNX's ops, a number for a constant, and `...` for anything.

    `a | b` is either, so `bias | None` is an input that may be left out. `a & b` is both, which names an inner value.
    """

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", is_reflected=True)
    __truediv__ = _operator("Div")
    __rtruediv__ = _operator("Div", is_reflected=True)
    __pow__ = _operator("Pow")

    def __or__(self, other: Term) -> Pattern:
        return Either((self, other))

    def __and__(self, other: Pattern) -> Pattern:
        return Both((self, other))


@dataclass(frozen=True)
class Variable(Pattern):
    """Any value, or any attribute. It is the same one wherever it appears."""

    name: str


@dataclass(frozen=True)
class Either(Pattern):
    """The first of these that fits."""

    parts: tuple[Term, ...]


@dataclass(frozen=True)
class Both(Pattern):
    """One value that fits them all."""

    parts: tuple[Term, ...]


@dataclass(frozen=True)
class Call(Pattern):
    """A node's first output, and `call[1]` its second. Attributes that it does not give must have their defaults."""

    op: OpKey
    parts: tuple[Term, ...]
    settings: Mapping[str, Any]
    output: int = 0

    __iter__ = None  # or unpacking would never end

    def __getitem__(self, output: int) -> Pattern:
        return replace(self, output=output)


class Ops:
    """The `op` of a pattern: `op.Softmax(x, axis=-1)`, or `op.Gelu(x, domain="com.microsoft")`."""

    def __getattr__(self, op_type: str) -> Callable[..., Pattern]:
        def call(*operands: Term, domain: str = "", **settings: Any) -> Pattern:
            return Call((domain, op_type), operands, settings)

        return call


def pattern(build: Callable[..., Built]) -> Built:
    """From a function of `op` and the variables, such as `lambda op, x: x * op.Sigmoid(x)`."""
    return build(Ops(), *map(Variable, variables_of(build)))


def variables_of(build: Callable[..., object]) -> list[str]:
    """The names of its parameters after `op`."""
    return list(inspect.signature(build).parameters)[1:]


def last_ops(term: Term) -> set[OpKey]:
    """The ops that it can end in."""
    if isinstance(term, Either | Both):
        return set().union(*map(last_ops, term.parts))
    return {term.op} if isinstance(term, Call) else set()
