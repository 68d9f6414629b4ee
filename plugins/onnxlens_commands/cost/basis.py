"""What a report's figures rest on, so that a saved one is used only where it holds."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.model.storage import Array
from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.shapes.branches import DEARER_BRANCH
from onnxlens.shapes.conditions import conditions_of
from onnxlens.shapes.reference import open_symbols
from onnxlens.sized_model import SizedModel

CHECKSUM_RANGE = 1 << 8
"""It tells most samples apart, and has no room for one. From 16 bits, a token or a PIN could be read."""


@dataclass(frozen=True)
class Basis:
    """Its fields are the keys of `basis` in JSON."""

    conditions: Sequence[str]
    untestable: Sequence[str]
    """The assumptions that are in words only."""
    declared_shapes: Mapping[str, Sequence[int | None] | None]
    """By input, the axes that the file fixes."""
    values: Mapping[str, Any]
    """The contents of small inputs that the user typed. A sample's are never here."""
    fingerprints: Mapping[str, int]
    """Of the small inputs that a sample gave, if contents decide the model's costs."""
    checksums: Mapping[str, int]
    """Of each input that was given, if the model was measured and its costs depend on data."""

    @classmethod
    def of(cls, model: SizedModel) -> Basis:
        """Of its walk."""
        inference, sizes = model.inference, model.sizes
        declared = {value.name: fixed_axes(declared_axes(value)) for value in inference.view.graph.inputs}
        small = {name: _elements(each.value) for name, each in inference.inputs.items() if each.value is not None}
        typed = {name: small[name] for name in small if name in sizes.fixed_values}
        sampled = {name: small[name] for name in small if name not in typed}
        measured_on = sizes.values if model.trace is not None else {}
        if (sampled or measured_on) and not _depends_on_data(model):
            sampled, measured_on = {}, {}
        return cls(
            [str(condition) for condition in conditions_of(inference.constraints)],
            [text for text, each in inference.constraints.assumptions.items() if each.kind in ("stated", "data")],
            {name: None if axes is None else list(axes) for name, axes in declared.items()},
            typed,
            {name: _fingerprint(elements) for name, elements in sampled.items()},
            {name: _checksum(array) for name, array in measured_on.items()},
        )

    def other_contents(self, other: Basis) -> Iterator[str]:
        """The small inputs of which both know the contents, and differ."""
        for name, contents in self.values.items():
            if other.values.get(name, contents) != contents:
                yield name
        own, others = self._all_fingerprints, other._all_fingerprints
        yield from (name for name in own if others.get(name, own[name]) != own[name])

    @property
    def _all_fingerprints(self) -> dict[str, int]:
        return {**{name: _fingerprint(elements) for name, elements in self.values.items()}, **self.fingerprints}


def _depends_on_data(model: SizedModel) -> bool:
    inference = model.unbound.inference
    has_sizes = any(each.origin == "data" and each.decided_by != () for each in open_symbols(inference).values())
    return has_sizes or any(text.endswith(DEARER_BRANCH) for text in inference.constraints.assumptions)


def _elements(contents: Array) -> list[Any]:
    return [element if math.isfinite(element) else str(element) for element in contents.flat]


def _fingerprint(elements: Sequence[Any]) -> int:
    return zlib.crc32(json.dumps(elements).encode()) % CHECKSUM_RANGE


def _checksum(array: Array) -> int:
    return zlib.crc32(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()) % CHECKSUM_RANGE
