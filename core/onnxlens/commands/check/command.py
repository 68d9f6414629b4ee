"""Holding a model to budgets. What is not known never passes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from onnxlens.algebra import dims as algebra
from onnxlens.commands.check.accuracy import accuracy_results, read_floor
from onnxlens.commands.check.baseline import Baseline, saved_report
from onnxlens.commands.check.budgets import Budget
from onnxlens.commands.check.config import Config, read_config
from onnxlens.commands.check.report import BudgetResult, CheckReport
from onnxlens.commands.cost.breakdown import Ranking
from onnxlens.commands.cost.command import breakdown_of, report_costs
from onnxlens.commands.cost.report import CostReport
from onnxlens.commands.estimate.estimator import DeviceFile
from onnxlens.commands.partition.judging import judge
from onnxlens.commands.partition.result import ProviderResult
from onnxlens.commands.sized_model import SizedModel
from onnxlens.model.load import ModelSource
from onnxlens.providers.choice import Ep, choose_providers
from onnxlens.providers.grouping import Provider
from onnxlens.providers.provider_input import is_narrowed
from onnxlens.registry import Registry
from onnxlens.reporting.quantities import ON_PROVIDER
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.reference import open_symbols
from onnxlens.shapes.samples import Samples
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.text import capped

_BY_MODULE = {
    "model_bytes": "weight_bytes",
    "peak_memory_bytes": "peak_activation_bytes",
    "intensity": None,
    "latency": None,
    "partitions": None,
    "copies": None,
}
_MAX_MODULES = 5
_MAX_UNCLASSIFIED = 0.1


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
        config: A pyproject.toml whose `[tool.onnxlens]` gives whatever the arguments do not.
    """
    registry, saved = registry or Registry(), read_config(Path(config)) if config else Config()
    budgets = [*_budgets(saved.max, max, relative=False), *_budgets(saved.max_increase, max_increase, relative=True)]
    floors = {**saved.min, **{figure: read_floor(figure, least) for figure, least in (min or {}).items()}}
    baseline, ep, inputs = baseline or saved.baseline, ep or saved.ep, inputs or saved.inputs
    _check_usage(budgets, floors, has_baseline=baseline is not None, has_ep=bool(ep))
    providers, needs_device = [], any(budget.quantity == "latency" for budget in budgets)
    device = device or saved.device if needs_device else None
    if needs_device and not device:
        raise UsageError("A budget for latency needs a device file. Make one with `calibrate`, and add --device.")
    if any(budget.quantity in ON_PROVIDER for budget in budgets):
        settings = {**saved.ep_options, **(ep_options or {})}
        providers = choose_providers(ep, settings, ort_version or saved.ort_version, registry.ep_checkers)
    dims, shapes, values = (
        {**saved.dims, **(dims or {})},
        {**saved.shapes, **(shapes or {})},
        {**saved.values, **(values or {})},
    )
    # Samples that are there for accuracy give way to sizes that are there for the budgets.
    sizes = Sizes.of(dims, shapes, values, None if floors and (dims or shapes) and not run else inputs)
    as_is = saved.partitions_as_is if partitions_as_is is None else partitions_as_is
    subject = _Subject(SizedModel.open(model, sizes, registry), providers, optimize, run, as_is, device)
    old = subject.baseline(baseline) if baseline and any(budget.relative for budget in budgets) else None
    results = [result for budget in budgets for result in subject.against(budget, old if budget.relative else None)]
    sampled, name = Sizes.of(values=values, inputs=inputs if floors else None), old.name if old else None
    if floors and baseline:
        reference = _reference(baseline, sampled, registry)
        results += accuracy_results(reference, subject.model.at(sampled), floors, mask or saved.mask, progress)
        name = reference.view.model.name
    return CheckReport(
        cost=subject.cost,
        results=tuple(results),
        baseline=name,
        baseline_complete=not old or old.complete,
        baseline_assumptions=old.untested if old else (),
        samples=len(sampled.samples),
    )


def _reference(baseline: ModelSource, sizes: Sizes, registry: Registry) -> SizedModel:
    if isinstance(baseline, str | os.PathLike) and saved_report(Path(baseline)):
        raise UsageError(
            f"Accuracy is measured by running the baseline, so it must be a model. {baseline} is a report."
        )
    return SizedModel.open(baseline, sizes, registry)


def _budgets(saved: Mapping[str, Budget], given: Mapping[str, object] | None, relative: bool) -> Iterable[Budget]:
    return {**saved, **{name: Budget.read(name, amount, relative) for name, amount in (given or {}).items()}}.values()


def _check_usage(budgets: Sequence[Budget], floors: Mapping[str, float], has_baseline: bool, has_ep: bool) -> None:
    if not budgets and not floors:
        raise UsageError(
            "There is no budget to check. Give --max, --max-increase or --min, or [tool.onnxlens] in pyproject.toml."
        )
    if floors and not has_baseline:
        raise UsageError("--min needs the model to compare with. Name it with --baseline.")
    if not floors and any(budget.relative for budget in budgets) != has_baseline:
        raise UsageError("--baseline and --max-increase go together. Give both or neither.")
    if any(budget.quantity in ON_PROVIDER for budget in budgets) and not has_ep:
        raise UsageError("A budget for partitions or copies needs a provider. Name one with --ep.")


