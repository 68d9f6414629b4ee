"""One model and what is asked of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.reporting.quantities import ON_PROVIDER
from onnxlens.shapes.binding import Sizes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.check.accuracy import accuracy_results
from onnxlens_commands.check.baseline import saved_report
from onnxlens_commands.check.checked import Checked
from onnxlens_commands.check.config import Config, Project
from onnxlens_commands.check.report import CheckReport
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.comparison import check_shared_names
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.providers.choice import choose_providers


@dataclass(frozen=True)
class Gate:
    """A model with its settings, from flags and from a project's file."""

    model: ModelSource
    config: Config
    optimize: bool
    run: bool
    registry: Registry
    own: Config | None
    """If some sizes may be meant for other models: the settings whose every name this one must have."""

    def judge(self, progress: Progress) -> CheckReport:
        """Hold the model against every budget."""
        config = self.config
        _check_usage(config)
        checked, baseline = self.checked(), config.baseline
        old = checked.baseline(baseline) if baseline and config.max_increase else None
        results = [r for budget in config.budgets for r in checked.against(budget, old if budget.relative else None)]
        sampled = replace(
            Sizes.of(values=config.values, inputs=config.inputs if config.min else None), shared=bool(self.own)
        )
        name = old.name if old else None
        if config.min and baseline:
            reference = _reference(baseline, sampled, self.registry)
            results += accuracy_results(reference, checked.model.at(sampled), config.min, config.mask, progress)
            name = reference.view.model.name
        return CheckReport(
            cost=checked.cost,
            results=tuple(results),
            baseline=name,
            baseline_complete=not old or old.complete,
            baseline_assumptions=old.untested if old else (),
            samples=len(sampled.samples),
            _providers=tuple(checked.partitions.values()),
        )

    def checked(self) -> Checked:
        """The model, open at its sizes, with the providers and the device that its budgets need."""
        config, providers = self.config, []
        quantities = {budget.quantity for budget in config.budgets}
        if "latency" in quantities and not config.device:
            raise UsageError("A budget for latency needs a device file. Make one with `calibrate`, and add --device.")
        if not quantities.isdisjoint(ON_PROVIDER):
            if not config.ep:
                raise UsageError(
                    "A budget for partitions or copies needs a provider. Name one with --ep, or `ep` in the file."
                )
            providers = choose_providers(config.ep, config.ep_options, config.ort_version, self.registry.ep_checkers)
        # Samples that are there for accuracy give way to sizes that are there for the budgets.
        inputs = None if config.min and (config.dims or config.shapes) and not self.run else config.inputs
        sizes = replace(Sizes.of(config.dims, config.shapes, config.values, inputs), shared=bool(self.own))
        model, device = (
            SizedModel.open(self.model, sizes, self.registry),
            config.device if "latency" in quantities else None,
        )
        checked = Checked(model, providers, self.optimize, self.run, bool(config.partitions_as_is), device)
        if self.own:
            require_names(self.own, [checked.cost])
        return checked


def require_names(config: Config, reports: Sequence[CostReport]) -> None:
    """Raise if it gives a size or an input that none of these models has."""
    check_shared_names(Sizes.of(config.dims, config.shapes, config.values), reports)


def require_shared_names(project: Project, checked: Sequence[CostReport], registry: Registry) -> None:
    """A shared size that no checked model has is a mistake, unless another of the project's models has it."""
    reports, others = list(checked), list(project.models)
    while True:
        try:
            return require_names(project.shared, reports)
        except UsageError as error:
            if not others:
                raise UsageError(f"In [tool.onnxlens]: {error}") from None
        with suppress(OnnxLensError):  # a model that cannot be read has no names to offer
            reports.append(report_costs(SizedModel.open(others.pop(), Sizes(), registry)))


def _reference(baseline: ModelSource, sizes: Sizes, registry: Registry) -> SizedModel:
    if isinstance(baseline, str | os.PathLike) and saved_report(Path(baseline)):
        raise UsageError(
            f"Accuracy is measured by running the baseline, so it must be a model. {baseline} is a report."
        )
    return SizedModel.open(baseline, sizes, registry)


def _check_usage(config: Config) -> None:
    if not config.budgets and not config.min:
        raise UsageError(
            "There is no budget to check. Give --max, --max-increase or --min, or [tool.onnxlens] in pyproject.toml."
        )
    if config.min and config.baseline is None:
        raise UsageError("--min needs the model to compare with. Name it with --baseline.")
    if not config.min and bool(config.max_increase) != (config.baseline is not None):
        raise UsageError("--baseline and --max-increase go together, as flags or as keys. Give both or neither.")
    if isinstance(config.baseline, Path) and config.baseline.suffix.lower() == ".json" and not config.baseline.exists():
        raise UsageError(f"The baseline {config.baseline} does not exist. Write it with `check --update-baselines`.")
