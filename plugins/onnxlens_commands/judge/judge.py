"""The one standard that a model is held to, on real samples."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from time import perf_counter
from typing import Self

from onnxlens.model.graph import Node
from onnxlens.model.view import ModelView
from onnxlens.runtime.measure import subgraphs_not_run
from onnxlens.shapes.binding import declared_axes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError, UsageError, unknown_name
from onnxlens.support.progress import Progress
from onnxlens.support.text import capped, plural
from onnxlens_commands.folders.parting import front_of
from onnxlens_commands.generation.ports import has_blank_caches
from onnxlens_commands.judge.answers import ALONE
from onnxlens_commands.judge.bench import Bench, OriginalFails, Sheets
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import AGREE, Goal, label_metrics
from onnxlens_commands.judge.hardship import under_hardship
from onnxlens_commands.judge.measuring import held_to, no_such_metric, recorded, with_demands
from onnxlens_commands.judge.numbers import COSINE, SQNR
from onnxlens_commands.judge.rounding import judged_form, needs_rounding
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.saturation import target_notes
from onnxlens_commands.judge.scoring import Sheet
from onnxlens_commands.judge.shares import LEAST_TO_SPLIT, Case, Shares, count_rows, evenly
from onnxlens_commands.judge.verification import Coverage, Fault, Tolerance, Verification, running
from onnxlens_commands.judge.writing import WritingBench, generation_of
from onnxlens_commands.judge.writing_hardship import writing_hardship
from onnxlens_commands.timing.deadline import Deadline

ROUGHLY = 2
"""The doubt in a count of boxes or tokens that is foreseen from other samples."""
_SAMPLES_FOR_HARDSHIP = 8
_RUNS_OF_HARDSHIP = 12  # about what the long input and its session cost
_CAUTION = 1.3
_WIDE_TYPES = ("float32", "float64", "int32", "int64", "bool")


class Judge:
    """Holds candidates against one original, whose session it keeps until its `with` block ends."""

    def __init__(
        self,
        original: SizedModel,
        focus: Focus,
        progress: Progress,
        shares: Shares | None = None,
        *,
        tolerance: Tolerance | None = None,
        must_stay_open: Container[str] = (),
    ) -> None:
        """A candidate may fix an input's sizes, unless that is among `must_stay_open`."""
        focus.judged(original.view.graph)
        for name in focus.drops:
            if name not in label_metrics(original.registry):
                raise unknown_name("score against labels", name, label_metrics(original.registry))
        self.original, self.focus = original, focus
        self.progress = Deadline.of(progress)
        self.shares = shares or Shares(original, progress)
        generation = generation_of(original, focus) if self.shares.are_real else None
        settings = focus, self.shares, progress, tolerance
        self.bench = WritingBench(generation, *settings) if generation else Bench(original, *settings)
        self._must_stay_open = must_stay_open
        self._sheets: dict[tuple[int, int, bool], Sheets] = {}
        self._not_run: dict[int, dict[str, Sequence[Node]]] = {}
        self._candidate_seconds = 0.0  # for each sample, of the latest
        self._original_seconds_then = 0.0  # at the latest verdict

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bench.close()

    def require_samples(self, otherwise: str = "") -> None:
        """Raise unless there are real samples of every input."""
        if not self.shares.are_real:
            names = ", ".join(capped(self.shares.missing_inputs, 4))
            wanted = f"real samples of {names}" if names else "real samples"
            raise UsageError(
                f"Accuracy cannot be judged on made-up inputs. Give {wanted} with --inputs{otherwise}. "
                "It takes pictures, lines of text, or files from numpy.savez(path, input_name=array)."
            )

    def require_two_shares(self) -> None:
        """Raise unless some samples can tune a result, and others judge it."""
        if not self.shares.can_split:
            distinct = count_rows(self.shares.all)
            lack = f"at least {LEAST_TO_SPLIT} that differ, and --inputs has {distinct}"
            lack = lack if distinct < LEAST_TO_SPLIT else "two batches with different rows, as the batch is fixed"
            raise UsageError(
                f"Samples that tune a result cannot also judge it, so this takes {lack}. Give more, or add --no-verify."
            )

    def _require_labels(self, measured: Verification) -> None:
        """Raise unless every score that may drop was measured."""
        answers = measured.answers
        if answers is None or any(output.problem for output in measured.outputs):
            return
        for name in sorted(self.focus.drops.keys() - {each.name for each in answers.scores if each.before is not None}):
            if not any(name in reading.names for reading in self.bench.plan.readings):
                raise no_such_metric(name, answers)
            lack = "The samples have none that give it. See docs/samples.md for where they go, or give --labels."
            raise UsageError(f"A drop in {name} is measured against labels. {answers.label_problem or lack}")

    def require_fit(self, goal: Goal) -> None:
        """Before any work: raise if a verdict would, for the limits' names, the labels or the number of samples."""
        if self.focus.drops or goal.asked.keys() - {COSINE.name, SQNR.name, AGREE.name}:
            judged = self.held(goal, self.original.view, self.shares.tuning)
            self._require_labels(judged)
            self.require_enough(judged, ROUGHLY)

    def require_enough(self, judged: Verification, doubt: float = 1) -> None:
        """Raise if the samples of the verdict cannot show a limit that the user named.

        If `judged` is of other samples, its counts may be too low by the factor `doubt`.
        """
        scale = count_rows(self.shares.judging) / judged.answers.samples if judged.answers else 1
        for demand in (each for each in judged._demands if each.is_asked and each.score.counts):
            count = round(demand.score.count * scale)
            is_one_each = judged.answers and demand.score.count == judged.answers.samples
            if count * (1 if is_one_each else doubt) < demand.answers_needed:
                held_out = "held-out " if self.shares.have_tuned else ""
                more = math.ceil(count_rows(self.shares.all) * demand.answers_needed / max(count, 1))
                or_twice = "" if self.shares.have_tuned else " (twice as many for `quantize`, which calibrates on half)"
                raise UsageError(
                    f"It takes {demand.answers_needed:,} {held_out}answers to show a goal of {demand}, and these "
                    f"samples give {count:,}. Give about {more:,} samples{or_twice}, or ask for less. "
                    "Nothing was written."
                )

    def held(self, goal: Goal, candidate: ModelView, cases: Sequence[Case]) -> Verification:
        """By these samples alone. Where they have no labels, the default limits stand in for the drops."""
        return held_to(goal, self.focus.drops, self.measure(candidate, cases))

    def verdict(self, candidate: ModelView, goal: Goal) -> Verification:
        """On the samples that did not tune it. It must pass on all of them too, as `check` will try it."""
        shares = self.shares
        if shares.have_tuned:
            self.require_two_shares()
            shares.look_at(_identity(candidate))
        found = self._thorough(goal, candidate, shares.judging)
        self._require_labels(found)
        if found.status == "verified" and shares.have_tuned:
            whole = self._thorough(goal, candidate, shares.all)
            if whole.status != "verified":
                return replace(whole, reason=f"{whole.reason} That is with the samples that tuned it.")
        if found.status == "verified":
            found = self._under_hardship(goal, candidate, found)
        self._original_seconds_then = self.bench.original_seconds
        if found.coverage is None:
            return found
        coverage = replace(
            found.coverage,
            subgraphs_not_run=tuple(self.not_run_in(self.original.view)),
            tuning_samples=count_rows(shares.all) - count_rows(shares.judging),
            looks=max(shares.looks, 1),
        )
        if found.status == "verified" and (branch := self._untried_conversion(candidate)):
            reason = f"No sample takes the {branch}, which was converted. Give samples that do."
            found = replace(found, status="not verified", reason=reason)
        return replace(found, coverage=coverage)

    @property
    def verdict_seconds(self) -> float:
        """About how long the next verdict will take. Batches that the original has newly run, it must run again."""
        shares, run = self.shares, self.bench.run_seconds
        original = (self.bench.original_seconds - self._original_seconds_then) / len(shares.tuning)
        candidate = self._candidate_seconds * self.bench.verdict_pace
        return _CAUTION * ((candidate + original) * len(shares.parts[-1]) + _RUNS_OF_HARDSHIP * run)

    def _thorough(self, goal: Goal, candidate: ModelView, cases: Sequence[Case]) -> Verification:
        """A float16 model is judged with every value rounded, which is not how the CPU provider will run it."""
        found = self.held(goal, candidate, cases)
        if found.status != "verified" or not (needs_rounding(candidate) and found.answers):
            return found
        on_cpu = held_to(goal, self.focus.drops, self.measure(candidate, cases, on_cpu=True))
        if on_cpu.status != "verified":
            return replace(on_cpu, reason=f"{on_cpu.reason} That is as the CPU provider runs float16.")
        return found

    def _under_hardship(self, goal: Goal, candidate: ModelView, found: Verification) -> Verification:
        if _is_stored_answer(candidate) or self.focus.only_as_given or found.coverage is None:
            return found
        typical = self.measure(candidate, self.shares.all)
        try:
            if isinstance(self.bench, WritingBench):
                tried = writing_hardship(self.bench, candidate, self.shares.all, typical)
            else:
                takes = partial(self._takes, candidate)
                tried = under_hardship(self.bench, candidate, self._hard_inputs, takes, typical, goal)
        except Fault as fault:
            return Verification(status="failed", reason=f"{fault}.")
        has_own_measure = self.focus.drops or "agree" in goal.asked
        demands = () if has_own_measure else chain.from_iterable(tried.values())
        coverage = replace(found.coverage, variants=(*found.coverage.variants, *tried))
        return with_demands(replace(found, coverage=coverage), [*found._demands, *demands])

    @cached_property
    def _hard_inputs(self) -> list[tuple[str, Sequence[Feed]]]:
        feeds = [self.bench.feeds(case)[0] for case in evenly(self.shares.all, _SAMPLES_FOR_HARDSHIP)]
        return list(self.bench.plan.padder.hard_inputs(feeds))

    def measure(self, candidate: ModelView, cases: Sequence[Case], on_cpu: bool = False) -> Verification:
        """The figures. It is "verified" if they could be measured, whatever they are."""
        try:
            with running():
                parts = list(self._compared(candidate, cases, on_cpu))
        except OriginalFails as error:
            return Verification(status="not verified", reason=str(error))
        except Fault as fault:
            return Verification(status="failed", reason=f"{fault}.")
        was_batched = any(part.batched for part in parts)
        feels_batch = any(part.batched not in (None, part.alone) for part in parts)
        batch_way = self.bench.plan.batch_way
        sheets = {ALONE: self._summed(part.alone for part in parts)}
        if feels_batch:
            sheets[batch_way] = self._summed(part.batched or part.alone for part in parts)
        is_rounded = needs_rounding(candidate) and not on_cpu
        provider = candidate.model.run_settings.provider
        coverage = Coverage(
            runs=sum(part.runs for part in parts),
            samples=sheets[ALONE].samples,
            given_inputs=tuple(value.name for value in front_of(self.original).view.graph.inputs),
            optimized=True,
            errors_optimized=not is_rounded,
            rounded=is_rounded,
            notes=(*self._notes(was_batched, feels_batch), *target_notes(candidate)),
            provider=provider.name if provider else None,
            variants=(self.bench.plan.padder.kind,) if was_batched else (),
            nearly_constant=sheets[ALONE].differences.nearly_constant,
        )
        headline = batch_way if self.focus.batch and feels_batch else ALONE
        return replace(recorded(sheets, headline), coverage=coverage)

    def _summed(self, sheets: Iterable[Sheet]) -> Sheet:
        total = self.bench.new_sheet()
        for sheet in sheets:
            total.absorb(sheet)
        return total

    def typical_loss(self, candidate: ModelView, cases: Sequence[Case]) -> float:
        """Raises `RunError` if it cannot be measured."""
        measured = self.measure(candidate, cases)
        if not measured.answers:
            raise RunError(measured.reason)
        return measured.answers.typical_loss

    def _compared(self, candidate: ModelView, cases: Sequence[Case], on_cpu: bool) -> Iterator[Sheets]:
        """Each share is batched apart, so that every command makes the same batches."""
        is_whole = cases is self.shares.all
        identity = _identity(candidate)
        is_original = candidate is self.original.view and not on_cpu
        with self.bench.session(*judged_form(candidate, on_cpu)) as session:
            for part in self.shares.parts if is_whole else [cases]:
                key = identity, id(part), on_cpu
                if key not in self._sheets:
                    if self.bench.is_random:
                        session.close()
                    start = perf_counter() - self.bench.original_seconds
                    takes = partial(self._takes, candidate)
                    self._sheets[key] = self.bench.compare(None if is_original else session, part, takes, not is_whole)
                    seconds = (perf_counter() - self.bench.original_seconds - start) / len(part)
                    self._candidate_seconds = seconds / (1 if part is self.shares.tuning else self.bench.verdict_pace)
                yield self._sheets[key]

    def _takes(self, candidate: ModelView, feed: Feed) -> bool:
        """Whether it must run on inputs of these sizes."""
        for value in (value for value in candidate.graph.inputs if value.name in feed):
            sizes = zip(declared_axes(value) or (), feed[value.name].shape, strict=False)
            if value.name not in self._must_stay_open and any(isinstance(a, int) and a != b for a, b in sizes):
                return False
        return not _is_stored_answer(candidate)

    def _notes(self, was_batched: bool, feels_batch: bool) -> Iterator[str]:
        yield from self.original.sizes.sample_notes
        if isinstance(self.bench, WritingBench):
            yield "decoded greedily through the cache, and compared at each step of the original's text"
        elif has_blank_caches(self.original.sizes.values):
            yield "one step only, with a blank cache, so a fault in how the cache is read would not show"
        if self.shares.repeats:
            yield f"{plural(self.shares.repeats, 'sample')} repeated another, and did not count"
        if was_batched:
            how = "not quite those of each sample alone" if feels_batch else "as they are alone"
            yield f"{self.bench.plan.batch_way}, outputs are {how}"

    def not_run_in(self, model: ModelView) -> dict[str, Sequence[Node]]:
        """The nodes of each branch that no sample takes."""
        identity = _identity(model)
        if identity not in self._not_run:
            feeds = (feed for case in self.shares.all for feed in self.bench.feeds(case))
            self._not_run[identity] = subgraphs_not_run(model, feeds)
        return self._not_run[identity]

    def _untried_conversion(self, candidate: ModelView) -> str | None:
        """A branch that no sample takes, if such branches read more narrow weights than the original's."""
        untaken = self.not_run_in(self.original.view)
        if not untaken:
            return None
        before = sum(_narrow_reads(self.original.view, nodes) for nodes in untaken.values())
        branches = self.not_run_in(candidate)
        after = {name: _narrow_reads(candidate, nodes) for name, nodes in branches.items()}
        return max(after, key=after.__getitem__) if sum(after.values()) > before else None


def _identity(candidate: ModelView) -> int:
    return hash(candidate.model.proto.SerializeToString())


def _narrow_reads(view: ModelView, nodes: Sequence[Node]) -> int:
    narrow = {weight.name for weight in view.weights if len(weight.shape) > 1 and weight.dtype not in _WIDE_TYPES}
    return sum(name in narrow for node in nodes if node.op[1] != "Cast" for name in node.inputs)


def _is_stored_answer(candidate: ModelView) -> bool:
    """A model that reads no input is meant for the samples alone."""
    inputs = {value.name for value in candidate.graph.inputs}
    return all(inputs.isdisjoint(node.reads) for node in candidate.graph.nodes)
