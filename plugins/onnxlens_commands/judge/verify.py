"""Running two models on the same trials, and giving the verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain

from onnxlens.runtime.compare import Differences, Outputs, arrays_in
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.measure import subgraphs_not_run
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, OutOfMemory, RunError, SizeError, UsageError, unknown_name
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.trials import (
    Attempts,
    Trial,
    other_branches,
    other_contents,
    other_sizes,
    sample_trials,
    small_trials,
)
from onnxlens_commands.judge.verification import Coverage, Tolerance, Verification

_MAX_OPTIMIZED_BYTES = 2**31  # an optimised session holds its own copy of the weights


def compare_models(
    before: SizedModel,
    after: SizedModel,
    tolerance: Tolerance,
    mask: str | None = None,
    progress: Progress = no_progress,
) -> Verification:
    """Whether two models agree as deployed, at the given sizes. Their order makes no difference to the tolerance."""
    if mask is not None and mask not in before.inference.inputs:
        raise unknown_name("input", mask, before.inference.inputs)
    tolerance = replace(tolerance, half_precision=_computes_in_half(before) or _computes_in_half(after))
    with ExitStack() as sessions:
        return _Comparison(before, after, tolerance, sessions, False, mask, progress).verdict(before)


def verify_rewrite(before: SizedModel, after: SizedModel, tolerance: Tolerance) -> Verification:
    """Whether a rewrite can stand in for its original: at any size that it accepts, and however it is optimised."""
    given = before.sizes
    rankless = (value.name for value in after.view.graph.inputs if not value.type.tensor_type.HasField("shape"))
    kept = {*rankless, *(name for name, value in given.values.items() if value.size > 1)}
    shapes = {name: shape for name, shape in before.at_reference.sizes.shapes.items() if name in kept}
    opened = after.at(replace(given, dims={}, shapes=shapes, shared=True))
    tolerance = replace(tolerance, half_precision=_computes_in_half(before))
    with ExitStack() as sessions:
        return _Comparison(before, after, tolerance, sessions, is_rewrite=True).verdict(opened)


def _computes_in_half(model: SizedModel) -> bool:
    return any(tensor.dtype == "float16" for step in model.inference.body.all_steps() for tensor in step.view.outputs)


class _Comparison:
    def __init__(
        self,
        before: SizedModel,
        after: SizedModel,
        tolerance: Tolerance,
        sessions: ExitStack,
        is_rewrite: bool,
        mask: str | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self._mask, self._progress = mask, progress
        models = seeded(before.view.model), seeded(after.view.model)
        setup = Setup("DISABLE_ALL" if is_rewrite else "ENABLE_ALL")
        self._old, self._new = (sessions.enter_context(Session(model, setup)) for model in models)
        self._is_rewrite, self._can_optimize = is_rewrite, before.view.model_bytes <= _MAX_OPTIMIZED_BYTES
        self._fast_old, self._fast_new = (sessions.enter_context(Session(m, Setup("ENABLE_ALL"))) for m in models)
        self._before, self._tolerance, self._differences = before, tolerance, Differences(tolerance)
        self._tried: list[Trial] = []
        self._seen: set[object] = set()

    def verdict(self, opened: SizedModel) -> Verification:
        """`opened` has the sizes and settings that are to be varied."""
        try:
            first = self._first_that_runs(small_trials(self._before), RunError)
        except RunError as error:
            return Verification(status="not verified", reason=f"The original does not run. {error}.")
        faults = []
        for trial, expected in self._runs(first, opened):
            self._tried.append(trial._replace(feed={}) if trial.sample else trial)  # samples are read again
            try:
                if not self._agree(trial, expected):
                    faults.append((self._tried[-1], "Outputs differ beyond the tolerance"))
                elif (
                    self._is_rewrite
                    and self._can_optimize
                    and not faults
                    and (fault := self._optimized_fault(trial, expected))
                ):
                    return self._failed(trial, f"With ONNX Runtime's default optimisation, {fault}")
            except OutOfMemory:
                raise
            except (RunError, Crash) as error:
                return self._failed(trial, f"The result does not run. {str(error).rstrip('.')}")
        found = Verification(
            status="verified",
            outputs=self._differences.outputs,
            sizes=first[0].sizes,
            coverage=self._coverage(optimized=not self._is_rewrite or (self._can_optimize and not faults)),
        )
        if faults:
            return replace(self._failed(*faults[0]), outputs=found.outputs, coverage=found.coverage)
        if not self._differences.tell_something:
            return Verification(status="not verified", reason="No output is finite. Give real inputs with --inputs.")
        return found

    def _agree(self, trial: Trial, expected: Outputs) -> bool:
        mask = None if self._mask is None else trial.feed[self._mask]
        if mask is not None and all(a.shape[: mask.ndim] != mask.shape for a in arrays_in(list(expected.values()))):
            raise UsageError(f"No output has the axes of '{self._mask}', {list(mask.shape)}. Leave out --mask.")
        return self._differences.add(expected, self._new.run(trial.feed), not trial.is_extreme, mask)

    def _failed(self, trial: Trial, reason: str) -> Verification:
        is_first = trial.contents == self._tried[0].contents and not trial.sample
        where = "" if is_first else f", on {trial.sample or trial.contents}"
        return Verification(status="failed", reason=f"{reason}{where}.", sizes=trial.sizes)

    def _runs(self, first: tuple[Trial, Outputs], opened: SizedModel) -> Iterator[tuple[Trial, Outputs]]:
        """Each trial that the original runs, with its outputs."""
        yield first
        for done, trial in enumerate(sample_trials(self._before, first[0], start=1), 1):
            self._progress("comparing", done, len(self._before.sizes.samples))
            try:
                yield trial, self._old.run(trial.feed)
            except RunError as error:
                raise UsageError(f"{self._before.view.model.name} does not run on {trial.sample}. {error}.") from error
        variations = chain(other_contents(self._before, first[0]), other_sizes(opened), other_branches(opened))
        with suppress(SizeError):  # a result that is broken at every size has failed the first trial
            for attempts in variations:
                with suppress(RunError, Crash, UsageError):  # the original need not run on a corner
                    yield self._first_that_runs(attempts, RunError, Crash)

    def _first_that_runs(self, attempts: Attempts, *passed_over: type[Exception]) -> tuple[Trial, Outputs]:
        errors = []
        for trial in attempts:
            if (kind := (trial.contents, *(hash((a.shape, a.tobytes())) for a in trial.feed.values()))) in self._seen:
                break
            self._seen.add(kind)
            try:
                return trial, self._old.run(trial.feed)
            except passed_over as error:
                errors.append(error)
        raise errors[0] if errors else RunError("There is nothing new to try")

    def _optimized_fault(self, trial: Trial, expected: Outputs) -> str | None:
        """Fused kernels round differently, so this finds only gross faults, and only where the original has none."""

        def fault(session: Session) -> str | None:
            try:
                outputs = session.run(trial.feed)
            except OutOfMemory:
                raise
            except (RunError, Crash) as error:
                return f"the result does not run. {str(error).rstrip('.')}"
            differences = Differences(Tolerance(approximate=True))
            if differences.add(expected, outputs) or Differences(self._tolerance).add(expected, outputs):
                return None
            worst = max(
                differences.outputs, key=lambda output: (not output.within_tolerance, output.largest_error or 0)
            )
            by = f" ('{worst.name}' by {worst.largest_error:.3g}; --atol allows more)" if worst.largest_error else ""
            return f"outputs differ{by}"

        found = fault(self._fast_new)
        return found if found and not fault(self._fast_old) else None

    def _coverage(self, optimized: bool) -> Coverage:
        sizes, given, view = defaultdict(set), self._before.sizes.values, self._before.view
        for name, size in (item for trial in self._tried for item in trial.sizes.items()):
            sizes[name].add(size)
        made_up = tuple(name for name in self._before.inference.inputs if name not in given)
        later = sample_trials(self._before, self._tried[0], start=1)
        return Coverage(
            samples=len(self._before.sizes.samples),
            runs=len(self._tried),
            sizes={name: tuple(sorted(values)) for name, values in sizes.items()},
            given_inputs=tuple(name for name in self._before.inference.inputs if name in given),
            made_up_inputs=made_up,
            contents=tuple(dict.fromkeys(trial.contents for trial in self._tried if made_up)),
            optimized=optimized,
            errors_optimized=not self._is_rewrite,
            subgraphs_not_run=tuple(
                subgraphs_not_run(view, (trial.feed for trial in chain(self._tried, later) if trial.feed))
            ),
            nearly_constant=self._differences.nearly_constant,
        )