@dataclass(frozen=True)
class _Subject:
    model: SizedModel
    providers: Sequence[Provider]
    optimize: bool
    run: bool
    as_is: bool
    device: DeviceFile | None

    @cached_property
    def cost(self) -> CostReport:
        return report_costs(self._counted, device=self.device)

    @cached_property
    def _counted(self) -> SizedModel:
        if not self.run:
            return self.model
        if missing := [name for name in self.model.inference.inputs if name not in self.model.sizes.values]:
            names = ", ".join(capped(missing, 4))
            raise UsageError(
                f"A budget cannot rest on made-up inputs. For --run, give {names} with --inputs or --value."
            )
        symbols = open_symbols(self.model.inference).values()
        self._require_bound(s.name for s in symbols if s.origin == "input")  # a run would choose them itself
        return self.model.measured

    @cached_property
    def _judged(self) -> Literal["fixed copy", "file"] | None:
        """None if the sizes fix nothing that the file leaves open."""
        if not is_narrowed(self.model.inference):
            return None
        return "file" if self.as_is else "fixed copy"

    @cached_property
    def partitions(self) -> dict[str, ProviderResult]:
        return self._partitions_of(self.model.unbound if self._judged == "file" else self.model)

    @cached_property
    def _other_partitions(self) -> dict[str, ProviderResult]:
        return self._partitions_of(self.model if self._judged == "file" else self.model.unbound)

    def _partitions_of(self, model: SizedModel) -> dict[str, ProviderResult]:
        if not self.providers:
            return {}
        provider_input = model.provider_input(self.optimize)
        is_predicted = not all(provider.checker.live for provider in self.providers)
        if self.optimize and is_predicted and not provider_input.optimized:
            raise UsageError(
                f"Partitions cannot be checked. {provider_input.notes[0]} Add --skip-optimize to accept that."
            )
        return {provider.checker.name: judge(provider_input, provider) for provider in self.providers}

    def baseline(self, source: ModelSource) -> Baseline:
        if isinstance(source, str | os.PathLike) and (data := saved_report(Path(source))):
            return Baseline(Path(source).name, data, self.cost)
        old = replace(self, model=SizedModel.open(source, replace(self.model.sizes, shared=True), self.model.registry))
        providers = [result._plain() for result in old.partitions.values()]
        return Baseline(old.cost.model, {"cost": old.cost.data(), "partition": {"providers": providers}}, self.cost)

    def against(self, budget: Budget, old: Baseline | None) -> Iterator[BudgetResult]:
        quantity = budget.quantity
        for provider, value in self._values(quantity):
            before = None
            if old:
                before = (
                    old.on_provider(quantity, provider, self._judged == "fixed copy")
                    if provider
                    else old.total(quantity)
                )
            limit, problem = (
                budget.limit(before or 0),
                self._provider_problem(provider) if provider else self._problem(quantity),
            )
            yield BudgetResult(
                quantity=quantity,
                provider=provider,
                value=value,
                limit=float(limit) if quantity in ("intensity", "latency") else int(limit),
                baseline=before,
                passed=value <= limit and not problem,
                problem=problem,
                judged=self._judged if provider else None,
                other_value=_count(self._other_partitions[provider], quantity) if provider and self._judged else None,
                modules=self._modules(quantity, old) if value > limit else {},
            )

    def _provider_problem(self, provider: str) -> str | None:
        result = self.partitions[provider]
        if result.failure:
            return result.failure.rstrip(".")
        return None if result.partitions else "the provider takes nothing"

    def _problem(self, quantity: str) -> str | None:
        gaps, estimate = self.cost.lower_bounds, self.cost.estimate
        is_estimated = estimate and estimate.complete and sum(estimate.unclassified.values()) < _MAX_UNCLASSIFIED
        if quantity == "latency" and not is_estimated:
            return "too much of the model has no class in the device file, or is not known"
        if quantity in gaps or (quantity == "intensity" and gaps):
            return "part of it is not known"
        return None

    def _values(self, quantity: str) -> list[tuple[str | None, int | float]]:
        if quantity in ON_PROVIDER:
            return [(name, _count(result, quantity)) for name, result in self.partitions.items()]
        if quantity == "latency":
            self._require_bound(
                algebra.symbol_names(self.cost.memory_traffic_bytes) | algebra.symbol_names(self.cost.macs)
            )
            return [(None, self.cost.estimate.latency_seconds if self.cost.estimate else 0)]
        value = sum(self.cost.op_counts.values()) if quantity == "nodes" else getattr(self.cost, quantity)
        self._require_bound(algebra.symbol_names(value))
        return [(None, value)]

    def _require_bound(self, names: Iterable[str]) -> None:
        if open_names := sorted(names):
            flags = " ".join(f"--dim {name}=N" for name in open_names[:6])
            raise UsageError(f"The budget depends on unbound sizes. Add {flags}; --run measures those from data.")

    def _modules(self, quantity: str, old: Baseline | None) -> dict[str, int]:
        """The modules that grew most, or without a baseline those that hold most."""
        field = _BY_MODULE.get(quantity, quantity)
        if field is None:
            return {}
        ranking, before = Ranking(depth=old.module_depth if old else None), old.modules(field) if old else {}
        breakdown = breakdown_of(self._counted, ranking)
        held = {
            row.name: algebra.for_ranking(getattr(row, field), {}) for row in breakdown.rows(breakdown.shown, "module")
        }
        rises = sorted(((int(amount - before.get(name, 0)), name) for name, amount in held.items()), reverse=True)
        return {name: rise for rise, name in rises[:_MAX_MODULES] if rise > 0}


def _count(result: ProviderResult, quantity: str) -> int:
    return result.copies if quantity == "copies" else len(result.partitions)
