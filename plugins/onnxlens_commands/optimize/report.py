"""What `optimize` chose, what it rests on, and what else it tried."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple

from onnx import ModelProto

from onnxlens.editing.editor import Kept
from onnxlens.model.save import in_memory
from onnxlens.model.storage import Model
from onnxlens.reporting.figures import amount_cell, bytes_text, size_change
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import capped
from onnxlens_commands.generation.pace import Pace, pace_data, pace_table
from onnxlens_commands.judge.answers import Score, figure_text
from onnxlens_commands.judge.sections import accuracy_sections, deciding_figures, text_sections
from onnxlens_commands.judge.verification import Verification, answers_of
from onnxlens_commands.releases.needs import NewerRuntime
from onnxlens_commands.timing.clock import Speedup
from onnxlens_commands.transform.shrunk import shrunk_sections

CHOSEN, NOT_TRIED = "chosen", "not tried"

_DOUBT = 0.05
_HALVINGS = 30
_MAX_SHAPES = 3
_MAX_METRICS = 3
_ALWAYS_LISTED = "cosine", "sqnr_db", "top1", "kl", "agree"


class Step(NamedTuple):
    """A transform and its options, as `onnxlens.transform` takes them in a list."""

    transform: str
    options: Mapping[str, Any]


class Candidate(NamedTuple):
    """One model that was tried. Its accuracy is on the samples that steered the search."""

    name: str
    speedup: Speedup | None
    model_bytes: int | None
    accuracy: Mapping[str, float | None]
    outcome: str
    detail: str
    is_exact: bool = False
    """Whether it was held to rounding, and not to the floors."""
    keep: float | None = None
    """For a level of `prune`, the share of the MACs. Its accuracy is on the samples of the verdict."""


def figures_of(verification: Verification) -> dict[str, float | None]:
    """Each metric, for the output that does worst in it."""
    metrics = verification._metrics
    values = {name: score.value for name, score in metrics.items()}
    drops = {limited_name(score): score.drop for score in metrics.values() if score.before is not None}
    before = {f"{name}_before": score.before for name, score in metrics.items() if score.before is not None}
    return dict.fromkeys(_ALWAYS_LISTED) | values | drops | before


def limited_name(score: Score) -> str:
    """What a limit on it is a limit on."""
    return score.name if score.before is None else f"{score.name}_drop"


def least_share(kept: int, count: int) -> float:
    """The share that so many of so few show to be exceeded, with 95% confidence: Clopper and Pearson's bound."""

    def chance_of_as_many(share: float) -> float:
        logs = (
            math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
            + k * math.log(share) + (count - k) * math.log1p(-share)
            for k in range(kept, count + 1)
        )  # fmt: skip
        return sum(map(math.exp, logs))

    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if chance_of_as_many(middle) < _DOUBT else (low, middle)
    return low


