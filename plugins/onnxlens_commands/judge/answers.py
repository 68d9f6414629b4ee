"""How well a model's answers match the original's and the labels, as plain data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxlens.answers.task import Unit
from onnxlens.reporting.figures import percent
from onnxlens_commands.judge.powers import EXACT_DB

ALONE = "alone"


def figure_text(unit: Unit, value: float) -> str:
    """A correlation gets the digits that tell it from 1, and is never rounded up."""
    if unit == "share":
        return percent(value)
    if unit == "number":
        return f"{value:.2g}" if value < 1 else f"{value:.4g}"
    if unit == "dB":
        return "exact" if value >= EXACT_DB else f"{value:.1f} dB"
    digits = next((n for n in range(3, 7) if 1 - value >= 10 ** (1 - n)), 6)
    return "1" if value == 1 else f"{math.floor(round(value * 10**digits, 6)) / 10**digits:.{digits}f}"


def points(share: float) -> str:
    """Such as "1.2 points"."""
    number = f"{100 * share:.2f}".rstrip("0").removesuffix(".")
    return "1 point" if number == "1" else f"{number} points"


@dataclass(frozen=True, kw_only=True)
class Score:
    """One metric of one answer, in one way of running the model."""

    name: str
    outputs: tuple[str, ...]
    task: str = ""
    way: str = ALONE
    value: float | None
    """None if there was nothing to compare."""
    unit: Unit = "share"
    lower_is_better: bool = False
    default: float | None = None
    counts: str = ""
    kept: int = 0
    count: int = 0
    """Of the things that it counts, or else of the samples that it is over."""
    worst_share: float | None = None
    """The least that any one sample keeps."""
    is_headline: bool = False
    loss: float = 0.0
    """The mean of the task's smooth loss."""
    typical_loss: float = 0.0
    """The mean by fourth roots, of the pairs' if there are any. A plain mean is ruled by a few changed labels."""
    before: float | None = None
    """The original's, if this is a score against labels."""
    labelled: int = 0
    """How many samples have such a label."""
    margin: float = 0.0
    """Half the width of the drop's 95% interval."""

    @property
    def drop(self) -> float:
        """A loss is positive."""
        fall = ((self.before or 0) - (self.value or 0)) / self.drop_unit
        return 0 - fall if self.lower_is_better else fall

    @property
    def drop_unit(self) -> float:
        """What a drop is a share of: all there is to score, or the original's own number."""
        return (self.before or 1) if self.unit == "number" else 1

    def drop_text(self, drop: float) -> str:
        """Such as "1.2 points", or "4.5%" of a number."""
        return f"{100 * drop:.3g}%" if self.unit == "number" else points(drop)

    @property
    def text(self) -> str:
        """Its value, such as "58 of 60" or "90.6% → 90.4%"."""
        if self.value is None:
            return "unknown"
        if self.before is not None and self.unit == "number":
            return f"{self.before:.4g} → {self.value:.4g}"
        if self.before is not None:
            return f"{percent(self.before)} → {percent(self.value)}"
        return f"{self.kept:,} of {self.count:,}" if self.counts else figure_text(self.unit, self.value)

    def __str__(self) -> str:
        is_counted = self.counts and self.before is None
        return f"{self.text} {self.counts} kept" if is_counted else f"{self.name} {self.text}"

    def _badness(self) -> float:
        if self.value is None:
            return -math.inf
        if self.before is not None:
            return self.drop
        return self.value if self.lower_is_better else -self.value

    def _plain(self) -> dict[str, Any]:
        if self.before is None:
            return {"value": self.value} | ({"kept": self.kept, "of": self.count} if self.counts else {})
        interval = {"drop_low": self.drop - self.margin, "drop_high": self.drop + self.margin}
        return {"before": self.before, "after": self.value, "drop": self.drop, **interval, "samples": self.labelled}


def worst_by_name(scores: Iterable[Score]) -> dict[str, Score]:
    """For each metric, the output that does worst in it."""
    worst: dict[str, Score] = {}
    for score in scores:
        worst[score.name] = max(worst.get(score.name, score), score, key=Score._badness)
    return worst


class TaskChoice(NamedTuple):
    """What some outputs were taken for, and why."""

    task: str
    outputs: tuple[str, ...]
    source: str


class Texts(NamedTuple):
    """What both models write for one sample."""

    sample: str
    before: str
    after: str


@dataclass(frozen=True, kw_only=True)
class Answers:
    """Everything that the tasks made of one comparison."""

    tasks: tuple[TaskChoice, ...]
    samples: int
    scores: tuple[Score, ...]
    way: str = ALONE
    """The way of running the model that the headline is for."""
    most_changed: tuple[str, ...] = ()
    """The names of a few samples."""
    label_problem: str | None = None
    """Why the samples' labels were of no use."""
    texts: tuple[Texts, ...] = field(default=(), repr=False)
    """A few. They may quote their samples, so they go into no file."""

    @property
    def metrics(self) -> Mapping[str, Score]:
        """By name, for the output that does worst."""
        return worst_by_name(score for score in self.scores if score.way == self.way)

    @property
    def loss(self) -> float:
        """The tasks' smooth losses, summed."""
        return sum(each.loss for each in self._one_for_each_task)

    @property
    def typical_loss(self) -> float:
        """The same of their typical losses."""
        return sum(each.typical_loss for each in self._one_for_each_task)

    @property
    def _one_for_each_task(self) -> list[Score]:
        return list({(each.task, each.outputs): each for each in self.scores if each.is_headline}.values())

    def rivals(self, outputs: Sequence[str]) -> list[str]:
        """The tasks that these outputs must pass as."""
        return list(dict.fromkeys(each.task for each in self.tasks if set(outputs) & set(each.outputs)))

    def _plain(self) -> dict[str, Any]:
        by_way = {
            way: {name: score._plain() for name, score in worst_by_name(s for s in self.scores if s.way == way).items()}
            for way in dict.fromkeys([self.way, *(score.way for score in self.scores)])
        }
        return {
            "task": ", ".join(dict.fromkeys(each.task for each in self.tasks)),
            "task_from": ", ".join(dict.fromkeys(each.source for each in self.tasks)),
            "tasks": [{"task": task, "outputs": list(outputs), "from": source} for task, outputs, source in self.tasks],
            "samples": self.samples,
            "run": self.way,
            "metrics": by_way.pop(self.way),
            "other_runs": by_way,
            "most_changed": list(self.most_changed),
            "label_problem": self.label_problem,
        }
