"""The limits on a model's answers, and which score each is a limit on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxlens.answers.task import Metric
from onnxlens.registry import Registry
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens_commands.judge.answers import ALONE, Score, figure_text
from onnxlens_commands.judge.numbers import COSINE, SQNR

AGREE = Metric(name="agree", compare=lambda _, score: score, total=lambda scores: sum(scores) / len(scores))

_ENOUGH_SAMPLES = 20  # for a metric that counts nothing
_ENOUGH_FOR_NO_LOSS = 100  # no number of answers shows that none will ever change
_USUAL_COSINE = 0.98
_ROUNDING = 1e-12
_FORMS = {
    "dB": ("db", -math.inf, math.inf, "in decibels, such as 30"),
    "number": ("", 0, math.inf, "from 0 up, such as 0.01"),
}
_SHARE = "%", 0, 1, "from 0 to 1, such as 0.99"


def known_metrics(registry: Registry) -> dict[str, Metric]:
    """Those against the original."""
    of_tasks = (metric for task in registry.tasks.values() for metric in task.metrics)
    return {metric.name: metric for metric in (COSINE, SQNR, AGREE, *of_tasks)}


def label_metrics(registry: Registry) -> list[str]:
    """The names of those against labels."""
    return list(dict.fromkeys(metric.name for task in registry.tasks.values() for metric in task.label_metrics))


def read_limit(registry: Registry, name: str, written: object, is_ceiling: bool = False) -> float:
    """Such as 0.99 or 99% for a cosine or top1, 30 or 30 dB for sqnr_db, and 0.01 for kl."""
    metrics = known_metrics(registry)
    if name not in metrics and name in label_metrics(registry):
        raise UsageError(f"{name} is a score against labels. Say how far it may fall, as in --max-drop {name}=1%.")
    if name not in metrics:
        raise unknown_name("metric", name, metrics)
    if is_ceiling != metrics[name].lower_is_better:
        kind, flag = ("floor", "--min") if is_ceiling else ("ceiling", "--max")
        raise UsageError(f"The limit on {name} is a {kind}. Give it as {flag} {name}={written}.")
    suffix, low, high, example = _FORMS.get(metrics[name].unit, _SHARE)
    limit = _number(written, suffix)
    if not (math.isfinite(limit) and low <= limit <= high):
        raise UsageError(f"The limit on {name} must be a number {example}, not '{written}'.")
    return limit


def read_limits(registry: Registry, floors: Mapping[str, object], ceilings: Mapping[str, object]) -> dict[str, float]:
    """By metric, from `--min` and `--max`."""
    asked = {name: read_limit(registry, name, limit) for name, limit in floors.items()}
    return asked | {name: read_limit(registry, name, limit, is_ceiling=True) for name, limit in ceilings.items()}


def read_drop(name: str, written: object) -> float:
    """As a share. One point may be written 1%, 1 or 0.01, and what lies between the last two could be either."""
    drop = _number(written, "%")
    if "%" not in str(written) and drop >= 0.1:
        if drop < 1:
            raise UsageError(f"A drop of {written} in {name} is not clear. Write {written}% or {100 * drop:g}%.")
        drop /= 100
    if not 0 <= drop <= 1:
        raise UsageError(f"The drop in {name} must be in points, such as 1%, not '{written}'.")
    return drop


def _number(written: object, suffix: str) -> float:
    text = str(written).strip().lower()
    try:
        return float(text.removesuffix(suffix)) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan


def fewest_answers(loss: float) -> int:
    """To show that at most this share is lost, one answer must be able to change within it."""
    return math.ceil(round(1 / loss, 6)) if loss else _ENOUGH_FOR_NO_LOSS


class Demand(NamedTuple):
    """One score, and its limit."""

    score: Score
    limit: float
    """For a score against labels, on its drop."""
    is_asked: bool = False

    @property
    def is_met(self) -> bool:
        """What is not known is not met."""
        return self.overshoot <= 1

    @property
    def overshoot(self) -> float:
        """The loss over the loss that is allowed."""
        score = self.score
        if score.value is None:
            return math.inf
        if score.unit == "dB":
            return float(10 ** min((self.limit - score.value) / 10, 100))
        if score.before is not None:
            lost = max(score.drop, 0)
        else:
            lost = score.value if score.lower_is_better else 1 - score.value
        return lost / (self._allowed + _ROUNDING)

    @property
    def _allowed(self) -> float:
        return self.limit if self.score.lower_is_better or self.score.before is not None else 1 - self.limit

    @property
    def answers_needed(self) -> int:
        """The fewest that can show the limit."""
        return fewest_answers(self._allowed) if self.score.counts else _ENOUGH_SAMPLES

    @property
    def limit_text(self) -> str:
        """Such as "95%", "0.98" or "1 point"."""
        if self.score.before is not None:
            return self.score.drop_text(self.limit)
        if self.score.unit == "share":
            return f"{100 * self.limit:.6g}%"
        is_round = self.score.unit != "dB" and self.limit == round(self.limit, 6)
        return f"{self.limit:g}" if is_round else figure_text(self.score.unit, self.limit)

    def __str__(self) -> str:
        score = self.score
        if score.before is not None:
            return f"{score.name} within {self.limit_text}"
        if score.counts:
            return f"{self.limit_text} of {score.counts}"
        return f"{score.name} {'≤' if score.lower_is_better else '≥'} {self.limit_text}"

    @property
    def finding(self) -> str:
        """Such as "'logits' keeps 58 of 60 labels"."""
        score = self.score
        outputs = " with ".join(f"'{name}'" for name in score.outputs)
        subject = outputs if score.way == ALONE else f"{score.way}, {outputs}"
        if score.value is None:
            return f"{subject} has nothing to compare on these samples; give others, or pick outputs with --judge"
        if score.before is not None:
            return f"{subject} loses {score.drop_text(score.drop)} ({score})"
        return f"{subject} keeps {score.text} {score.counts}" if score.counts else f"{subject} has {score}"


@dataclass(frozen=True)
class Goal:
    """Limits by metric. One that is asked for replaces only its own default."""

    asked: Mapping[str, float] = field(default_factory=dict)
    usual: Mapping[str, float] = field(default_factory=dict)
    """These take the place of the tasks' own defaults."""

    def with_other(self, other: Goal, registry: Registry) -> Goal:
        """For two lossy steps in a row: all that either asks, and the looser defaults."""
        metrics = known_metrics(registry)
        asked = dict(self.asked)
        for name, limit in other.asked.items():
            asked[name] = (min if metrics[name].lower_is_better else max)(limit, asked.get(name, limit))
        usual = {name: min(limit, self.usual.get(name, limit)) for name, limit in other.usual.items()}
        return Goal(asked, {**self.usual, **usual})

    @property
    def cosine(self) -> float:
        """What counts as a small error in numbers."""
        return self.asked.get("cosine", self.usual.get("cosine", _USUAL_COSINE))

    def demands(self, scores: Sequence[Score], drops: Mapping[str, float]) -> list[Demand]:
        """What must hold, the furthest from holding first. The user's own measure stands for the defaults."""
        found = [
            Demand(each, drops[each.name], True) for each in scores if each.before is not None and each.name in drops
        ]
        has_own_measure = found or "agree" in self.asked
        unlabelled = [score for score in scores if score.before is None]
        found += [Demand(each, self.asked[each.name], True) for each in unlabelled if each.name in self.asked]
        if not has_own_measure:
            found += self._defaults(unlabelled)
        return sorted(found, key=lambda demand: -demand.overshoot)

    def _defaults(self, scores: Sequence[Score]) -> Iterator[Demand]:
        for score in scores:
            if score.default is None or score.name in self.asked:
                continue
            demand = Demand(score, self.usual.get(score.name, score.default))
            if score.value is not None or score.name == "cosine":
                yield demand
            is_shown = score.value is not None and score.count >= demand.answers_needed
            if score.is_headline and not is_shown and score.name != "cosine" and "cosine" not in self.asked:
                yield from self._small_error(score, scores)

    def _small_error(self, unshown: Score, scores: Sequence[Score]) -> Iterator[Demand]:
        """A few answers may all be kept by luck, so the numbers that they come from must be close too."""
        own = (score for score in scores if (score.task, score.way) == (unshown.task, unshown.way))
        cosines = [score for score in own if score.name == "cosine" and set(score.outputs) <= set(unshown.outputs)]
        yield from (Demand(score, self.cosine) for score in cosines)
        if not cosines and unshown.value is None:
            yield Demand(unshown, unshown.default or 0)
