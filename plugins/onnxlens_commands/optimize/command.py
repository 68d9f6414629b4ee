"""From a model and real samples to the fastest, or the smallest, model that is still right."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack, get_args

from onnxlens.editing.runs import INTEGER_GOAL
from onnxlens.editing.transform import Objective
from onnxlens.given import Given, JudgeArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.model.save import without_scratch
from onnxlens.shapes.samples import Samples
from onnxlens.support.errors import unknown_name
from onnxlens_commands.folders.opening import as_one, open_model, sample_files, save_model
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import Goal, read_limits
from onnxlens_commands.optimize.again import with_commands
from onnxlens_commands.optimize.attempts import Deployment
from onnxlens_commands.optimize.optimization import Optimization
from onnxlens_commands.optimize.report import OptimizeReport
from onnxlens_commands.releases.release import Release
from onnxlens_commands.timing.deadline import Deadline

Target = Literal["any", "vnni", "arm"]

_SECONDS, _SECONDS_TO_PRUNE = 300, 900


@takes(JudgeArguments)
def optimize(
    model: ModelSource,
    output: str | os.PathLike[str] | None = None,
    *,
    min: Mapping[str, object] | None = None,
    max: Mapping[str, object] | None = None,
    goal: Objective = "speed",
    test_inputs: Samples | None = None,
    seconds: float | None = None,
    prune: bool = False,
    target: Target = "any",
    ort_version: str | None = None,
    external_data: bool = False,
    **arguments: Unpack[JudgeArguments],
) -> OptimizeReport:
    """Simplify a model, measure the conversions that suit it, and save the best that meets the floors.

    Args:
        output: Where to save. Without it nothing is written; the report's `to_proto()` has the result.
        min, max: Floors such as `{"top1": "99%"}`, and a ceiling on `kl`. The defaults are those of `quantize`.
        test_inputs: Samples for the verdict alone.
        seconds: The whole call ends within this time, with the best so far. So it does after Ctrl-C.
            By default 300, or 900 with `prune`.
        prune: Also remove neurons, heads or tokens of a transformer. The result is then fitted to the samples.
        target: "vnni" or "arm" if every CPU that will run the model is one. Weights then get all 8 bits.
        ort_version: The release of ONNX Runtime that must run the result, such as "1.17".
    """
    _check_choices(goal, target)
    given = Given.of(arguments)
    usual_seconds = _SECONDS_TO_PRUNE if prune else _SECONDS
    deadline = Deadline(usual_seconds if seconds is None else seconds, given.progress)
    deployment = Deployment(target, Release(ort_version).name if ort_version else None)
    floors = Goal(read_limits(given.registry, min or {}, max or {}), INTEGER_GOAL)
    focus = Focus.of(arguments).limiting(floors.asked)
    original = open_model(given, model, output=output).runnable
    tested = open_model(given.but(inputs=test_inputs, labels=None), model).runnable if test_inputs else None
    source = original.view.model
    with source.workspace.emptied_after():
        report = Optimization(original, tested, floors, focus, deadline, goal, deployment, prune).run()
        report = with_commands(report, original, Path(output) if output else None, arguments, external_data)
        if not output:
            return replace(report, _result=without_scratch(report._result))
        samples = sample_files({**arguments, "test_inputs": test_inputs})
        save_model(report._result, Path(output), source, external_data, samples)
    written = original.beside(as_one(output)).view
    return replace(report, output=str(output), bytes_after=written.model_bytes, _result=written.model)


def _check_choices(goal: str, target: str) -> None:
    for what, choice, kind in ("goal", goal, Objective), ("target", target, Target):
        if choice not in get_args(kind):
            raise unknown_name(what, choice, get_args(kind))
