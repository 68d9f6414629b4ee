"""Running two models on the same trials, one after the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import TypeAlias

import numpy as np

from onnxlens.editing.editor import Decode
from onnxlens.model.storage import Array
from onnxlens.model.view import ModelView
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, NotInstalled, RunError, SizeError, UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.judge.differences import Differences, Results, arrays_in, require_answer
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.numbers import small_channels
from onnxlens_commands.judge.powers import Powers, Spoilt, cosines
from onnxlens_commands.judge.rounding import deployed_form, judged_session, needs_rounding
from onnxlens_commands.judge.rows import Feed, row_count
from onnxlens_commands.judge.saturation import target_notes
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.verification import Coverage, Fault, Tolerance, Verification, original_fails, running
from onnxlens_commands.rewrites.covering import NOT_FINITE, coverage_of, first_that_runs
from onnxlens_commands.rewrites.evaluating import NOTE, Evaluator
from onnxlens_commands.rewrites.trials import (
    Attempts,
    Trial,
    mask_of,
    other_branches,
    other_contents,
    other_sizes,
    padded,
    sample_trials,
    small_trials,
)

Runner: TypeAlias = Callable[[Feed], Results]

MAX_OPTIMIZED_BYTES = 2**31  # an optimised session holds its own copy of the weights
_RUINED_COSINE = 0.99
_OWN_ROUNDINGS = 4  # a rewrite may move an output this many times as far as the runtime's own optimisation does
_MOST_ROUNDING = 1e-3  # of an output's largest value. What the optimisation changes beyond that is no rounding.
_ROUNDING = 2.0**-22  # what is left where values near 1 cancel


def _least_cosine(expected: Array, actual: Array) -> float:
    """The tolerance follows an output's largest value, so it is blind to faults in much smaller ones."""
    if expected.dtype.kind != "f" or expected.shape != actual.shape:
        return 1
    with suppress(Spoilt), np.errstate(invalid="ignore"):
        if np.nanmax(abs(expected - actual), initial=0) > _ROUNDING:
            whole = cosines(np.array([Powers.of(expected, actual)[:4]]))
            return min(float(whole[0]), small_channels(expected, actual))
    return 1


def unoptimised_session(view: ModelView) -> Session:
    """The graph as it is written, with its random ops seeded."""
    return Session(seeded(view.model), Setup("DISABLE_ALL", provider=view.model.run_settings.provider))


def _runner(session: Session, decode: Decode | None) -> Runner:
    return (lambda feed: decode(feed, session.run(feed))) if decode else session.run