@dataclass(frozen=True, kw_only=True)
class OptimizeReport(Report):
    """The best model that `optimize` found."""

    kind: ClassVar[str] = "optimize"

    model: str
    output: str | None = None
    goal: str
    speedup: Speedup
    bytes_before: int
    bytes_after: int
    verification: Verification
    """On samples that played no part in the search."""
    floors: Mapping[str, float]
    steps: tuple[Step, ...]
    max_samples: int | None = None
    """How many of the samples there was time for, if not for all. `transform` takes it with the steps."""
    commands: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...]
    notes: tuple[str, ...]
    cautions: tuple[str, ...] = ()
    """What to know before a pruned model is shipped."""
    kept: tuple[Kept, ...] = ()
    input_shapes: Mapping[str, tuple[int, ...]]
    paces: Sequence[Sequence[Pace]] = ()
    """For a chat model: before and after, each at a short context and a long one."""
    machine: str
    seconds: float
    plugins: tuple[str, ...]
    newer_runtime: NewerRuntime | None = None
    """Set if the result needs a newer ONNX Runtime than the original."""
    _chosen: str = field(repr=False, compare=False)
    _scores: Sequence[Score] = field(default=(), repr=False, compare=False)
    """One of each metric that the candidates are shown by."""
    _result: Model = field(repr=False, compare=False)

    def to_proto(self) -> ModelProto:
        """The result, with all its weights in memory."""
        return in_memory(self._result)

    @property
    def title(self) -> str:
        figures = [str(self.speedup), size_change(self.bytes_before, self.bytes_after)] if self.steps else ["unchanged"]
        if self.verification.answers:
            figures += deciding_figures(self.verification)
        elif self.steps:
            figures.append("exact")
        outcome = f"written to {self.output}" if self.output else "dry run"
        return f"{self.model}: {', '.join([*figures, outcome])}"

    def quoting_sections(self) -> Sequence[Section]:
        return text_sections(self.verification)

    def sections(self) -> Sequence[Section]:
        sections: list[Section] = [Note("Result", [*self._result_lines(), *self.notes], "good").keyed("result")]
        if self.newer_runtime:
            sections.append(self.newer_runtime.note())
        if self.paces:
            sections.append(pace_table(self.paces))
        sections += shrunk_sections(self.cautions, self.kept)
        if self._levels:
            sections.append(self._table("Levels, on held-out samples", self._levels).keyed("levels"))
        whole = [each for each in self.candidates if each.outcome != NOT_TRIED and each.keep is None]
        sections.append(self._table("Tried, on the calibration set", whole).keyed("candidates"))
        if untried := [each.name for each in self.candidates if each.outcome == NOT_TRIED]:
            sections.append(Note("Not tried", ["; ".join(untried)]).keyed("untried"))
        if details := [f"{each.name}: {each.detail}" for each in self.candidates if each.detail]:
            sections.append(Note("Why they lost", details).keyed("refused"))
        if self.verification.outputs:
            sections += accuracy_sections(self.verification)
        if self.plugins:
            sections.append(Note("Outside plugins", [", ".join(self.plugins)]).keyed("plugins"))
        if self.commands:
            again = Note("To make it again, without the search", self.commands, commands=True)
            sections.append(again.keyed("commands"))
        return sections

    def _result_lines(self) -> Iterator[str]:
        chosen = self._chosen
        yield f"{chosen[0].upper()}{chosen[1:]}: {bytes_text(self.bytes_after)}, from {bytes_text(self.bytes_before)}"
        if self.steps:
            shapes = capped((f"{name} {list(shape)}" for name, shape in self.input_shapes.items()), _MAX_SHAPES)
            interval = f"{self.speedup.low:.2f} to {self.speedup.high:.2f} (95% interval)"
            yield f"A speed-up of {interval} at {', '.join(shapes)}"
            yield f"Measured on {self.machine}"
        if self.verification.answers:
            unseen = "that the search never saw"
            if self.kept:
                tried = sum(each.keep != 1 for each in self._levels)
                unseen = "that it was not fitted to" + (f" ({tried} levels were tried on them)" if tried > 1 else "")
            yield f"It meets the goal of {self.verification.goal} on {self._samples:,} samples {unseen}"
            yield from self._what_they_show()
        elif self.steps:
            yield "Its outputs are the original's, to rounding"

    def _what_they_show(self) -> Iterator[str]:
        score = next((each for each in self.verification._metrics.values() if each.is_headline and each.counts), None)
        if score and score.count and score.name in self.floors:
            independent = min(score.count, self._samples)  # the labels of one sentence stand and fall together
            share = _rounded_down(least_share(score.kept * independent // score.count, independent))
            yield f"{score}, so above {share} (95% confidence)"
        if self.floors.keys() & {"cosine", "sqnr_db"}:
            share = _rounded_down(least_share(self._samples, self._samples))
            yield f"The worst of them passes, so over {share} of samples like these should (95% confidence)"

    @property
    def _samples(self) -> int:
        coverage = self.verification.coverage
        return coverage.samples if coverage and self.verification.answers else 0

    @property
    def _levels(self) -> list[Candidate]:
        return [each for each in self.candidates if each.keep is not None]

    def _table(self, title: str, candidates: Sequence[Candidate]) -> Table:
        figures = [score for score in self._scores if limited_name(score) in self.floors][:_MAX_METRICS]
        rows: list[list[str | Cell]] = []
        for each in candidates:
            speed = Cell(f"{each.speedup.median:.2f}×", each.speedup.median) if each.speedup else Cell("")
            size = Cell("") if each.model_bytes is None else amount_cell(each.model_bytes, "bytes")
            accuracy = (_accuracy_cell(score, each) for score in figures)
            rows.append([each.name, speed, size, *accuracy, each.outcome])
        columns = ("", "Speed-up", "Size", *(score.name for score in figures), "")
        return Table(title, columns, rows)

    def _fields(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "output": self.output,
            "goal": self.goal,
            "speedup": asdict(self.speedup),
            "bytes_before": self.bytes_before,
            "bytes_after": self.bytes_after,
            "floors": dict(self.floors),
            "held_out": {"samples": self._samples, **figures_of(self.verification)},
            "verification": self.verification._plain(),
            "answers": answers_of(self.verification),
            "steps": [{"transform": step.transform, "options": dict(step.options)} for step in self.steps],
            "max_samples": self.max_samples,
            "commands": list(self.commands),
            "candidates": [
                {**each._asdict(), "speedup": each.speedup and asdict(each.speedup), "accuracy": dict(each.accuracy)}
                for each in self.candidates
            ],
            "notes": list(self.notes),
            "cautions": list(self.cautions),
            "kept": [each._asdict() for each in self.kept],
            "input_shapes": {name: list(shape) for name, shape in self.input_shapes.items()},
            "pace": pace_data(self.paces),
            "machine": self.machine,
            "seconds": self.seconds,
            "newer_runtime": self.newer_runtime and self.newer_runtime._asdict(),
            "plugins": list(self.plugins),
        }


def _accuracy_cell(score: Score, candidate: Candidate) -> Cell:
    if candidate.is_exact:
        return Cell("exact")
    value = candidate.accuracy.get(score.name)
    return Cell("" if value is None else figure_text(score.unit, value), value)


def _rounded_down(share: float) -> str:
    return f"{math.floor(1000 * share) / 10:g}%" if share > 0.99 else f"{math.floor(100 * share)}%"
