"""Verifying a model whose batch was freed: each sample of a batch must get what the original gives it alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxlens.model.storage import Array
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, NotInstalled, RunError, UsageError
from onnxlens_commands.judge.differences import Differences, Results, arrays_in
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.rounding import deployed_form
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.verification import (
    Coverage,
    Fault,
    Tolerance,
    Verification,
    original_fails,
    running,
)
from onnxlens_commands.rewrites.batch_trials import Batches, Group
from onnxlens_commands.rewrites.comparison import MAX_OPTIMIZED_BYTES, unoptimised_session
from onnxlens_commands.rewrites.covering import NOT_FINITE, coverage_of, first_that_runs
from onnxlens_commands.rewrites.verify import computes_in_half

_RANDOM = "The original draws random numbers, so a sample has no one answer to compare with."


def verify_batches(
    before: SizedModel, after: SizedModel, axes: Mapping[str, int], tolerance: Tolerance, focus: Focus
) -> Verification:
    """`axes` has the batch's axis in each input that holds samples."""
    tolerance = replace(tolerance, half_precision=computes_in_half(before))
    with ExitStack() as sessions:
        return _BatchComparison(before, after, axes, tolerance, focus, sessions).verdict()


class _Run(NamedTuple):
    """A group that the original runs, with what it gave for each feed."""

    group: Group
    expected: Sequence[Results]


class _BatchComparison:
    def __init__(
        self,
        before: SizedModel,
        after: SizedModel,
        axes: Mapping[str, int],
        tolerance: Tolerance,
        focus: Focus,
        sessions: ExitStack,
    ) -> None:
        self._before = before
        self._batches = Batches(before, axes)
        self._old = sessions.enter_context(unoptimised_session(before.view))
        self._new = sessions.enter_context(unoptimised_session(after.view))
        self._fast_old = sessions.enter_context(Session(*deployed_form(before.view)))
        self._fast_new = sessions.enter_context(Session(*deployed_form(after.view)))
        self._can_optimize = before.view.model_bytes <= MAX_OPTIMIZED_BYTES
        judged = focus.judged(before.view.graph)
        self._strict = partial(Differences, judged, tolerance, focus.mask)
        self._loose = partial(Differences, judged, replace(tolerance, loose=True), focus.mask)
        self._differences = self._loose()
        self._rounds_by_batch = False
        self._tried: list[Group] = []
        self._counts: list[int] = []

    def verdict(self) -> Verification:
        try:
            first = self._first_that_runs(self._batches.first())
        except NotInstalled:
            raise
        except RunError as error:
            return Verification(status="not verified", reason=original_fails(error))
        for run in self._runs(first):
            group = run.group
            rows = len(group.feeds) * self._batches.frozen
            few = 3 if self._batches.frozen == 2 else 2  # at the original's own batch, no shape shows its axis
            for count in (1, few, rows) if run is first else (rows,):
                try:
                    # They are reversed, so that none is where the original had it.
                    self._check(run, range(rows)[::-1][:count])
                except Fault as fault:
                    if fault.outputs and self._is_random(run):
                        return Verification(status="not verified", reason=_RANDOM)
                    reason = f"{fault}, in a batch of {count} with {group.trial.sample or group.trial.contents}."
                    return Verification(status="failed", reason=reason, outputs=fault.outputs, sizes=group.trial.sizes)
            self._tried.append(group._replace(feeds=()) if group.given else group)
        if not self._differences.tell_something:
            return Verification(status="not verified", reason=NOT_FINITE)
        outputs, sizes = self._differences.outputs, first.group.trial.sizes
        return Verification(status="verified", outputs=outputs, sizes=sizes, coverage=self._coverage())

    def _runs(self, first: _Run) -> Iterator[_Run]:
        yield first
        for attempts in self._batches.later_samples(first.group.trial):
            try:
                yield self._first_that_runs(attempts)
            except RunError as error:
                raise UsageError(f"{self._before.view.model.name} does not run on a sample. {error}.") from error
        for attempts in self._batches.corners(first.group.trial):
            with suppress(RunError, Crash, UsageError):  # the original need not run on a corner
                yield self._first_that_runs(attempts)

    def _first_that_runs(self, attempts: Iterator[Group]) -> _Run:
        return first_that_runs(attempts, lambda group: _Run(group, list(map(self._old.run, group.feeds))), RunError)

    def _check(self, run: _Run, picked: Sequence[int]) -> None:
        """Raises `Fault` if the result is wrong on a batch of these of the group's samples."""
        self._counts.append(len(picked))
        feed = self._batches.stacked(run.group.feeds, picked)
        results = self._result(feed)
        expected, actual = self._paired(run, picked, results)
        strict = self._strict()
        is_exact = strict.add(feed, expected, actual)
        is_close = self._differences.add(feed, expected, actual, is_typical=not run.group.trial.is_extreme)
        if not is_exact and not (is_close and self._is_rounding(run, picked, results)):
            raise Fault("Outputs differ from those of each sample alone", strict.outputs)
        self._rounds_by_batch |= not is_exact
        if self._can_optimize and not self._agrees_optimized(run, picked, feed):
            raise Fault("With ONNX Runtime's default optimisation, the result fails or its outputs differ")

    def _is_random(self, run: _Run) -> bool:
        feed = run.group.feeds[0]
        return not self._strict().add(feed, run.expected[0], self._old.run(feed))

    def _result(self, feed: Feed) -> Results:
        with running():
            return self._new.run(feed)

    def _is_rounding(self, run: _Run, picked: Sequence[int], results: Results) -> bool:
        """Whether a small error comes only from kernels that sum in another order for a batch.

        Then the original's own batch gives its answer, and no sample's depends on its neighbours or its position.
        """
        frozen = self._batches.frozen
        own = self._batches.stacked(run.group.feeds, range(frozen))
        if not self._strict().add(own, run.expected[0], self._result(own)):
            return False
        count = len(picked)
        copies = [self._result(self._batches.stacked(run.group.feeds, [row] * count)) for row in picked]
        lone = self._result(self._batches.stacked(run.group.feeds, picked[:1]))
        expected = {name: list(_from_copies(name, copies, lone)) for name in results}
        return self._strict().add(self._batches.stacked(run.group.feeds, picked), expected, results)

    def _paired(self, run: _Run, picked: Sequence[int], results: Results) -> tuple[Results, Results]:
        """By output, what the original gave for the picked samples and what the result gave, in one layout."""
        expected = {}
        actual = {}
        for name in run.expected[0]:
            alone = zip(*(arrays_in(each[name]) for each in run.expected), strict=False)
            together = arrays_in(results.get(name))
            pairs = [_lined_up(*each, picked, self._batches.frozen) for each in zip(alone, together, strict=False)]
            expected[name] = [pair[0] for pair in pairs]
            actual[name] = [pair[1] for pair in pairs]
        return expected, actual

    def _agrees_optimized(self, run: _Run, picked: Sequence[int], feed: Feed) -> bool:
        """Fused kernels round differently, so this finds only gross faults, and only where the original has none."""
        loose = self._loose()
        with suppress(RunError):
            if loose.add(feed, *self._paired(run, picked, self._fast_new.run(feed)), is_typical=False):
                return True
        with suppress(RunError):
            pairs = zip(run.group.feeds, run.expected, strict=True)
            return not all(loose.add(one, wanted, self._fast_old.run(one), is_typical=False) for one, wanted in pairs)
        return True

    def _coverage(self) -> Coverage:
        frozen = self._batches.frozen
        how = "alone" if frozen == 1 else f"in a batch of {frozen}"
        notes = [f"each sample against the original's answer to it {how}"]
        if self._rounds_by_batch:
            notes.append("a batch rounds otherwise than one sample; no answer depends on its neighbours or position")
        feeds = (feed for group in self._tried for feed in group.feeds[:1])
        return replace(
            coverage_of(self._before, [group.trial for group in self._tried], feeds, self._counts),
            samples=sum(group.given for group in self._tried),
            optimized=self._can_optimize,
            notes=(*notes, *self._before.sizes.sample_notes),
            nearly_constant=self._differences.nearly_constant,
        )


