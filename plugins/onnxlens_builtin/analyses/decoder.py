"""Finding a decoder's cache and lengths among its inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from onnxlens.api import CostModel, NodeView, UsageError, is_mask, is_static, numpy_dtype
from onnxlens_builtin.analyses.flow import cache_inputs, position_limit

_ENCODER = re.compile(r"encoder|cross", re.IGNORECASE)
_TOKENS = re.compile(r"ids|token|embed|position", re.IGNORECASE)
_LENGTH = re.compile(r"past|seq|len", re.IGNORECASE)


class Arguments(NamedTuple):
    """The arguments of a `CostModel` for one call of the decoder."""

    dims: dict[str, int]
    values: dict[str, Any]


class Decoder:
    """The roles of a model's open sizes: the batch, the new tokens, the cached ones, and both together."""

    def __init__(self, model: CostModel) -> None:
        self.opened = report = model.cost()
        self._graph = model.graph
        self._roles: dict[str, str] = {}
        names = cache_inputs(model.graph)
        self._caches = [port for port in report.inputs if port.name in names]
        if not self._caches:
            raise UsageError(
                f"{report.model} has no key/value cache: no input comes out again with new entries. "
                "Export the decoder with its past, or use `onnxlens cost`."
            )
        self._flags = [port.name for port in report.inputs if port.dtype == "bool" and "cache" in port.name]
        for port in report.inputs:
            if port.name not in names and not _ENCODER.search(port.name):
                self._name_axes(port.name, port.shape or ())
        fixed = [(port.shape or ())[-2] for port in self._caches if not self._name_length(port.shape or ())]
        self.capacity: int | None = max(fixed) if len(fixed) == len(self._caches) and is_static(fixed) else None
        """The length of a cache that the file fixes."""
        if not self.capacity:
            self._caches = [port for port in self._caches if self._name_length(port.shape or ())]
        self.can_prefill = "new" in self._roles.values()
        """If not, it takes a prompt one step at a time."""
        if not (self.can_prefill or self.capacity):
            raise UsageError(
                f"{report.model} has a cache, but its number of new tokens is not open, so it cannot prefill."
            )

    def _name_axes(self, name: str, shape: Any) -> None:
        names = list(_open(shape))
        if names and (is_mask(name) or _TOKENS.search(name)):
            if len(names) > 1 or "batch" in names[0]:
                self._roles.setdefault(names.pop(0), "batch")
            for symbol in names:
                if is_mask(name) and symbol == names[-1]:
                    self._roles.setdefault(symbol, "total")
                else:
                    self._roles[symbol] = "new"

    def _name_length(self, shape: Any) -> bool:
        """A cache's length is named so, or else it is the last axis but one."""
        free = [name for name in _open(shape) if self._roles.get(name, "past") == "past"]
        length = next((name for name in free if _LENGTH.search(name) and "batch" not in name), None) or str(shape[-2])
        if length in free:
            self._roles[length] = "past"
        if str(shape[0]) in free and len(shape) == 4:
            self._roles.setdefault(str(shape[0]), "batch")
        return length in free

    def step(self, new: int, past: int) -> Arguments:
        """For one sequence."""
        sizes = {"batch": 1, "new": new, "past": past, "total": self.capacity or past + new}
        dims = {name: sizes[role] for name, role in self._roles.items()}
        return Arguments(dims, values=dict.fromkeys(self._flags, past > 0))

    @property
    def other_sizes(self) -> dict[str, int]:
        """The inputs' sizes that have no role, such as an encoder's length, at their reference values."""
        names = (symbol.name for symbol in self.opened.symbols if symbol.origin == "input")
        reference = self.opened.reference_sizes
        return {name: reference[name] for name in names if name in reference and name not in self._roles}

    @property
    def sequences(self) -> int:
        """1, unless the model or the user has fixed a larger batch."""
        shape = self._caches[0].shape or ()
        return shape[0] if len(shape) == 4 and isinstance(shape[0], int) else 1

    @property
    def bytes_per_token(self) -> int:
        """What one more token adds to all the caches."""
        sizes = self.other_sizes | self.step(1, 1).dims
        if unknown := {name for port in self._caches for name in _open(port.shape)} - sizes.keys():
            raise UsageError(f"The cache's size '{min(unknown)}' is not known. Give it with --dim.")
        total = 0
        for port in self._caches:
            elements = math.prod(sizes.get(str(size), size) for size in port.shape or ())
            total += int(elements) * numpy_dtype(port.dtype).itemsize
        return total // (self.capacity or 1)

    @cached_property
    def limit(self) -> int | None:
        """The longest context that the cache's length, and any table of positions, allow."""
        return min(filter(None, (self.capacity, position_limit(self._graph))), default=None)

    @cached_property
    def fused_heads(self) -> int:
        """The most heads of any fused attention. Its kernel holds their scores, which are in no tensor of the graph."""
        attentions = (node for node in self._graph.nodes() if "Attention" in node.op_type)
        return max(map(_heads, attentions), default=0)

    @cached_property
    def half_weight_bytes(self) -> int:
        """Those in float16, which the CPU provider widens to compute with."""
        return sum(2 * math.prod(weight.shape) for weight in self._graph.weights if weight.dtype == "float16")

    @property
    def computes_in_half(self) -> bool:
        """Whether its activations are float16, as its cache shows."""
        return any(port.dtype == "float16" for port in self._caches)


def _heads(attention: NodeView) -> int:
    """Queries with four axes show them in their shape."""
    named = attention.attr("num_heads", 0) or attention.attr("q_num_heads", 0)
    shape = attention.input(0).shape or ()
    return int(named or (shape[1] if len(shape) == 4 and is_static(shape[1:2]) else 0))


def _open(shape: Any) -> Iterator[str]:
    return (str(size) for size in shape if not isinstance(size, int))
