"""Holding a model to budgets. What is not known never passes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from onnxlens.given import Given, JudgeArguments, takes
from onnxlens.model.load import ModelSource, path_of
from onnxlens.support.files import FilePath
from onnxlens_commands.check.config import Config, Project, read_project
from onnxlens_commands.check.gate import Gate, require_shared_names
from onnxlens_commands.check.report import CheckReport
from onnxlens_commands.providers.choice import Ep


@takes(JudgeArguments)
def check(
    model: ModelSource,
    *,
    max: Mapping[str, int | float | str] | None = None,
    baseline: ModelSource | None = None,
    accuracy_baseline: ModelSource | None = None,
    lint: str | None = None,
    lint_ignore: Sequence[str] | None = None,
    profile: bool | None = None,
    max_increase: Mapping[str, int | float | str] | None = None,
    min: Mapping[str, float | str] | None = None,
    config: str | os.PathLike[str] | None = None,
    ep: Ep | Sequence[Ep] = (),
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    partitions_as_is: bool | None = None,
    run: bool = False,
    device: FilePath | None = None,
    **arguments: Unpack[JudgeArguments],
) -> CheckReport:
    """Whether a model is within its budgets; see the report's `passed`. Sizes and providers are as elsewhere.

    Args:
        max: Limits by quantity, such as `{"macs": "2G", "partitions": 1}`.
        baseline: An earlier model, or the path of a saved JSON report.
        accuracy_baseline: The model that accuracy is held against, if it is not `baseline`.
        lint: "errors" or "warnings", to fail on what `lint` finds of that severity or worse.
        lint_ignore: The rules of `lint` to leave out.
        profile: Measure latency on this machine, in place of estimating it.
        max_increase: How far quantities may grow from the baseline, such as `{"macs": "5%"}`.
        min: The least accuracy against a baseline model on `inputs`, such as `{"top1": "99%"}`.
        device: A device file, for a budget such as `{"latency": "20ms"}`.
        partitions_as_is: Judge partitions on the file as it is, and not on a copy with the given sizes fixed.
        config: A pyproject.toml whose `[tool.onnxlens]`, with any entry for this model, gives what arguments do not.
    """
    given = Given.of(arguments)
    flags = Config.given(
        given.registry,
        max=max,
        max_increase=max_increase,
        min=min,
        baseline=baseline,
        accuracy_baseline=accuracy_baseline,
        lint=lint,
        lint_ignore=lint_ignore,
        profile=profile,
        ep=ep,
        ep_options=ep_options,
        ort_version=ort_version,
        partitions_as_is=partitions_as_is,
        device=device,
        **arguments,
    )
    project = read_project(Path(config), given.registry) if config else Project()
    path = path_of(model)
    if project.entries and not project.lists(path):
        warnings.warn(f"{config} has no entry for this model, so only its shared settings apply.", stacklevel=2)
    own = project.own_config(path).under(flags) if project.lists(path) else None
    report = Gate(model, project.config_for(path, flags), optimize, run, given, own).judge()
    if own:
        require_shared_names(project, [report.cost], given.registry)
    return report
