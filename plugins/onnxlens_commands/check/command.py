"""Holding a model to budgets. What is not known never passes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxlens.model.load import ModelSource, path_of
from onnxlens.registry import Registry
from onnxlens.shapes.samples import Samples
from onnxlens.support.progress import Progress, no_progress
from onnxlens_commands.check.config import Config, Project, read_project
from onnxlens_commands.check.gate import Gate, require_shared_names
from onnxlens_commands.check.report import CheckReport
from onnxlens_commands.estimate.estimator import DeviceFile
from onnxlens_commands.providers.choice import Ep


def check(
    model: ModelSource,
    *,
    max: Mapping[str, int | float | str] | None = None,
    baseline: ModelSource | None = None,
    max_increase: Mapping[str, int | float | str] | None = None,
    min: Mapping[str, float | str] | None = None,
    mask: str | None = None,
    config: str | os.PathLike[str] | None = None,
    ep: Ep | Sequence[Ep] = (),
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    partitions_as_is: bool | None = None,
    run: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    progress: Progress = no_progress,
    device: DeviceFile | None = None,
    registry: Registry | None = None,
) -> CheckReport:
    """Whether a model is within its budgets; see the report's `passed`. Sizes and providers are as elsewhere.

    Args:
        max: Limits by quantity, such as `{"macs": "2G", "partitions": 1}`.
        baseline: An earlier model, or the path of a saved JSON report.
        max_increase: How far quantities may grow from the baseline, such as `{"macs": "5%"}`.
        min: The least accuracy against a baseline model on `inputs`, such as `{"cosine": 0.99}`. Also sqnr_db, top1.
        device: A device file, for a budget such as `{"latency": "20ms"}`.
        mask: An input whose zeros mark padding, which accuracy leaves out.
        partitions_as_is: Judge partitions on the file as it is, and not on a copy with the given sizes fixed.
        config: A pyproject.toml whose `[tool.onnxlens]`, with any entry for this model, gives what arguments do not.
    """
    flags = Config.given(
        max=max,
        max_increase=max_increase,
        min=min,
        baseline=baseline,
        mask=mask,
        ep=ep,
        ep_options=ep_options,
        ort_version=ort_version,
        partitions_as_is=partitions_as_is,
        dims=dims,
        shapes=shapes,
        values=values,
        inputs=inputs,
        device=device,
    )
    project, registry = read_project(Path(config)) if config else Project(), registry or Registry()
    path = path_of(model)
    if project.entries and not project.lists(path):
        warnings.warn(f"{config} has no entry for this model, so only its shared settings apply.", stacklevel=2)
    own = project.own_config(path).under(flags) if project.lists(path) else None
    report = Gate(model, project.config_for(path, flags), optimize, run, registry, own).judge(progress)
    if own:
        require_shared_names(project, [report.cost], registry)
    return report