class Comparison:
    """A rewrite is run as it is written, and then optimised. Any other pair is run as it is judged."""

    def __init__(
        self,
        before: SizedModel,
        after: SizedModel,
        tolerance: Tolerance,
        focus: Focus,
        sessions: ExitStack,
        is_rewrite: bool,
        progress: Progress,
        changes_padding: bool = False,
        decoding: tuple[Decode, Decode] | None = None,
    ) -> None:
        self._before, self._tolerance, self._focus, self._progress = before, tolerance, focus, progress
        self._is_rewrite, self._changes_padding = is_rewrite, changes_padding
        self._target_notes = () if is_rewrite else target_notes(after.view) or target_notes(before.view)
        self._is_rounded = not is_rewrite and (needs_rounding(before.view) or needs_rounding(after.view))
        self._can_optimize = before.view.model_bytes <= MAX_OPTIMIZED_BYTES
        views = before.view, after.view
        exact = unoptimised_session if is_rewrite else judged_session
        sides = list(zip(views, decoding or (None, None), strict=True))
        self._old, self._new = (_runner(sessions.enter_context(exact(view)), decode) for view, decode in sides)
        self._fast_old, self._fast_new = (
            _runner(sessions.enter_context(Session(*deployed_form(view))), decode) for view, decode in sides
        )
        self._found_nothing = decoding is not None
        """Whether every answer so far was an empty list, on which both models can rightly agree."""
        self._judged = focus.judged((after if decoding else before).view.graph)
        self._blank = partial(Differences, self._judged, mask=focus.mask)
        self._differences = self._blank(tolerance)
        self._tried: list[Trial] = []
        self._seen: set[object] = set()
        self._rows = 0
        self.ruined: list[tuple[str, float]] = []
        """Judged trial by trial, as one whose outputs are all rounding has a low cosine and no error to speak of."""

    def verdict(self, opened: SizedModel) -> Verification:
        """`opened` has the sizes and settings that are to be varied."""
        try:
            first = self._first_that_runs(small_trials(self._before), RunError)
        except NotInstalled:
            raise
        except RunError as error:
            return Verification(status="not verified", reason=original_fails(error))
        faults = []
        for trial, expected in self._runs(first, opened):
            self._tried.append(trial._replace(feed={}) if trial.sample else trial)  # samples are read again
            try:
                if not self._agree(trial, expected):
                    faults.append((self._tried[-1], "Outputs differ beyond the tolerance"))
                elif self._is_rewrite and self._can_optimize and not faults:
                    self._check_optimized(trial, expected)
            except Fault as fault:
                return self._failed(trial, str(fault))
        found = Verification(
            status="verified",
            outputs=self._differences.outputs,
            sizes=first[0].sizes,
            coverage=self._coverage(optimized=not self._is_rewrite or (self._can_optimize and not faults)),
        )
        if faults:
            return replace(self._failed(*faults[0]), outputs=found.outputs, coverage=found.coverage)
        if not (self._differences.tell_something or self._found_nothing):
            return Verification(status="not verified", reason=NOT_FINITE)
        return found

    def against(self, evaluator: Evaluator, opened: SizedModel) -> Verification:
        """The verdict once more, with this in the original's place."""
        self._old = evaluator.run
        self._seen.clear()
        found = self.verdict(opened)
        return replace(found, coverage=found.coverage and replace(found.coverage, notes=(*found.coverage.notes, NOTE)))

    def _agree(self, trial: Trial, expected: Results) -> bool:
        if self._before.sizes.samples:
            require_answer(trial.sample or self._before.sizes.samples[0].name, trial.feed, expected)
        with running():
            actual = self._answer(self._new, trial, expected)
        self._found_nothing &= not any(array.size for name in self._judged for array in arrays_in(expected[name]))
        is_typical = self._is_typical(trial)
        if is_typical:
            self._rows += row_count(self._before.view.graph, trial.feed, [array.shape for array in arrays_in(expected)])
        if is_typical and self._is_rewrite and not self._focus.mask:
            for name in self._judged:
                least = min(map(_least_cosine, arrays_in(expected[name]), arrays_in(actual.get(name))), default=1)
                if least < _RUINED_COSINE:
                    self.ruined.append((name, least))
        return self._differences.add(trial.feed, expected, actual, is_typical, self._slack(trial, expected, actual))

    def _slack(self, trial: Trial, expected: Results, actual: Results) -> dict[str, float]:
        """A deep model may magnify its own rounding beyond the tolerance. The runtime's optimisation shows how far."""
        is_default = self._tolerance.rtol is None and self._tolerance.atol is None
        if not (self._is_rewrite and self._can_optimize and is_default):
            return {}
        if self._blank(self._tolerance).add(trial.feed, expected, actual, is_typical=False):
            return {}
        own = self._blank(self._tolerance)
        with suppress(RunError, Crash):
            own.add(trial.feed, expected, self._fast_old(trial.feed), is_typical=False)
        errors = {each.name: (each.largest_error or 0, each.largest_value or 0) for each in own.outputs}
        return {name: _OWN_ROUNDINGS * error for name, (error, size) in errors.items() if error < _MOST_ROUNDING * size}

    def _answer(self, run: Runner, trial: Trial, expected: Results) -> Results:
        """Where padded positions may change, they are given the original's values."""
        actual = run(self._focus.candidate_feed(trial.feed, expected))
        mask = mask_of(self._before, trial.feed) if self._changes_padding else None
        if mask is None:
            return actual
        is_padding = trial.feed[mask] == 0
        for name, array in actual.items():
            shapes = getattr(array, "shape", ()), getattr(expected.get(name), "shape", ())
            if shapes[0] == shapes[1] and shapes[0][:2] == is_padding.shape:
                array[is_padding] = expected[name][is_padding]
        return actual

    def _is_typical(self, trial: Trial) -> bool:
        """Beside real samples, made-up ones say nothing of accuracy."""
        is_real = trial.sample is not None or len(self._tried) == 1
        return is_real if self._before.sizes.samples else not trial.is_extreme

    def _failed(self, trial: Trial, reason: str) -> Verification:
        is_first = trial.contents == self._tried[0].contents and not trial.sample
        where = "" if is_first else f", on {trial.sample or trial.contents}"
        return Verification(status="failed", reason=f"{reason}{where}.", sizes=trial.sizes)

    def _runs(self, first: tuple[Trial, Results], opened: SizedModel) -> Iterator[tuple[Trial, Results]]:
        """Each trial that the original runs, with its outputs."""
        yield first
        for done, trial in enumerate(sample_trials(self._before, first[0], start=1), 1):
            self._progress("comparing", done, len(self._before.sizes.samples))
            try:
                yield trial, self._old(trial.feed)
            except RunError as error:
                raise UsageError(f"{self._before.view.model.name} does not run on {trial.sample}. {error}.") from error
        variations = chain(other_contents(self._before, first[0]), other_sizes(opened), other_branches(opened))
        if self._is_rewrite:
            variations = chain(variations, padded(opened, first[0], on_left=self._changes_padding))
        with suppress(SizeError):  # a result that is broken at every size has failed the first trial
            for attempts in variations:
                with suppress(RunError, Crash, UsageError):  # the original need not run on a corner
                    yield self._first_that_runs(attempts, RunError, Crash)

    def _first_that_runs(self, attempts: Attempts, *passed_over: type[Exception]) -> tuple[Trial, Results]:
        new = takewhile(self._is_new, attempts)
        return first_that_runs(new, lambda trial: (trial, self._old(trial.feed)), *passed_over)

    def _is_new(self, trial: Trial) -> bool:
        """It is so only once."""
        kind = trial.contents, *(hash((array.shape, array.tobytes())) for array in trial.feed.values())
        is_new = kind not in self._seen
        self._seen.add(kind)
        return is_new

    def _check_optimized(self, trial: Trial, expected: Results) -> None:
        """Fused kernels round differently, so this raises only for a gross `Fault`, and if the original has none."""
        fault = self._gross_fault(self._fast_new, trial, expected)
        if fault and not self._gross_fault(self._fast_old, trial, expected):
            raise Fault(f"With ONNX Runtime's default optimisation, {fault}")

    def _gross_fault(self, run: Runner, trial: Trial, expected: Results) -> str | None:
        try:
            with running("the result"):
                outputs = self._answer(run, trial, expected)
        except Fault as fault:
            return str(fault)
        loose, strict = self._blank(Tolerance(loose=True)), self._blank(self._tolerance)
        if any(each.add(trial.feed, expected, outputs, is_typical=False) for each in (loose, strict)):
            return None
        worst = max(loose.outputs, key=lambda output: (not output.within_tolerance, output.largest_error or 0))
        by = f" ('{worst.name}' by {worst.largest_error:.3g}; --atol allows more)" if worst.largest_error else ""
        return f"outputs differ{by}"

    def _coverage(self, optimized: bool) -> Coverage:
        later = sample_trials(self._before, self._tried[0], start=1)
        feeds = (trial.feed for trial in chain(self._tried, later) if trial.feed)
        return replace(
            coverage_of(self._before, self._tried, feeds),
            samples=self._rows if self._before.sizes.samples else 0,
            optimized=optimized,
            errors_optimized=not (self._is_rewrite or self._is_rounded),
            rounded=self._is_rounded,
            notes=(*self._before.sizes.sample_notes, *self._target_notes),
            nearly_constant=self._differences.nearly_constant if self._differences.tell_something else (*self._judged,),
        )
