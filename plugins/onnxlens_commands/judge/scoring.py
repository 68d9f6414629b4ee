"""Scoring answers sample by sample, for any task."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onnxlens.answers.task import Metric, Run
from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.answers import Score, Texts
from onnxlens_commands.judge.differences import RESHAPED, Differences
from onnxlens_commands.judge.numbers import COSINE, SQNR
from onnxlens_commands.judge.readings import Reading, guarded
from onnxlens_commands.judge.verification import OutputError

_GROUPS = 20  # that the jackknife leaves out in turn
_T_95 = 2.09  # Student's t for so many
_KEPT_FOR_CHANCE = 64
_CHANCE_SHIFTS = 6
_NEAR_CHANCE = 0.1  # of the way from chance to a perfect score


class Compared(NamedTuple):
    """What both models made of one sample. A pair that is taken apart has two runs on each side."""

    name: str
    label: Callable[[], Any] | None
    expected: Sequence[Run]
    actual: Sequence[Run]


class Tally:
    """What one task has made of the samples so far."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self._terms: dict[str, list[Any]] = defaultdict(list)
        self._label_terms: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
        self._some_labelled: list[tuple[Any, Any]] = []
        """Labels with the original's answers, spread over the samples."""
        self._labelled = 0
        self._random = np.random.default_rng(0)
        self.changes: list[tuple[float, float, str]] = []
        """For each sample: how many of its answers changed, its smooth loss, and its name."""
        self._pair_losses: list[float] = []
        self.label_problem: str | None = None

    def add(self, sample: Compared) -> None:
        """Take in one sample."""
        task, claim = self.reading
        with guarded(task), np.errstate(all="ignore"):
            before, after = ([task.answer(run, claim) for run in runs] for runs in (sample.expected, sample.actual))
            for expected, got in zip(before, after, strict=True):
                terms = [metric.compare(expected, got) for metric in task.metrics]
                for metric, term in zip(task.metrics, terms, strict=True):
                    self._terms[metric.name] += [] if term is None else [term]
                changed = terms[0][1] - terms[0][0] if terms[0] and not task.metrics[0].total else 0
                self.changes.append((changed, task.proxy(expected, got), sample.name))
            if task.pair_proxy and len(before) > 1:
                self._pair_losses.append(task.pair_proxy(before, after))
            if sample.label and task.label_metrics and not self.label_problem:
                try:
                    self._add_label(sample, *(each if len(each) > 1 else each[0] for each in (before, after)))
                except UsageError as error:
                    self.label_problem = f"The label of {sample.name} does not fit {task.name}. {error}"

    def _add_label(self, sample: Compared, before: Any, after: Any) -> None:
        task, claim = self.reading
        label = sample.label and sample.label()
        if label is not None and task.label:
            label = task.label(label, sample.expected[0], claim)
        if label is None:
            return
        for metric in task.label_metrics:
            terms = metric.compare(label, before), metric.compare(label, after)
            self._label_terms[metric.name] += [] if terms[0] is None else [terms]
        self._labelled += 1
        place = self._random.integers(self._labelled)
        if len(self._some_labelled) < _KEPT_FOR_CHANCE:
            self._some_labelled.append((label, before))
        elif place < _KEPT_FOR_CHANCE:
            self._some_labelled[place] = label, before

    def absorb(self, other: Tally) -> None:
        """Take in the samples that another has seen."""
        for ours, theirs in (self._terms, other._terms), (self._label_terms, other._label_terms):
            for name, terms in theirs.items():
                ours[name] += terms
        self._some_labelled += other._some_labelled
        self.changes += other.changes
        self._pair_losses += other._pair_losses
        self.label_problem = self.label_problem or other.label_problem

    def scores(self, way: str, numbers: Sequence[OutputError]) -> list[Score]:
        """A task that has no cosine or SQNR of its own gets those of its outputs' numbers."""
        task, claim = self.reading
        losses = np.array([loss for _, loss, _ in self.changes] or [0])
        blank = Score(name="", outputs=tuple(claim.outputs), task=task.name, way=way, value=None)
        typical = np.mean(np.abs(self._pair_losses or losses) ** 0.25) ** 4
        blank = replace(blank, loss=float(losses.mean()), typical_loss=float(typical))
        with guarded(task), np.errstate(all="ignore"):
            first, *others = task.metrics
            apt = [first, *(metric for metric in others if self._terms[metric.name] or not self.changes)]
            own = [_scored(blank, metric, self._terms[metric.name]) for metric in apt]
            labelled = list(self._label_scores(blank))
        own[0] = replace(own[0], is_headline=not task.is_incidental)
        lacking = [each for each in (COSINE, SQNR) if all(each.name != metric.name for metric in apt)]
        for output in (output for output in numbers if output.name in claim.outputs and not task.is_incidental):
            if output.cosine is not None or output.problem == RESHAPED:
                of_output = replace(blank, outputs=(output.name,))
                own += [replace(_scored(of_output, each, []), value=getattr(output, each.name)) for each in lacking]
        return [*labelled, *own]

    def _label_scores(self, blank: Score) -> Iterator[Score]:
        for metric in () if self.label_problem else self.reading.task.label_metrics:
            pairs = self._label_terms[metric.name]
            before, after = ([pair[side] for pair in pairs] for side in (0, 1))
            original = _total(metric, before)
            if original is None:
                continue
            old, new = _jackknife(metric, before), _jackknife(metric, after)
            if self._is_near_chance(metric, original, _margin(old)):
                self.label_problem = (
                    f"The original's {metric.name} is {original:.1%}, which is near chance. "
                    "The labels may be those of other samples, or name the classes otherwise."
                )
                continue
            score = _scored(blank, metric, after)
            least = 3 / score.count if metric.counts else 0  # the rule of three, for when no answer has changed
            score = replace(score, labelled=len(pairs), value=score.value or 0, before=original)
            yield replace(score, margin=min(max(_margin((old - new) / score.drop_unit), least), 1))

    def _is_near_chance(self, metric: Metric, score: float, margin: float) -> bool:
        """Chance is what the original's answers score against the labels of other samples."""
        some = self._some_labelled
        if len(some) < 2:
            return False
        terms = []
        for shift in {1 + turn * (len(some) - 1) // _CHANCE_SHIFTS for turn in range(_CHANCE_SHIFTS)}:
            for (label, _), (_, answer) in zip(some, some[shift:] + some[:shift], strict=True):
                with suppress(UsageError, ValueError):  # such as labels for another number of tokens
                    terms.append(metric.compare(label, answer))
        chance = _total(metric, [term for term in terms if term is not None])
        if chance is None:
            return False
        lead, room = (chance - score, chance) if metric.lower_is_better else (score - chance, 1 - chance)
        return lead < room and lead <= max(_NEAR_CHANCE * room, margin)


class Sheet:
    """All that one way of running a model has shown."""

    def __init__(self, readings: Sequence[Reading], differences: Differences) -> None:
        self.differences = differences
        self.tallies = [Tally(reading) for reading in readings]
        self.agreements: list[float] = []
        self.texts: list[Texts] = []
        self.samples = 0

    def add(self, sample: Compared) -> None:
        """Take in one sample. A task gets only outputs that are whole."""
        self.samples += 1
        for expected, actual in zip(sample.expected, sample.actual, strict=True):
            self.differences.add(expected.inputs, expected.outputs, actual.outputs)
        for tally in self.tallies:
            task, claim = tally.reading
            problems = set(map(self.differences.problem, claim.outputs)) - {None}
            if task.any_length and all(_has_same_rank(sample, name) for name in claim.outputs):
                problems.discard(RESHAPED)
            arrays = (run.outputs[name] for run in sample.expected for name in claim.outputs)
            if not problems and not any(array.dtype.kind == "f" and _is_all_nan(array) for array in arrays):
                tally.add(sample)

    def absorb(self, other: Sheet) -> None:
        """Take in the samples that another has seen."""
        self.samples += other.samples
        self.agreements += other.agreements
        self.texts += other.texts
        self.differences.absorb(other.differences)
        for ours, theirs in zip(self.tallies, other.tallies, strict=True):
            ours.absorb(theirs)


def _has_same_rank(sample: Compared, name: str) -> bool:
    got = sample.actual[0].outputs.get(name)
    return got is not None and got.ndim == sample.expected[0].outputs[name].ndim


def _is_all_nan(array: Any) -> bool:
    return bool(array.size and np.isnan(array).all())


def _total(metric: Metric, terms: Sequence[Any]) -> float | None:
    if not terms:
        return None
    if metric.total:
        total = metric.total(terms)
        return None if total is None or math.isnan(total) else float(total)
    kept, count = np.sum(terms, 0)
    return float(kept / count) if count else None


def _scored(blank: Score, metric: Metric, terms: Sequence[Any]) -> Score:
    form = {name: getattr(metric, name) for name in ("name", "unit", "lower_is_better", "default")}
    score = replace(blank, **form, value=_total(metric, terms), count=len(terms))
    if metric.total:
        return score
    kept, count = np.sum([(0, 0), *terms], 0).tolist()
    worst = min((part / whole for part, whole in terms if whole), default=None)
    return replace(score, counts=metric.counts or "answers", kept=int(kept), count=int(count), worst_share=worst)


def _jackknife(metric: Metric, terms: Sequence[Any]) -> Any:
    """The total without each group of samples in turn. NaN where it then has no meaning."""
    groups = min(_GROUPS, len(terms))
    rests = ([term for at, term in enumerate(terms) if at % groups != group] for group in range(groups))
    return np.array([_total(metric, rest) for rest in rests], float)


def _margin(totals: Any) -> float:
    known = totals[np.isfinite(totals)]
    return float(_T_95 * math.sqrt(len(known) - 1) * known.std()) if len(known) > 1 else 1.0
