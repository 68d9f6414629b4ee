"""What a report's figures rest on, so that a saved one is used only where it holds."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.algebra.parsing import evaluate_condition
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
    values: Mapping[str, Any] | None
    """The contents of small inputs that were given. None if that was not recorded."""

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

    @classmethod
    def read(cls, cost: Mapping[str, Any]) -> Basis:
        """From a report's data. The first release saved its assumptions as words alone."""
        if "basis" in cost:
            return cls(*(cost["basis"][key] for key in ("conditions", "untestable", "declared_shapes", "values")))
        read = {text: _as_condition(text) for text in cost.get("assumptions", ())}
        return cls(list(filter(None, read.values())), [text for text, each in read.items() if not each], {}, None)


def _as_condition(text: str) -> str | None:
    """One that was needed only inside a subgraph is asked of the whole, as the subgraph was counted."""
    text = re.sub(r" in the \w+ of '.*", "", text)
    text = re.sub(r"^(.*) is a multiple of (\d+)$", r"(\1) % \2 == 0", text)
    text = re.sub(r"^(.*) is 1 or (.*)$", r"\1 == 1 or \1 == \2", text)
    try:
        evaluate_condition(text, dict.fromkeys(re.findall(r"\w+", text), 1))
    except ValueError:
        return None
    return text
