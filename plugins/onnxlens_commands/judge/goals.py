"""What is asked of a model's accuracy, and which output each figure is asked of."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxlens.reporting.figures import accuracy_text
from onnxlens.reporting.quantities import ACCURACY, CEILINGS
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens_commands.judge.verification import OutputError

_CACHE_COSINE = 0.9  # what a cache does to the answers shows in the logits, so only gross faults count
_ENOUGH_DECISIONS = 20  # fewer can all be kept by luck, so the scores' error counts too
_ENOUGH_RARE = 8
_RARE_SLACK = 5  # times the allowed loss, so that it binds only where one label is over four fifths of all
_RARE_LOSS = 0.25  # that is always allowed
_VARIATION_LOSS = 0.5  # a constant loses all of it
_LAX_COSINE = 0.9  # a user who asks for less has no use for the variation
_PHRASES = {"cosine": "a cosine", "sqnr_db": "an SQNR", "kl": "a KL divergence", "agree": "an agreement"}
_NOTHING = "has nothing to compare, as the original leaves it empty or NaN on these samples; --judge picks outputs"
_ROUNDING = 1e-12


def read_limit(figure: str, written: object, is_ceiling: bool = False) -> float:
    """Such as 0.99 or 99% for a cosine or top1, 30 or 30 dB for sqnr_db, and 0.01 for kl."""
    if figure not in ACCURACY:
        raise unknown_name("accuracy figure", figure, ACCURACY)
    if is_ceiling != (figure in CEILINGS):
        kind, flag = ("floor", "--min") if is_ceiling else ("ceiling", "--max")
        raise UsageError(f"The limit on {figure} is a {kind}. Give it as {flag} {figure}={written}.")
    text = str(written).strip().lower()
    suffix, low, high, example = _FORMS.get(figure, _SHARE)
    try:
        limit = float(text.removesuffix(suffix)) / (100 if text.endswith("%") else 1)
    except ValueError:
        limit = math.nan
    if not (math.isfinite(limit) and low <= limit <= high):
        raise UsageError(f"The limit on {figure} must be a number {example}, not '{written}'.")
    return limit


def read_limits(floors: Mapping[str, object], ceilings: Mapping[str, object]) -> dict[str, float]:
    """By figure, from `--min` and `--max`."""
    asked = {figure: read_limit(figure, limit) for figure, limit in floors.items()}
    return asked | {figure: read_limit(figure, limit, is_ceiling=True) for figure, limit in ceilings.items()}


_SHARE = "%", 0, 1, "from 0 to 1, such as 0.99"
_FORMS = {
    "sqnr_db": ("db", -math.inf, math.inf, "in decibels, such as 30"),
    "kl": ("", 0, math.inf, "of nats, such as 0.01"),
}


class Demand(NamedTuple):
    """One figure of one output, and its limit."""

    output: OutputError
    figure: str
    limit: float

    @property
    def value(self) -> float | None:
        """None if there was nothing to compare."""
        value: float | None = getattr(self.output, "mean_top1" if self.figure == "top1" else self.figure)
        return value

    @property
    def is_met(self) -> bool:
        """What is not known is not met."""
        return self.overshoot <= 1

    @property
    def overshoot(self) -> float:
        """The loss over the loss that is allowed."""
        if self.value is None or self.output.problem:
            return math.inf
        if self.figure == "sqnr_db":
            return float(10 ** min((self.limit - self.value) / 10, 100))
        lost, allowed = (self.value, self.limit) if self.figure in CEILINGS else (1 - self.value, 1 - self.limit)
        return max(lost / (allowed + _ROUNDING), self._rare_overshoot, self._variation_overshoot)

    @property
    def _rare_overshoot(self) -> float:
        """A model that always picks the background keeps most labels, and is ruined."""
        rare = self.output.rare_decisions or 0
        if self.figure != "top1" or rare < _ENOUGH_RARE:
            return 0
        lost = 1 - (self.output.rare_decisions_kept or 0) / rare
        return lost / max(_RARE_SLACK * (1 - self.limit), _RARE_LOSS)

    @property
    def _variation_overshoot(self) -> float:
        """A constant has a high cosine with a forecast that is far from zero."""
        if self.figure != "cosine" or self.limit < _LAX_COSINE:
            return 0
        return (self.output.variation_lost or 0) / _VARIATION_LOSS

    @property
    def hidden_fault(self) -> str | None:
        """Why it is not met, if its value is within the limit."""
        output = self.output
        if self.value is None or self.value < self.limit:
            return None
        if self._rare_overshoot > 1:
            return f"keeps only {output.rare_decisions_kept:,} of the {output.rare_decisions:,} rarer labels"
        if self._variation_overshoot > 1:
            return f"is off by {math.sqrt(output.variation_lost or 0):.1f} times as much as it varies"
        return None

    @property
    def finding(self) -> str:
        """Such as "'logits' keeps 58 of 60 labels"."""
        output = self.output
        if output.problem or self.value is None:
            return f"'{output.name}' {output.problem or _NOTHING}"
        if self.hidden_fault:
            return f"'{output.name}' {self.hidden_fault}"
        if self.figure == "top1":
            return f"'{output.name}' keeps {output.decisions_kept:,} of {output.decisions:,} labels"
        return f"'{output.name}' has {limit_text(self.figure, self.value)}"


def limit_text(figure: str, value: float) -> str:
    """Such as "a cosine of 0.99" or "95% of labels"."""
    number = accuracy_text(figure, value)
    number = number.replace(".0%", "%")
    if figure == "top1":
        return f"{number} of labels"
    if figure == "cosine" and value == round(value, 6):
        number = f"{value:g}"
    return f"{_PHRASES[figure]} of {number}"


@dataclass(frozen=True)
class Goal:
    """Limits by figure. One that is asked for replaces only its own default."""

    asked: Mapping[str, float] = field(default_factory=dict)
    usual: Mapping[str, float] = field(default_factory=dict)
    is_gate: bool = False
    """In a gate, the defaults hold only for outputs of which nothing is asked."""
    has_real_labels: bool = True
    """Decisions on made-up inputs mean nothing, so scores are then judged by their error."""

    def with_other(self, other: Goal) -> Goal:
        """For two lossy steps in a row: all that either asks, and the looser defaults."""
        asked = dict(self.asked)
        for figure, limit in other.asked.items():
            asked[figure] = (min if figure in CEILINGS else max)(limit, asked.get(figure, limit))
        usual = {figure: min(limit, self.usual.get(figure, limit)) for figure, limit in other.usual.items()}
        return Goal(asked, {**self.usual, **usual})

    def demands(self, outputs: Sequence[OutputError]) -> list[Demand]:
        """What must hold, the furthest from holding first."""
        has_labels = any(output.has_labels for output in outputs)
        found = [
            Demand(output, figure, limit)
            for output in outputs
            for figure, limit in self._limits(output, has_labels).items()
        ]
        return sorted(found, key=lambda demand: -demand.overshoot)

    def meaningless(self, outputs: Sequence[OutputError]) -> Iterator[str]:
        """The figures that were asked for, and that no output has."""
        if "agree" in self.asked and all(output.agree is None for output in outputs):
            yield "agree"
        elif not any(output.problem for output in outputs):
            judged = {demand.figure for demand in self.demands(outputs) if demand.output.purpose != "cache"}
            yield from (figure for figure in self.asked if figure not in judged)

    def text(self, outputs: Sequence[OutputError]) -> str:
        """Such as "a cosine of 0.98 and 95% of labels"."""
        demands = [demand for demand in self.demands(outputs) if demand.output.purpose != "cache"]
        limits = {demand.figure: demand.limit for demand in demands if demand.limit != -1} or {
            **self.usual,
            **self.asked,
        }
        return " and ".join(limit_text(figure, limits[figure]) for figure in ACCURACY if figure in limits)

    def _limits(self, output: OutputError, has_labels: bool) -> dict[str, float]:
        if output.purpose == "script":
            return {"agree": self.asked["agree"]} if "agree" in self.asked else {}
        if output.purpose == "cache" and "agree" not in self.asked:
            is_empty = output.cosine is None and not output.problem
            return {} if is_empty else {"cosine": min(_CACHE_COSINE, self.asked.get("cosine", 1))}
        figures = {"top1"} if output.purpose == "labels" else {"cosine", "sqnr_db"}
        if output.has_labels or (output.decisions and not has_labels):
            figures.add("top1")
        if output.kl is not None:
            figures.add("kl")
        asked = {figure: limit for figure, limit in self.asked.items() if figure in figures}
        if "agree" in self.asked or (asked and self.is_gate):  # the user's own measure stands for the defaults
            return asked
        usual = {figure: self.usual[figure] for figure in self._usual_figures(output) if figure in self.usual}
        return usual | asked or {"top1" if output.purpose == "labels" else "cosine": -1.0}  # it must still be whole

    def _usual_figures(self, output: OutputError) -> list[str]:
        has_enough = self.has_real_labels and (output.decisions or 0) >= _ENOUGH_DECISIONS
        if output.purpose == "labels" or (output.purpose == "scores" and has_enough):
            return ["top1"]
        return ["cosine", "top1"] if output.has_labels else ["cosine"]
