"""Applying transforms, proving that the model still computes the same, and saving it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from onnxlens.algebra import dims
from onnxlens.editing.editor import EditLog, Editor
from onnxlens.editing.runs import Goal
from onnxlens.editing.transform import Transform
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource
from onnxlens.model.save import check_target, copy_of, save, saved_size
from onnxlens.model.storage import Model
from onnxlens.model.validate import new_checker_error
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.declare import KnownShapes
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import (
    Crash,
    ModelError,
    OnnxLensError,
    PluginError,
    PluginFault,
    SizeError,
    UsageError,
    unknown_name,
)
from onnxlens.support.options import build_options
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.records import Guard, outside_plugins
from onnxlens_commands.judge.verification import Tolerance, Verification
from onnxlens_commands.judge.verify import verify_rewrite
from onnxlens_commands.transform.report import Applied, Snapshot, TransformReport, VerificationError
from onnxlens_commands.transform.runs import SampleRuns, judged

Named: TypeAlias = str | Transform
Request: TypeAlias = Named | tuple[Named, Mapping[str, Any]]
"""A transform, alone or with its options."""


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
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    progress: Progress = no_progress,
    registry: Registry | None = None,
) -> TransformReport:
    """Apply transforms in order, verify once and save once. The size arguments are those of `cost`.

    Args:
        transforms: One name, or a list whose items are names or `(name, options)` pairs.
        output: Where to save. Without it nothing is written; the report's `to_proto()` has the result.
        options: The options of a single transform.
        verify: Run before and after in ONNX Runtime, and compare.
        rtol, atol: The error allowed. By default it follows from each output's type.
        external_data: Put weights in `<output>.data` even if the input held them itself.

    Raises:
        VerificationError: The result is not equivalent, so nothing was written. It holds the report.
    """
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    if not isinstance(transforms, str | Transform) and options:
        raise UsageError("With a list of transforms, give each its options as a (name, options) pair.")
    requests = [(transforms, options or {})] if isinstance(transforms, str | Transform) else transforms
    job = Job(SizedModel.open(model, given, registry), [Application.of(each, registry) for each in requests], progress)
    return job.run(Path(output) if output else None, Tolerance(rtol, atol) if verify else None, external_data)


@dataclass(frozen=True)
class Application:
    """A transform with its options."""

    transform: Transform
    options: Any

    @classmethod
    def of(cls, request: Request, registry: Registry) -> Application:
        """From a name or a record, and any options as a caller gives them."""
        named, options = request if isinstance(request, tuple) else (request, {})
        if isinstance(named, str) and named not in registry.transforms:
            raise unknown_name("transform", named, registry.transforms)
        record = registry.transforms[named] if isinstance(named, str) else named
        return cls(record, build_options(record.options, options, record.name))

    def apply(self, model: SizedModel, progress: Progress = no_progress) -> tuple[Model, Applied, Goal | None]:
        """The transformed copy, unverified; what was done to it; and what it is to be judged by."""

        def shapes(edited: Model, bound: bool) -> KnownShapes:
            sizes = replace(model.sizes, values={}, shared=True) if bound else Sizes()
            sizes = replace(sizes, may_assume=False)  # what a transform learns may end up in the file
            return KnownShapes(SizedModel.open(edited, sizes, model.registry).inference)

        result, log = copy_of(model.view.model), EditLog()
        try:
            with Guard(self.transform, answers=(OnnxLensError,)):
                self.transform.apply(Editor(result, shapes, log, SampleRuns(model, progress)), self.options)
        except PluginFault as fault:
            raise PluginError(f"Nothing was written: {fault}") from fault
        left = {reason: tuple(names) for reason, names in log.left_alone.items()}
        return result, Applied(self.transform.name, dict(log.changes), left), log.goal


@dataclass(frozen=True)
class Job:
    """Transforms to apply to a model in order."""

    source: SizedModel
    steps: Sequence[Application]
    progress: Progress = no_progress

    def run(self, output: Path | None, tolerance: Tolerance | None, external_data: bool = False) -> TransformReport:
        """Without a tolerance nothing is run, and without an output nothing is written."""
        if output:
            check_target(output, self.source.view.model)
        report = self._tried(tolerance)
        if report.verification.status == "failed":
            raise VerificationError(report)
        if output is None:
            return report
        self._tell("saving", len(self.steps) + 1)
        save(report._result, output, self.source.view.model, external_data=external_data)
        written = self._opened(output).view
        after = report.after and replace(report.after, model_bytes=written.model_bytes)
        return replace(report, output=str(output), after=after, _result=written.model)

    def _tried(self, tolerance: Tolerance | None) -> TransformReport:
        before = self.source.at(replace(self.source.sizes, overriding=frozenset()))  # the file must run at them
        reference, result, applied, goals = before.at_reference, self.source.view.model, [], list[Goal]()
        for done, step in enumerate(self.steps):
            self._tell(step.transform.name, done)
            result, outcome, goal = step.apply(self._opened(result) if done else self.source, self.progress)
            applied.append(outcome)
            goals += [goal] if goal else []
        self._tell("verifying", len(self.steps))
        after, verification = self._verify(before, result, tolerance, goals)
        old = new = _snapshot(reference, before.view.model_bytes)
        if after and after is not before:
            new = _snapshot(after.at(reference.sizes), saved_size(result))
        return TransformReport(
            model=before.view.model.name,
            applied=tuple(applied),
            verification=verification,
            before=old,
            after=new if after else None,
            reference_sizes=before.input_sizes,
            plugins=outside_plugins(step.transform for step in self.steps),
            _result=result,
            _source=before.view.model.path,
        )

    def _verify(
        self, before: SizedModel, result: Model, tolerance: Tolerance | None, goals: Sequence[Goal]
    ) -> tuple[SizedModel | None, Verification]:
        """The result, if it opens, and the verdict on it."""
        if result.proto == before.view.model.proto:
            return before, Verification(status="verified", reason="The model is unchanged, so nothing was run.")
        after = None
        try:
            after = self._opened(result)
            error = new_checker_error(before.view.model, result)
        except ModelError as broken:
            error = str(broken)
        if error or after is None:
            return after, Verification(status="failed", reason=f"The result is not a valid model. {error}")
        if tolerance is None and not any(goal.required for goal in goals):
            return after, Verification(status="not verified", reason="The run was skipped, as asked.")
        try:
            if goals or tolerance is None:
                return after, judged(before, after, goals, self.progress)
            approximate = any(step.transform.approximate for step in self.steps)
            return after, verify_rewrite(before, after, replace(tolerance, approximate=approximate))
        except Crash as crash:
            raise Crash(f"{crash} Nothing was written. To save without a run, add --no-verify.") from None

    def _opened(self, model: Model | Path) -> SizedModel:
        return SizedModel.open(model, self.source.sizes, self.source.registry)

    def _tell(self, what: str, done: int) -> None:
        self.progress(what, done, len(self.steps) + 2)


def _snapshot(model: SizedModel, size: int) -> Snapshot:
    try:
        macs = dims.total(row.macs for row in model.costs.rows) if model.costs.complete else None
    except SizeError:
        macs = None
    op_counts = {op_label(op): count for op, count in model.view.op_counts.items()}
    return Snapshot(op_counts, size, macs if isinstance(macs, int) else None)
