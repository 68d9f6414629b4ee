"""What it takes for two models to count as the same, and the record of whether they did."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from onnxlens.support.errors import Crash, NotInstalled, OutOfMemory, RunError, UsageError
from onnxlens_commands.judge.answers import Answers, Score
from onnxlens_commands.judge.goals import Demand

_RELATIVE = {"float64": 1e-9, "float32": 5e-5, "float16": 1e-2}
_LOOSE = 2e-2  # with optimisation on, or a freed batch, kernels may sum in another order
NOISE_FLOOR = 0.02  # outputs smaller than this are held to the absolute error allowed at this size


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * size`, where its size is the larger of its two values."""

    rtol: float | None = None
    atol: float | None = None
    half_precision: bool = False
    """Whether the model computes in float16, whatever its outputs' types."""
    was_bfloat16: bool = False
    """Whether one model is the other made wider from bfloat16, which has three bits fewer than float16."""
    loose: bool = False
    """Whether only gross faults are of interest."""

    def __post_init__(self) -> None:
        if not all(bound is None or bound >= 0 for bound in (self.rtol, self.atol)):
            raise UsageError("rtol and atol must be zero or more.")

    def bounds(self, dtype: str, scale: float) -> tuple[float, float]:
        """By default both follow from the type; `atol` also from the output's largest value."""
        relative = _RELATIVE.get(dtype, 0.0)
        if relative and self.half_precision:
            relative = max(relative, _RELATIVE["float16"] * (8 if self.was_bfloat16 else 1))
        if relative and self.loose:
            relative = max(relative, _LOOSE)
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
    decisions: int | None = None
    """How many `mean_top1` is over."""
    decisions_kept: int | None = None
    kl: float | None = None
    """The mean divergence of the scores' distributions, in nats."""
    agree: float | None = None
    """Only for the entry called "agree()": the mean score that the user's script gives."""
    problem: str | None = None
    """A fault that no figure describes, such as "is gone, or changed shape"."""


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What the runs that were compared did and did not try."""

    runs: int = 0
    samples: int = 0
    """How many of the user's samples were compared. Each row of a batch is one."""
    tuning_samples: int = 0
    """How many samples tuned the result, and so were kept out of the verdict."""
    looks: int = 0
    """How many results, this one included, were held against the samples that judge it."""
    notes: tuple[str, ...] = ()
    """How the samples were read."""
    provider: str | None = None
    """None for the CPU."""
    rounded: bool = False
    """Whether each float16 value was rounded, as the CPU provider would not do."""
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
    variants: tuple[str, ...] = ()
    """The kinds of input that were made from the samples, and tried too."""
    subgraphs_not_run: tuple[str, ...] = ()
    nearly_constant: tuple[str, ...] = ()
    """The outputs that hardly varied."""

    def plus(self, other: Coverage) -> Coverage:
        """With the runs of another file."""
        names = "made_up_inputs", "contents", "subgraphs_not_run", "nearly_constant"
        listed: dict[str, Any] = {
            name: tuple(dict.fromkeys(getattr(self, name) + getattr(other, name))) for name in names
        }
        return replace(self, runs=self.runs + other.runs, sizes={**other.sizes, **self.sizes}, **listed)


@dataclass(frozen=True, kw_only=True)
class Verification:
    """Whether two models gave the same outputs, and at what sizes."""

    status: Literal["verified", "failed", "not verified", "unchanged"]
    """The last is for a result that computes with the very same nodes and weights, and so was not run."""
    reason: str = ""
    outputs: tuple[OutputError, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Those of the first run, or of the first that failed."""
    coverage: Coverage | None = None
    goal: str | None = None
    """What it was judged by, if a transform stated that in place of the tolerance."""
    answers: Answers | None = None
    """What the tasks made of real samples."""
    _demands: tuple[Demand, ...] = field(default=(), repr=False)
    """The furthest from being met comes first."""

    @property
    def _overshoot(self) -> float:
        """The worst loss, over the loss that is allowed."""
        worst = max((demand.overshoot for demand in self._demands), default=0)
        return worst if self.status == "verified" or worst > 1 else math.inf

    @property
    def _loss(self) -> float:
        """The tasks' smooth loss, if they had samples."""
        return self.answers.loss if self.answers else 0

    @property
    def _metrics(self) -> Mapping[str, Score]:
        return self.answers.metrics if self.answers else {}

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


def answers_of(verification: Verification | None) -> dict[str, Any] | None:
    """For the top level of a report's data."""
    return verification.answers._plain() if verification and verification.answers else None


class Fault(Exception):
    """How the result is wrong, in a sentence that lacks its full stop, and the outputs that show it."""

    def __init__(self, reason: str, outputs: tuple[OutputError, ...] = ()) -> None:
        super().__init__(reason)
        self.outputs = outputs


@contextmanager
def running(subject: str = "The result") -> Iterator[None]:
    """Around a run of the result. Raises `Fault` if the runtime fails on it, unless the machine is to blame."""
    try:
        yield
    except (OutOfMemory, NotInstalled):
        raise
    except (RunError, Crash) as error:
        raise Fault(f"{subject} does not run. {str(error).rstrip('.')}") from error


def original_fails(error: Exception, sample: str | None = None) -> str:
    """Why nothing can be verified, and what would help."""
    said = str(error).rstrip(".")
    if re.search("not a registered|implementation for", said):
        return f"The original does not load. {said}. If it has custom ops, give their library with --custom-ops."
    if "cannot load" in said:
        return f"The original does not load. {said}."
    if sample:
        return f"The original does not run on {sample}. {said}."
    return f"The original does not run. {said}. Give inputs that it takes with --inputs or --value."
