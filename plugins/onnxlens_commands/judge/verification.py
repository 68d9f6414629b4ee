"""What it takes for two models to count as the same, and the record of whether they did."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from onnxlens.support.errors import UsageError

_RELATIVE = {"float64": 1e-9, "float32": 5e-5, "float16": 1e-2}
_APPROXIMATE = 2e-2
NOISE_FLOOR = 0.02  # outputs smaller than this are held to the absolute error allowed at this size


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * size`, where its size is the larger of its two values."""

    rtol: float | None = None
    atol: float | None = None
    half_precision: bool = False
    """Whether the model computes in float16, whatever its outputs' types."""
    approximate: bool = False

    def __post_init__(self) -> None:
        if not all(bound is None or bound >= 0 for bound in (self.rtol, self.atol)):
            raise UsageError("rtol and atol must be zero or more.")

    def bounds(self, dtype: str, scale: float) -> tuple[float, float]:
        """By default both follow from the type; `atol` also from the output's largest value."""
        relative = _RELATIVE.get(dtype, 0.0)
        if relative and self.half_precision:
            relative = max(relative, _RELATIVE["float16"])
        if relative and self.approximate:
            relative = max(relative, _APPROXIMATE)
        atol = relative * max(scale, NOISE_FLOOR)
        return relative if self.rtol is None else self.rtol, atol if self.atol is None else self.atol


@dataclass(frozen=True)
class OutputError:
    """How far one output moved."""

    name: str
    largest_error: float | None
    """None if the output is gone, changed shape, or is finite on only one side."""
    largest_value: float | None
    within_tolerance: bool
    cosine: float | None = None
    """Of the worst sample, as are `sqnr_db` and `top1`. Each is None where it has no meaning."""
    mean_cosine: float | None = None
    sqnr_db: float | None = None
    mean_sqnr_db: float | None = None
    top1: float | None = None
    """The share of rows in which both have the same largest class, or the same label."""
    mean_top1: float | None = None


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What the runs that were compared did and did not try."""

    runs: int = 0
    samples: int = 0
    """How many of the runs were on the user's samples."""
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The values that each open size had."""
    given_inputs: tuple[str, ...] = ()
    made_up_inputs: tuple[str, ...] = ()
    contents: tuple[str, ...] = ()
    """What the made-up inputs held."""
    optimized: bool = False
    """Whether the result also ran with the runtime's default optimisation."""
    errors_optimized: bool = False
    """Whether the errors are from those runs. A rewrite's are from runs with optimisation off."""
    subgraphs_not_run: tuple[str, ...] = ()
    nearly_constant: tuple[str, ...] = ()
    """The outputs that hardly varied."""


@dataclass(frozen=True, kw_only=True)
class Verification:
    """Whether two models gave the same outputs, and at what sizes."""

    status: Literal["verified", "failed", "not verified"]
    reason: str = ""
    outputs: tuple[OutputError, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Those of the first run, or of the first that failed."""
    coverage: Coverage | None = None
    goal: str | None = None
    """What it was judged by, if a transform stated that in place of the tolerance."""

    def worst(self, figure: str) -> float | None:
        """The least that any output has of a figure such as "cosine". None if an output could not be compared."""
        if any(output.largest_value is None for output in self.outputs):
            return None
        return min((value for output in self.outputs if (value := getattr(output, figure)) is not None), default=None)

    def _plain(self) -> dict[str, Any]:
        outputs = list(map(asdict, self.outputs))
        return {
            "status": self.status,
            "goal": self.goal,
            "reason": self.reason,
            "outputs": outputs,
            "sizes": dict(self.sizes),
            "coverage": self.coverage and json.loads(json.dumps(asdict(self.coverage))),
        }
