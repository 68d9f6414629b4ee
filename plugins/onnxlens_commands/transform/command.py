"""Applying transforms, proving that the model still computes the same, and saving it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Unpack

from onnxlens.algebra import dims
from onnxlens.editing.editor import Decode
from onnxlens.editing.transform import Transform
from onnxlens.given import Given, JudgeArguments, takes
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.model.save import without_scratch
from onnxlens.model.storage import Model
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, ModelError, SizeError, UsageError
from onnxlens.support.files import FilePath
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.records import outside_plugins
from onnxlens_commands.folders.opening import as_one, open_model, place_of, sample_files, save_model
from onnxlens_commands.folders.parting import deployed_size
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.shares import Shares, evenly
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.releases.needs import NewerRuntime
from onnxlens_commands.rewrites.batches import verify_batches
from onnxlens_commands.rewrites.validity import new_checker_error
from onnxlens_commands.timing.deadline import Deadline
from onnxlens_commands.transform.affording import affordable_shares, time_for
from onnxlens_commands.transform.application import Application, Named, Outcome, Request
from onnxlens_commands.transform.declarations import differ_only_in_notes, redeclares, resized, undeclared
from onnxlens_commands.transform.ends import counterpart
from onnxlens_commands.transform.report import CAN_SKIP, Snapshot, TransformReport, VerificationError
from onnxlens_commands.transform.shrunk import cautions
from onnxlens_commands.transform.verdict import Standard

_CUT_SHORT = "The time ran out during the search. Raise --seconds to let it finish."


@takes(JudgeArguments)
def transform(
    model: ModelSource,
    transforms: Named | Sequence[Request],
    output: str | os.PathLike[str] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    verify: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    external_data: bool = False,
    max_samples: int | None = None,
    seconds: float | None = None,
    **arguments: Unpack[JudgeArguments],
) -> TransformReport:
    """Apply transforms in order, verify once and save once. The size arguments are those of `cost`.

    Args:
        transforms: One name, or a list whose items are names or `(name, options)` pairs.
        output: Where to save. Without it nothing is written; the report's `to_proto()` has the result.
        options: The options of a single transform.
        verify: Run before and after in ONNX Runtime, and compare.
        rtol, atol: The error allowed. By default it follows from each output's type.
        external_data: Put weights in `<output>.data` even if the input held them itself.
        max_samples: Use no more than so many of `inputs`, taken evenly.
        seconds: End within this time, with as many samples as fit and the best that a search has found.

    Raises:
        VerificationError: The result could not be verified, so nothing was written. It holds the report.
    """
    given = Given.of(arguments)
    deadline = Deadline(seconds, given.progress)
    if not isinstance(transforms, str | Transform) and options:
        raise UsageError("With a list of transforms, give each its options as a (name, options) pair.")
    requests = [(transforms, options or {})] if isinstance(transforms, str | Transform) else transforms
    if not verify and (rtol, atol) != (None, None):
        raise UsageError("rtol and atol are for verifying, so they do nothing with --no-verify.")
    steps = [Application.of(each, given.registry) for each in requests]
    if max_samples is not None and max_samples < 1:
        raise UsageError("max_samples must be 1 or more.")
    source = _opened(given, model, output, steps)
    focus = Focus.of(arguments).limiting([name for step in steps if step.goal for name in step.goal.asked])
    job = Job(source, steps, focus, deadline, max_samples, sample_files(arguments))
    return job.run(Path(output) if output else None, Tolerance(rtol, atol) if verify else None, external_data)


def _opened(given: Given, model: ModelSource, output: FilePath | None, steps: Sequence[Application]) -> SizedModel:
    """A transform of the ends reads --task and --preprocess itself, so they need no samples."""
    if given.arguments.get("inputs") or not any(step.transform.changes_ends for step in steps):
        return open_model(given, model, output=output)
    source = open_model(given.but(task=None, preprocess=None), model, output=output)
    if not given.arguments.get("preprocess"):
        return source
    named = Path(given.arguments["preprocess"])
    if not named.exists():
        raise UsageError(f"--preprocess names {named}, which does not exist. Check the path.")
    folders = [named if named.is_dir() else named.parent, *source.folders]
    return source.at(replace(source.sizes, preprocess=named, folders=folders))


@dataclass(frozen=True)
class Job:
    """Transforms to apply to a model in order."""

    source: SizedModel
    steps: Sequence[Application]
    focus: Focus
    progress: Progress = no_progress
    max_samples: int | None = None
    sample_files: Sequence[Path] = ()

    def run(self, output: Path | None, tolerance: Tolerance | None, external_data: bool = False) -> TransformReport:
        """Without a tolerance nothing is run, and without an output nothing is written."""
        original = self.source.view.model
        with original.workspace.emptied_after():
            report = self._in_time([Standard(steps, tolerance) for steps in _stages(self.steps)])
            if output and report._is_accepted:
                return self._saved(report, output, external_data)
            report = replace(report, _result=without_scratch(report._result))
        if not report._is_accepted:
            raise VerificationError(report)
        return report

    def _saved(self, report: TransformReport, output: Path, external_data: bool) -> TransformReport:
        self._tell("saving", len(self.steps) + 1)
        save_model(report._result, output, self.source.view.model, external_data, self.sample_files)
        written = self.source.beside(as_one(output)).view
        after = report.after and replace(report.after, model_bytes=written.model_bytes)
        return replace(report, output=str(output), after=after, _result=written.model)

    def _in_time(self, stages: Sequence[Standard]) -> TransformReport:
        deadline = Deadline.of(self.progress)
        with deadline.keeping(deadline.time_to_save(self.source.view.model_bytes)):
            report = self._in_stages(stages, deadline)
            if deadline.has_cut_short:
                report = replace(report, notes=(*report.notes, _CUT_SHORT))
            return report
        raise UsageError(
            f"{deadline.seconds:g} s were too few for a verified result. Raise --seconds. Nothing was written."
        )

    def _in_stages(self, stages: Sequence[Standard], deadline: Deadline) -> TransformReport:
        """Each stage is held against the result of the one before it."""
        first, *later = stages
        report = replace(self, steps=first.steps)._tried(first, deadline)
        if not (later and report._is_accepted):
            return report
        rest = replace(self, source=counterpart(self.source, report._result))._in_stages(later, deadline)
        is_idle = rest.verification.status == "unchanged"
        return replace(
            rest,
            applied=(*report.applied, *rest.applied),
            verification=report.verification if is_idle else rest.verification,
            before=report.before,
            reference_sizes=report.reference_sizes,
            newer_runtime=rest.newer_runtime or report.newer_runtime,
            plugins=tuple(dict.fromkeys((*report.plugins, *rest.plugins))),
            notes=(*report.notes, *rest.notes),
            cautions=(*report.cautions, *rest.cautions),
        )

    def _tried(self, standard: Standard, deadline: Deadline) -> TransformReport:
        may_resize = any(step.transform.fixes_shapes for step in self.steps)
        before = (resized(self.source) if may_resize else self.source).runnable
        if self.max_samples:
            shares = Shares(before, deadline, self.max_samples)
        else:
            shares = affordable_shares(before, deadline, self.focus, (step.goal for step in self.steps if step.goal))
        most = self.max_samples or shares.limit
        before = before.at(replace(before.sizes, samples=evenly(before.sizes.samples, most)))
        with Judge(before, self.focus, self.progress, shares) as judge:
            outcomes = self._applied(judge, verify=standard.tolerance is not None)
            result = outcomes[-1].model if outcomes else before.view.model
            self._tell("verifying", len(self.steps))
            after, verification = self._verify(judge, result, standard, outcomes)
        reference = before.at_reference
        old = new = _snapshot(reference, self.source.view.model_bytes)
        if after and after is not before:
            sized = counterpart(reference, after) if self._changes_ends else after.at(reference.sizes)
            new = _snapshot(sized, deployed_size(result))
        is_changed = verification.status != "unchanged"
        changing = (step.transform for step, each in zip(self.steps, outcomes, strict=True) if each.applied.changes)
        return TransformReport(
            newer_runtime=NewerRuntime.of(before, after) if after and is_changed else None,
            model=before.view.model.name,
            applied=tuple(outcome.applied for outcome in outcomes),
            verification=verification,
            before=old,
            after=new if after else None,
            reference_sizes=before.input_sizes,
            plugins=outside_plugins(step.transform for step in self.steps),
            notes=(time_for(shares),) if most and not self.max_samples else (),
            cautions=cautions(changing, verification) if verification.status != "failed" else (),
            _result=result,
            _source=place_of(before.view.model),
        )

    def _applied(self, judge: Judge, verify: bool) -> list[Outcome]:
        """Each step is tuned against what the one before it gave. All draw on the same shares of the samples."""
        outcomes: list[Outcome] = []
        for done, step in enumerate(self.steps):
            self._tell(step.transform.name, done)
            if not outcomes:
                outcomes.append(step.apply(self.source, judge, verify))
                continue
            model = self.source.beside(outcomes[-1].model)
            with Judge(model.runnable, self.focus, self.progress, judge.shares) as own:
                outcomes.append(step.apply(model, own, verify))
        return outcomes

    def _verify(
        self, judge: Judge, result: Model, standard: Standard, outcomes: Sequence[Outcome]
    ) -> tuple[SizedModel | None, Verification]:
        """The result, if it opens, and the verdict on it."""
        before = judge.original
        frees_batch = any(outcome.batch_axes for outcome in outcomes) and standard.tolerance is not None
        if result.proto == before.view.model.proto and not frees_batch:
            return before, Verification(status="unchanged", reason="The model is unchanged, so nothing was run.")
        after = None
        try:
            after = counterpart(before, result) if self._changes_ends else self.source.beside(result)
            error = new_checker_error(before.view.model, result)
        except ModelError as broken:
            error = str(broken)
        if error or after is None:
            return after, Verification(status="failed", reason=f"The result is not a valid model. {error}")
        if not frees_batch and differ_only_in_notes(result, before.view.model):
            return after, Verification(status="unchanged", reason="Only notes changed, so nothing was run.")
        try:
            if frees_batch:
                return after, self._verify_freed(judge, result, standard, outcomes)
            return after, self._verdict(judge, after, standard, outcomes[-1].decoding)
        except Crash as crash:
            raise type(crash)(f"{crash} Nothing was written. {CAN_SKIP}") from None

    def _verdict(
        self, judge: Judge, after: SizedModel, standard: Standard, decoding: tuple[Decode, Decode] | None
    ) -> Verification:
        """What is falsely declared can keep the original from running. Its nodes can still judge a mend of that."""
        found = standard.verdict(judge, after, decoding)
        original = judge.original.view.model
        if found.status != "not verified" or not redeclares(original, after.view.model):
            return found
        with Judge(judge.original.beside(undeclared(original)), self.focus, self.progress, judge.shares) as bare:
            return standard.verdict(bare, after)

    def _verify_freed(
        self, judge: Judge, result: Model, standard: Standard, outcomes: Sequence[Outcome]
    ) -> Verification:
        """The original cannot judge a batch, so later steps are held against the model that the first one freed."""
        first, *later = outcomes
        freed = self.source.beside(first.model).runnable
        tolerance = standard.tolerance or Tolerance()
        found = verify_batches(judge.original, freed, first.batch_axes or {}, tolerance, self.focus)
        if found.status != "verified" or result.proto == first.model.proto:
            return found
        with Judge(freed, self.focus, self.progress, judge.shares) as own:
            _, rest = self._verify(own, result, standard, later)
        return found if rest.status == "unchanged" else rest

    @property
    def _changes_ends(self) -> bool:
        return any(step.transform.changes_ends for step in self.steps)

    def _tell(self, what: str, done: int) -> None:
        self.progress(what, done, len(self.steps) + 2)


def _stages(steps: Sequence[Application]) -> list[Sequence[Application]]:
    """A step that changes the inputs or the outputs is verified alone."""
    stages: list[Sequence[Application]] = []
    for changes_ends, group in groupby(steps, lambda step: step.transform.changes_ends):
        alike = list(group)
        stages += [[step] for step in alike] if changes_ends else [alike]
    if sum(any(step.goal and not step.transform.changes_ends for step in stage) for stage in stages) > 1:
        raise UsageError("Lossy steps are judged together, so put none that changes the ends between two of them.")
    return stages or [[]]


def _snapshot(model: SizedModel, size: int) -> Snapshot:
    try:
        macs = dims.total(row.macs for row in model.costs.rows) if model.costs.complete else None
    except SizeError:
        macs = None
    op_counts = {op_label(op): count for op, count in model.view.op_counts.items()}
    return Snapshot(op_counts, size, macs if isinstance(macs, int) else None)
