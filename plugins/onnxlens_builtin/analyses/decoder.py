"""Finding a decoder's cache and lengths among its inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxlens.api import CostModel, UsageError, numpy_dtype

_CACHE = re.compile(r"past|cache|key|value|(^|[._])kv?([._\d]|$)", re.IGNORECASE)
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
        ports = [port for port in report.inputs if port.shape and not _ENCODER.search(port.name)]
        self._roles: dict[str, str] = {}
        self._caches = [
            port
            for port in ports
            if _CACHE.search(port.name) and len(port.shape or ()) >= 3 and "mask" not in port.name
        ]
        self._flags = [port.name for port in report.inputs if port.dtype == "bool" and "cache" in port.name]
        for port in (port for port in ports if port not in self._caches):
            self._name_axes(port.name, port.shape or ())
        self._caches = [port for port in self._caches if self._name_length(port.shape or ())]
        if not self._caches:
            raise UsageError(
                f"{report.model} has no key/value cache of open length among its inputs. "
                "Export the decoder with its past, or use `onnxlens cost`."
            )
        if "new" not in self._roles.values():
            raise UsageError(
                f"{report.model} has a cache, but its number of new tokens is not open, so it cannot prefill."
            )

    def _name_axes(self, name: str, shape: Any) -> None:
        is_mask, names = "mask" in name.lower(), list(_open(shape))
        if names and (is_mask or _TOKENS.search(name)):
            if len(names) > 1 or "batch" in names[0]:
                self._roles.setdefault(names.pop(0), "batch")
            for symbol in names:
                is_total = is_mask and symbol == names[-1]
                self._roles[symbol] = self._roles.get(symbol, "total") if is_total else "new"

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
        sizes = {"batch": 1, "new": new, "past": past, "total": past + new}
        return Arguments(
            {name: sizes[role] for name, role in self._roles.items()}, dict.fromkeys(self._flags, past > 0)
        )

    @property
    def other_sizes(self) -> dict[str, int]:
        """The inputs' sizes that have no role, such as an encoder's length, at their reference values."""
        names = (symbol.name for symbol in self.opened.symbols if symbol.origin == "input")
        return {
            n: self.opened.reference_sizes[n]
            for n in names
            if n not in self._roles and n in self.opened.reference_sizes
        }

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
        elements = (math.prod(sizes.get(str(size), size) for size in port.shape or ()) for port in self._caches)
        return int(
            sum(n * np.dtype(numpy_dtype(port.dtype)).itemsize for n, port in zip(elements, self._caches, strict=True))
        )


def _open(shape: Any) -> Iterator[str]:
    return (str(size) for size in shape if not isinstance(size, int))