def _lined_up(alone: Sequence[Array], together: Array, picked: Sequence[int], frozen: int) -> tuple[Array, Array]:
    """What the original gave for the picked samples, laid out as the result must give it, and what that gave."""
    one = alone[0]
    if any(each.shape != one.shape for each in alone):
        return np.concatenate(alone, axis=None), together
    for axis, size in enumerate(one.shape):
        grown = (*one.shape[:axis], size // frozen * len(picked), *one.shape[axis + 1 :])
        is_its_axis = size == frozen or together.shape != one.shape
        if size % frozen == 0 and together.shape == grown and is_its_axis:
            rows = [row for each in alone for row in np.split(each, frozen, axis)]
            return np.concatenate([rows[index] for index in picked], axis), together
    if together.shape == (len(picked), *one.shape) and frozen == 1:  # a Squeeze drops a batch of one
        return np.stack([alone[index] for index in picked]), together
    # An output without a batch must be right for every sample.
    return np.stack([alone[index // frozen] for index in picked]), np.stack([together] * len(picked))


def _from_copies(name: str, copies: Sequence[Results], lone: Results) -> Iterator[Array]:
    """An output for a batch, pieced together from batches that each hold copies of one of its samples.

    Each row is taken from the position before its own. `lone` is for one sample, and shows the batch's axis.
    """
    for one, *arrays in zip(arrays_in(lone[name]), *(arrays_in(each[name]) for each in copies), strict=True):
        axis = next((axis for axis, size in enumerate(one.shape) if size != arrays[0].shape[axis]), None)
        if axis is None:
            yield arrays[0]
        else:
            rows = [np.split(array, len(arrays), axis)[position - 1] for position, array in enumerate(arrays)]
            yield np.concatenate(rows, axis)
