"""What a report's figures rest on, so that a saved one is used only where it holds."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.model.storage import Array
from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.shapes.branches import DEARER_BRANCH
from onnxlens.shapes.conditions import conditions_of
from onnxlens.shapes.reference import open_symbols
from onnxlens.sized_model import SizedModel


@dataclass(frozen=True)
class Basis:
    """Its fields are the keys of `basis` in JSON."""

    conditions: Sequence[str]
    untestable: Sequence[str]
    """The assumptions that are in words only."""
    declared_shapes: Mapping[str, Sequence[int | None] | None]
    """By input, the axes that the file fixes."""
    values: Mapping[str, Any]
    """The contents of small inputs that were given."""
    checksums: Mapping[str, int]
    """Of each input that was given, if the model was measured and its costs depend on data."""

    @classmethod
    def of(cls, model: SizedModel) -> Basis:
        """Of its walk."""
        inference = model.inference
        measured_on = model.sizes.values if model.trace is not None and _depends_on_data(model) else {}
        declared = {value.name: fixed_axes(declared_axes(value)) for value in inference.view.graph.inputs}
        given = {name: tensor.value for name, tensor in inference.inputs.items() if tensor.value is not None}
        return cls(
            [str(condition) for condition in conditions_of(inference.constraints)],
            [text for text, each in inference.constraints.assumptions.items() if each.kind in ("stated", "data")],
            {name: None if axes is None else list(axes) for name, axes in declared.items()},
            {name: [e if math.isfinite(e) else str(e) for e in value.flat] for name, value in given.items()},
            {name: _checksum(array) for name, array in measured_on.items()},
        )


def _depends_on_data(model: SizedModel) -> bool:
    inference = model.unbound.inference
    has_sizes = any(each.origin == "data" and each.decided_by != () for each in open_symbols(inference).values())
    return has_sizes or any(text.endswith(DEARER_BRANCH) for text in inference.constraints.assumptions)


def _checksum(array: Array) -> int:
    return zlib.crc32(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
