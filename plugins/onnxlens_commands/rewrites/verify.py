"""Running two models on the same trials, and giving the verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from onnxlens.editing.transform import Decode
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.storage import Array
from onnxlens.model.view import ModelView
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.measure import subgraphs_not_run
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, NotInstalled, OutOfMemory, RunError, SizeError, UsageError
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.folders.parting import files_in_use, is_joined
from onnxlens_commands.judge.differences import Differences, Results, arrays_in, require_answer
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.numbers import small_channels
from onnxlens_commands.judge.powers import Powers, Spoilt, cosines
from onnxlens_commands.judge.rounding import deployed_form, has_float16, judged_session, needs_rounding
from onnxlens_commands.judge.rows import Feed, open_batches, row_count
from onnxlens_commands.judge.saturation import target_notes
from onnxlens_commands.judge.seeding import seeded
from onnxlens_commands.judge.shares import Shares, piece
from onnxlens_commands.judge.verification import Coverage, Tolerance, Verification, original_fails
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
_MOST_ROWS = 16
_OWN_ROUNDINGS = 4
_MOST_ROUNDING = 1e-3  # of an output's largest value. What the optimisation changes beyond that is no rounding.
_ROUNDING = 2.0**-22  # what is left where values near 1 cancel


def compare_models(
    before: SizedModel, after: SizedModel, tolerance: Tolerance, focus: Focus, progress: Progress = no_progress
) -> Verification:
    """Whether two models agree as deployed, at the given sizes. Their order makes no difference to the tolerance."""
    if is_joined(before.view.model):
        return _file_by_file(
            before, after, partial(compare_models, tolerance=tolerance, focus=Focus(), progress=progress)
        )
    tolerance = replace(tolerance, half_precision=computes_in_half(before) or computes_in_half(after))
    with ExitStack() as sessions:
        return _Comparison(before, after, tolerance, focus, sessions, False, progress).verdict(before)


def verify_rewrite(
    before: SizedModel,
    after: SizedModel,
    tolerance: Tolerance,
    focus: Focus,
    progress: Progress = no_progress,
    *,
    changes_padding: bool = False,
    decoding: tuple[Decode, Decode] | None = None,
    converts: Collection[str] = (),
) -> Verification:
    """Whether a rewrite can stand in for its original: at any size that it accepts, and however it is optimised.

    With a `decoding`, the outputs of each are decoded first, into arrays that are named as the rewrite's outputs.
    `converts` has the types that the rewrite sets out to replace.
    """
    if is_joined(before.view.model):
        settings: dict[str, Any] = {"tolerance": tolerance, "progress": progress, "changes_padding": changes_padding}
        return _file_by_file(before, after, partial(verify_rewrite, focus=Focus(), **settings))
    before, after = in_small_batches(before, after)
    given = before.sizes
    is_cut = _input_names(before) != _input_names(after)
    taker = before if is_cut else after
    rankless = (value.name for value in taker.view.graph.inputs if not value.type.tensor_type.HasField("shape"))
    kept = {*rankless, *(name for name, value in given.values.items() if value.size > 1)}
    shapes = {name: shape for name, shape in before.at_reference.sizes.shapes.items() if name in kept}
    opened = taker.at(replace(given, dims={}, shapes=shapes, shared=True))
    lost = _rare_floats(before).intersection(converts) - _rare_floats(after)
    is_half = computes_in_half(before) or bool(_half_inputs(after) - _half_inputs(before)) or "bfloat16" in lost
    tolerance = replace(tolerance, half_precision=is_half, was_bfloat16="bfloat16" in lost)
    with ExitStack() as sessions:
        comparison = _Comparison(before, after, tolerance, focus, sessions, True, progress, changes_padding, decoding)
        found = comparison.verdict(opened)
        if found.status == "not verified" and lost and before.view.model_bytes < MAX_OPTIMIZED_BYTES:
            evaluated = comparison.against(sessions.enter_context(Evaluator(before.view.model)), opened)
            found = evaluated if evaluated.outputs else found
    if found.status != "verified" or (tolerance.rtol, tolerance.atol) != (None, None) or tolerance.half_precision:
        return found
    for name, cosine in comparison.ruined:
        reason = f"'{name}', or a part of it, is small but wrong: its cosine is {cosine:.3f}."
        return replace(found, status="failed", reason=reason)
    return found


def _input_names(model: SizedModel) -> set[str]:
    return {value.name for value in model.view.graph.inputs}


def _rare_floats(model: SizedModel) -> set[str]:
    """Those that it stores or takes, of the types that ONNX Runtime has few kernels for."""
    taken = (dtype_name(value.type.tensor_type.elem_type) for value in model.view.graph.inputs)
    return {"bfloat16", "float64"} & {*taken, *(weight.dtype for weight in model.view.weights)}


def _half_inputs(model: SizedModel) -> set[str]:
    return {value.name for value in model.view.graph.inputs if value.type.tensor_type.elem_type == TensorProto.FLOAT16}


def _file_by_file(
    before: SizedModel, after: SizedModel, verdict: Callable[[SizedModel, SizedModel], Verification]
) -> Verification:
    """Of the files that a program loads from a folder. The first gets the samples, and the others made-up inputs."""
    old, new = before.view.model, after.view.model
    if not (is_joined(old) and is_joined(new) and old.sources.keys() == new.sources.keys()):
        return Verification(status="not verified", reason="Their files are not alike. Give real samples with --inputs.")
    verdicts: list[Verification] = []
    for (held, first), second in zip(files_in_use(old).items(), files_in_use(new).values(), strict=True):
        sizes = replace(Sizes() if verdicts else before.sizes, shared=True)
        found = verdict(before.beside(first, sizes), before.beside(second, sizes))
        file = old.sources[held].name
        outputs = tuple(replace(each, name=f"{file}: {each.name}") for each in found.outputs)
        if found.status != "verified":
            return replace(found, outputs=outputs, reason=f"In {file}: {found.reason}")
        verdicts.append(replace(found, outputs=outputs))
    coverages = [each.coverage for each in verdicts if each.coverage]
    return replace(
        verdicts[0],
        outputs=tuple(output for each in verdicts for output in each.outputs),
        coverage=reduce(Coverage.plus, coverages),
    )


def in_small_batches(before: SizedModel, after: SizedModel) -> tuple[SizedModel, SizedModel]:
    """A stack of rows is run a few at a time, where both models allow it."""
    samples: list[Sample] = []
    shares = Shares(before)
    for sample in before.sizes.samples if shares.are_real else ():
        feed = before.feed(sample)
        is_large = any(array.ndim and len(array) > _MOST_ROWS for array in feed.values())
        rows, axes = shares.rows_in(feed) if is_large else (1, {})
        if not axes or open_batches(after.view.graph, feed, rows) != axes:
            if not samples:
                return before, after
            samples.append(sample)
            continue
        starts = range(0, rows, _MOST_ROWS)
        samples += [piece(sample, axes, range(start, min(start + _MOST_ROWS, rows)), rows) for start in starts]
    if not samples:
        return before, after
    first = before.feed(samples[0])
    shapes = {name: array.shape for name, array in first.items()}
    sizes = replace(before.sizes, dims={}, shapes=shapes, values=first, samples=samples)
    return before.at(sizes), after.at(sizes)


def _least_cosine(expected: Array, actual: Array) -> float:
    """The tolerance follows an output's largest value, so it is blind to faults in much smaller ones."""
    if expected.dtype.kind != "f" or expected.shape != actual.shape:
        return 1
    with suppress(Spoilt), np.errstate(invalid="ignore"):
        if np.nanmax(abs(expected - actual), initial=0) > _ROUNDING:
            whole = cosines(np.array([Powers.of(expected, actual)[:4]]))
            return min(float(whole[0]), small_channels(expected, actual))
    return 1


