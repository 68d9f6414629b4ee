"""What a report's figures rest on, so that a saved one is used only where it holds."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.shapes.binding import declared_axes, fixed_axes
from onnxlens.shapes.conditions import conditions_of
from onnxlens.shapes.walk import Inference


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

    @classmethod
    def of(cls, inference: Inference) -> Basis:
        """Of a walk."""
        declared = {value.name: fixed_axes(declared_axes(value)) for value in inference.view.graph.inputs}
        given = {name: tensor.value for name, tensor in inference.inputs.items() if tensor.value is not None}
        return cls(
            [str(condition) for condition in conditions_of(inference.constraints)],
            [text for text, each in inference.constraints.assumptions.items() if each.kind in ("stated", "data")],
            {name: None if axes is None else list(axes) for name, axes in declared.items()},
            {name: [e if math.isfinite(e) else str(e) for e in value.flat] for name, value in given.items()},
        )
