"""One model and what is asked of it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from onnxlens.given import Given
from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.reporting.quantities import ON_PROVIDER
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, UsageError
from onnxlens_commands.check.accuracy import accuracy_results, accuracy_verdict
from onnxlens_commands.check.budgets import Budget
from onnxlens_commands.check.checked import Checked
from onnxlens_commands.check.config import Config, Project
from onnxlens_commands.check.findings import BudgetResult
from onnxlens_commands.check.report import CheckReport
from onnxlens_commands.check.stored import saved_report
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.comparison import check_shared_names
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.folders.opening import as_one, open_model
from onnxlens_commands.folders.parting import front_of
from onnxlens_commands.judge.padding import at_batch
from onnxlens_commands.lint.command import Linter
from onnxlens_commands.lint.report import LintReport
from onnxlens_commands.providers.choice import choose_providers
from onnxlens_commands.releases.refusals import load_failures
from onnxlens_commands.transform.ends import counterpart


@dataclass(frozen=True)
class Gate:
    """A model with its settings, from flags and from a project's file."""

    model: ModelSource
    config: Config
    optimize: bool
    run: bool
    given: Given
    own: Config | None
    """If some sizes may be meant for other models: the settings whose every name this one must have."""

    def judge(self) -> CheckReport:
        """Hold the model against every budget."""
        config = self.config
        _check_usage(config)
        checked = self.checked()
        timed = [budget for budget in config.budgets if budget.quantity == "latency" and config.profile]
        counted = [budget for budget in config.budgets if budget not in timed]
        old = checked.baseline(config.baseline) if config.baseline and config.max_increase else None
        results = [result for each in counted for result in checked.against(each, old if each.relative else None)]
        if timed:
            results += self._timed(checked.model, timed)
        reference = self._reference()
        verdict = accuracy_verdict(reference, checked.model, config, self.given.progress) if reference else None
        results += accuracy_results(verdict, config) if verdict else ()
        reference_name = reference.view.model.name if reference else None
        taken = {name for result in checked.partitions.values() for part in result.partitions for name in part.nodes}
        return CheckReport(
            cost=checked.cost,
            results=tuple(results),
            baseline=old.name if old else reference_name,
            baseline_complete=not old or old.complete,
            baseline_assumptions=old.untested if old else (),
            accuracy_baseline=reference_name,
            verification=verdict,
            load_failures=load_failures(checked.model, config.ort_version, taken),
            lint=self._lint(checked.model),
            _providers=tuple(checked.partitions.values()),
        )

    def _lint(self, model: SizedModel) -> LintReport | None:
        """The release that is named is held to the model apart from this, as providers may take some nodes."""
        config = self.config
        if config.lint is None:
            return None
        linter = Linter.of(self.given.registry, None, config.lint_ignore or (), strict=config.lint == "warnings")
        return linter.report(model, self.given.progress)

    def _timed(self, model: SizedModel, budgets: Sequence[Budget]) -> list[BudgetResult]:
        from onnxlens_commands.check.timed import timed_results

        model = at_batch(model, self.config.batch)
        if names := sorted(front_of(model).input_sizes):
            flags = " ".join(f"--dim {name}=N" for name in names)
            raise UsageError(f"The budget depends on unbound sizes. Add {flags}, or give --inputs.")
        baseline = None
        if self.config.baseline and any(budget.relative for budget in budgets):
            _require_model(self.config.baseline, "Latency")
            baseline = counterpart(model, as_one(self.config.baseline)).runnable
        return list(timed_results(model.runnable, baseline, budgets, self.given.progress))

    def _reference(self) -> SizedModel | None:
        """The model that accuracy is held against, with the samples."""
        config = self.config
        baseline = config.accuracy_baseline or config.baseline
        if not (config.judges_answers and baseline):
            return None
        _require_model(baseline, "Accuracy")
        sampled = self._with_samples(config.inputs).but(dims=None, shapes=None)
        return open_model(sampled, baseline, shared=bool(self.own))

    def _with_samples(self, inputs: Samples | None) -> Given:
        kin = self.model, self.config.accuracy_baseline or self.config.baseline
        given = replace(self.given, may_run_code=bool(self.given.arguments.get("inputs")), kin=kin)
        about_samples = {name: inputs and getattr(self.config, name) for name in ("preprocess", "labels")}
        return given.but(
            values=self.config.values, inputs=inputs, task=None, max_drop=None, batch=None, **about_samples
        )

    def checked(self) -> Checked:
        """The model, open at its sizes, with the providers and the device that its budgets need."""
        config, providers = self.config, []
        quantities = {budget.quantity for budget in config.budgets} - ({"latency"} if config.profile else set())
        if "latency" in quantities and not config.device:
            raise UsageError("A budget for latency needs --profile to measure it, or a --device file from `calibrate`.")
        if not quantities.isdisjoint(ON_PROVIDER):
            if not config.ep:
                raise UsageError(
                    "A budget for partitions or copies needs a provider. Name one with --ep, or `ep` in the file."
                )
            providers = choose_providers(
                config.ep, config.ep_options, config.ort_version, self.given.registry.ep_checkers
            )
        # Samples that are there for accuracy give way to sizes that are there for the budgets.
        inputs = None if config.judges_answers and (config.dims or config.shapes) and not self.run else config.inputs
        given = self._with_samples(inputs).but(dims=config.dims, shapes=config.shapes)
        model = open_model(given, self.model, shared=bool(self.own))
        device = config.device if "latency" in quantities else None
        checked = Checked(model, providers, self.optimize, self.run, bool(config.partitions_as_is), device)
        if self.own:
            require_names(self.own, [checked.cost])
        return checked


def require_names(config: Config, reports: Sequence[CostReport]) -> None:
    """Raise if it gives a size or an input that none of these models has."""
    check_shared_names(Sizes.of(config.dims, config.shapes, config.values), reports)


def require_shared_names(project: Project, checked: Sequence[CostReport], registry: Registry) -> None:
    """A shared size that no checked model has is a mistake, unless another of the project's models has it."""
    reports = list(checked)
    others = list(project.models)
    while True:
        try:
            return require_names(project.shared, reports)
        except UsageError as error:
            if not others:
                raise UsageError(f"In [tool.onnxlens]: {error}") from None
        with suppress(OnnxLensError):  # a model that cannot be read has no names to offer
            reports.append(report_costs(SizedModel.open(as_one(others.pop()), Sizes(), registry)))


def _require_model(baseline: ModelSource, measured: str) -> None:
    if saved_report(baseline):
        raise UsageError(
            f"{measured} is measured by running the baseline, so it must be a model. {baseline!s} is a report."
        )


def _check_usage(config: Config) -> None:
    if not (config.budgets or config.judges_answers or config.lint):
        raise UsageError(
            "There is no budget to check. Give --max, --max-increase, --min, --max-drop or --lint, "
            "or [tool.onnxlens] in pyproject.toml."
        )
    if config.judges_answers and not (config.baseline or config.accuracy_baseline):
        raise UsageError("--min and --max-drop need the model to compare with. Name it with --baseline.")
    is_for_accuracy = config.judges_answers and not config.accuracy_baseline and not config.max_increase
    if not is_for_accuracy and bool(config.max_increase) != (config.baseline is not None):
        raise UsageError("--baseline and --max-increase go together, as flags or as keys. Give both or neither.")
    if isinstance(config.baseline, Path) and config.baseline.suffix.lower() == ".json" and not config.baseline.exists():
        raise UsageError(f"The baseline {config.baseline} does not exist. Write it with `check --update-baselines`.")