def computes_in_half(model: SizedModel) -> bool:
    """Whether any node makes a float16 value."""
    tensors = (
        (tensor for step in model.inference.body.all_steps() for tensor in step.view.outputs)
        if has_float16(model.view)
        else ()
    )
    return any(tensor.dtype == "float16" for tensor in tensors)


def unoptimised_session(view: ModelView) -> Session:
    """The graph as it is written, with its random ops seeded."""
    return Session(seeded(view.model), Setup("DISABLE_ALL", provider=view.model.run_settings.provider))


def _runner(session: Session, decode: Decode | None) -> Runner:
    return (lambda feed: decode(feed, session.run(feed))) if decode else session.run


class _Comparison:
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
        if not (self._differences.tell_something or self._found_nothing):
            return Verification(status="not verified", reason="No output is finite. Give real inputs with --inputs.")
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
        actual = self._answer(self._new, trial, expected)
        self._found_nothing &= not any(array.size for name in self._judged for array in arrays_in(expected[name]))
        is_typical = self._is_typical(trial)
        graph = self._before.view.graph
        if is_typical:
            self._rows += row_count(graph, trial.feed, [array.shape for array in arrays_in(expected)])
        for name in self._judged if self._is_rewrite and is_typical and not self._focus.mask else ():
            least = min(map(_least_cosine, arrays_in(expected[name]), arrays_in(actual.get(name))), default=1)
            self.ruined += [(name, least)] if least < _RUINED_COSINE else []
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
        errors = []
        for trial in attempts:
            if (kind := (trial.contents, *(hash((a.shape, a.tobytes())) for a in trial.feed.values()))) in self._seen:
                break
            self._seen.add(kind)
            try:
                return trial, self._old(trial.feed)
            except passed_over as error:
                errors.append(error)
        raise errors[0] if errors else RunError("There is nothing new to try")

    def _optimized_fault(self, trial: Trial, expected: Results) -> str | None:
        """Fused kernels round differently, so this finds only gross faults, and only where the original has none."""

        def fault(run: Runner) -> str | None:
            try:
                outputs = self._answer(run, trial, expected)
            except OutOfMemory:
                raise
            except (RunError, Crash) as error:
                return f"the result does not run. {str(error).rstrip('.')}"
            differences = self._blank(Tolerance(loose=True))
            strict = self._blank(self._tolerance)
            if any(each.add(trial.feed, expected, outputs, is_typical=False) for each in (differences, strict)):
                return None
            worst = max(
                differences.outputs, key=lambda output: (not output.within_tolerance, output.largest_error or 0)
            )
            by = f" ('{worst.name}' by {worst.largest_error:.3g}; --atol allows more)" if worst.largest_error else ""
            return f"outputs differ{by}"

        found = fault(self._fast_new)
        return found if found and not fault(self._fast_old) else None

    def _coverage(self, optimized: bool) -> Coverage:
        sizes = defaultdict(set)
        given = self._before.sizes.values
        view = self._before.view
        for name, size in (item for trial in self._tried for item in trial.sizes.items()):
            sizes[name].add(size)
        provider = view.model.run_settings.provider
        made_up = tuple(name for name in self._before.inference.inputs if name not in given)
        later = sample_trials(self._before, self._tried[0], start=1)
        return Coverage(
            samples=self._rows if self._before.sizes.samples else 0,
            runs=len(self._tried),
            sizes={name: tuple(sorted(values)) for name, values in sizes.items()},
            given_inputs=tuple(name for name in self._before.inference.inputs if name in given),
            made_up_inputs=made_up,
            contents=tuple(dict.fromkeys(trial.contents for trial in self._tried if made_up)),
            optimized=optimized,
            errors_optimized=not (self._is_rewrite or self._is_rounded),
            rounded=self._is_rounded,
            notes=(*self._before.sizes.sample_notes, *self._target_notes),
            provider=provider.name if provider else None,
            subgraphs_not_run=tuple(
                subgraphs_not_run(view, (trial.feed for trial in chain(self._tried, later) if trial.feed))
            ),
            nearly_constant=self._differences.nearly_constant if self._differences.tell_something else (*self._judged,),
        )
