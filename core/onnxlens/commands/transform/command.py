"""Applying transforms, proving that the model still computes the same, and saving it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from onnxlens.commands.cost.command import open_view, report_costs
from onnxlens.commands.transform.report import Applied, Snapshot, TransformReport, VerificationError
from onnxlens.editing.editor import EditLog, Editor
from onnxlens.editing.transform import Transform
from onnxlens.model.graph import op_label
from onnxlens.model.load import ModelSource, load
from onnxlens.model.save import check_target, copy_of, save, saved_size
from onnxlens.model.storage import Model
from onnxlens.model.validate import new_checker_error
from onnxlens.model.view import ModelView
from onnxlens.registry import Registry
from onnxlens.reporting.report import Progress, no_progress
from onnxlens.runtime.verification import Tolerance, Verification
from onnxlens.shapes.binding import Samples, Sizes
from onnxlens.shapes.declare import KnownShapes
from onnxlens.shapes.reference import at_reference, input_sizes
from onnxlens.shapes.walk import Inference, infer
from onnxlens.support.errors import (
    ModelError,
    OnnxLensError,
    PluginError,
    PluginFault,
    SizeError,
    UsageError,
    unknown_name,
)
from onnxlens.support.options import build_options
from onnxlens.support.records import Guard, outside_plugins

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
    job = Job(load(model), given, registry, [Application.of(request, registry) for request in requests], progress)
    return job.run(Path(output) if output else None, Tolerance(rtol, atol) if verify else None, external_data)


@dataclass(frozen=True)
class Application:
    transform: Transform
    options: Any

    @classmethod
    def of(cls, request: Request, registry: Registry) -> Application:
        named, options = request if isinstance(request, tuple) else (request, {})
        if isinstance(named, str) and named not in registry.transforms:
            raise unknown_name("transform", named, registry.transforms)
        record = registry.transforms[named] if isinstance(named, str) else named
        return cls(record, build_options(record.options, options, record.name))

    def apply(self, model: Model, given: Sizes, registry: Registry) -> tuple[Model, Applied]:
        def shapes(edited: Model, bound: bool) -> KnownShapes:
            sizes = replace(given, values={}, shared=True) if bound else Sizes()
            return KnownShapes(infer(open_view(edited, registry), sizes, registry.shape_rules))

        result, log = copy_of(model), EditLog()
        try:
            with Guard(self.transform, answers=(OnnxLensError,)):
                self.transform.apply(Editor(result, shapes, log), self.options)
        except PluginFault as fault:
            raise PluginError(f"Nothing was written: {fault}") from fault
        left = {reason: tuple(names) for reason, names in log.left_alone.items()}
        return result, Applied(self.transform.name, dict(log.changes), left)


@dataclass(frozen=True)
class Job:
    source: Model
    given: Sizes
    registry: Registry
    steps: Sequence[Application]
    progress: Progress = no_progress

    def run(self, output: Path | None, tolerance: Tolerance | None, external_data: bool = False) -> TransformReport:
        if output:
            check_target(output)
        stages, view = len(self.steps) + 2, open_view(self.source, self.registry)
        before = infer(view, self.given.without_applied_dims(view.graph), self.registry.shape_rules)
        result, applied = self.source, []
        for done, step in enumerate(self.steps):
            self.progress(step.transform.name, done, stages)
            result, outcome = step.apply(result, self.given, self.registry)
            applied.append(outcome)
        self.progress("verifying", stages - 2, stages)
        after_view, verification = self._verify(before, result, tolerance)
        reference = at_reference(before, self.given)
        report = TransformReport(
            model=self.source.name,
            applied=tuple(applied),
            verification=verification,
            before=self._snapshot(view, reference, view.model_bytes),
            after=self._snapshot(after_view, reference, saved_size(result)) if after_view else None,
            reference_sizes=input_sizes(before),
            plugins=outside_plugins(step.transform for step in self.steps),
            _result=result,
        )
        if report.verification.status == "failed":
            raise VerificationError(report)
        if output is None:
            return report
        self.progress("saving", stages - 1, stages)
        save(result, output, self.source, external_data=external_data)
        written = open_view(output, self.registry)
        after = report.after and replace(report.after, model_bytes=written.model_bytes)
        return replace(report, output=str(output), after=after, _result=written.model)

    def _verify(
        self, before: Inference, result: Model, tolerance: Tolerance | None
    ) -> tuple[ModelView | None, Verification]:
        """The result's view, if it opens, and the verdict on it."""
        view = None
        try:
            view = open_view(result, self.registry)
            error = new_checker_error(self.source, result)
        except ModelError as broken:
            error = str(broken)
        if error:
            return view, Verification(status="failed", reason=f"The result is not a valid model. {error}")
        if tolerance is None:
            return view, Verification(status="not verified", reason="The run was skipped, as asked.")
        from onnxlens.runtime.compare import compare_runs

        approximate = any(step.transform.approximate for step in self.steps)
        return view, compare_runs(before, result, self.given, replace(tolerance, approximate=approximate))

    def _snapshot(self, view: ModelView, sizes: Sizes, size: int) -> Snapshot:
        try:
            costs = report_costs(infer(view, sizes, self.registry.shape_rules), self.registry)
            macs = costs.macs if costs.complete and isinstance(costs.macs, int) else None
        except SizeError:
            macs = None
        return Snapshot({op_label(op): count for op, count in view.op_counts.items()}, size, macs)
