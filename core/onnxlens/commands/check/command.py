"""Holding a model to budgets. What is not known never passes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxlens.algebra import dims as algebra
from onnxlens.commands.check.baseline import Baseline, saved_report
from onnxlens.commands.check.budgets import Amount, read_amount, read_config
from onnxlens.commands.check.report import BudgetResult, CheckReport
from onnxlens.commands.cost.breakdown import Breakdown, Ranking
from onnxlens.commands.cost.command import report_costs
from onnxlens.commands.cost.report import CostReport
from onnxlens.commands.partition.command import judge
from onnxlens.commands.sized_model import SizedModel
from onnxlens.model.load import ModelSource
from onnxlens.providers.choice import Ep, choose_providers
from onnxlens.providers.grouping import Provider
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Samples, Sizes
from onnxlens.support.errors import UsageError
from onnxlens.support.text import capped

_BY_MODULE = {
    "model_bytes": "weight_bytes",
    "peak_memory_bytes": "peak_activation_bytes",
    "intensity": None,
    "partitions": None,
}
_MAX_MODULES = 5


def check(
    model: ModelSource,
    *,
    max: Mapping[str, int | float | str] | None = None,
    baseline: ModelSource | None = None,
    max_increase: Mapping[str, int | float | str] | None = None,
    config: str | os.PathLike[str] | None = None,
    ep: Ep | Sequence[Ep] = (),
    ep_options: Mapping[str, Any] | None = None,
    ort_version: str | None = None,
    optimize: bool = True,
    run: bool = False,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    registry: Registry | None = None,
) -> CheckReport:
    """Whether a model is within its budgets; see the report's `passed`. Sizes and providers are as elsewhere.

    Args:
        max: Limits by quantity, such as `{"macs": "2G", "partitions": 1}`.
        baseline: An earlier model, or the path of a saved JSON report.
        max_increase: How far quantities may grow from the baseline, such as `{"macs": "5%"}`.
        config: A pyproject.toml whose `[tool.onnxlens]` gives whatever the arguments do not.
    """
    registry, saved = registry or Registry(), read_config(Path(config)) if config else {}

    def merged(name: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**saved.get(name, {}), **(given or {})}

    limits = {name: read_amount(name, amount) for name, amount in merged("max", max).items()}
    growth = {name: read_amount(name, a, relative=True) for name, a in merged("max_increase", max_increase).items()}
    baseline, ep = baseline or saved.get("baseline"), ep or saved.get("ep", ())
    _check_usage(limits, growth, baseline is not None, bool(ep))
    counts_partitions = "partitions" in {*limits, *growth}
    settings = merged("ep_options", ep_options), ort_version or saved.get("ort_version")
    providers = choose_providers(ep, *settings, registry.ep_checkers) if counts_partitions else []
    sizes = Sizes.of(merged("dims", dims), merged("shapes", shapes), merged("values", values), inputs)
    subject = _Subject(SizedModel.open(model, sizes, registry), providers, optimize, run)
    results = [result for name, limit in limits.items() for result in subject.against_limit(name, limit)]
    old = subject.baseline(baseline) if growth and baseline is not None else None
    results += [result for name, rise in growth.items() if old for result in subject.against_baseline(name, rise, old)]
    return CheckReport(
        cost=subject.cost,
        results=tuple(results),
        baseline=old.name if old else None,
        baseline_complete=not old or old.complete,
    )


def _check_usage(limits: Mapping[str, Amount], growth: Mapping[str, Amount], has_baseline: bool, has_ep: bool) -> None:
    if not limits and not growth:
        raise UsageError(
            "There is no budget to check. Give --max or --max-increase, or [tool.onnxlens] in pyproject.toml."
        )
    if bool(growth) != has_baseline:
        raise UsageError("--baseline and --max-increase go together. Give both or neither.")
    if "partitions" in {*limits, *growth} and not has_ep:
        raise UsageError("A budget for partitions needs a provider. Name one with --ep.")


@dataclass(frozen=True)
class _Subject:
    model: SizedModel
    providers: Sequence[Provider]
    optimize: bool
    run: bool

    @cached_property
    def cost(self) -> CostReport:
        return report_costs(self._counted)

    @cached_property
    def _counted(self) -> SizedModel:
        if not self.run:
            return self.model
        if missing := [name for name in self.model.inference.inputs if name not in self.model.sizes.values]:
            names = ", ".join(capped(missing, 4))
            raise UsageError(
                f"A budget cannot rest on made-up inputs. For --run, give {names} with --inputs or --value."
            )
        self._require_bound(self.model.input_sizes)  # a run would choose them itself
        return self.model.measured

    @cached_property
    def partitions(self) -> dict[str, list[Any]]:
        if not self.providers:
            return {}
        provider_input = self.model.provider_input(self.optimize)
        if self.optimize and not provider_input.optimized:
            raise UsageError(
                f"Partitions cannot be checked. {provider_input.notes[0]} Add --skip-optimize to accept that."
            )
        return {provider.checker.name: list(judge(provider_input, provider).partitions) for provider in self.providers}

    def baseline(self, source: ModelSource) -> Baseline:
        if isinstance(source, str | os.PathLike) and (data := saved_report(Path(source))):
            return Baseline(Path(source).name, data, self.cost)
        old = replace(self, model=SizedModel.open(source, replace(self.model.sizes, shared=True), self.model.registry))
        providers = [{"name": name, "partitions": parts} for name, parts in old.partitions.items()]
        return Baseline(old.cost.model, {"cost": old.cost.data(), "partition": {"providers": providers}}, self.cost)

    def against_limit(self, quantity: str, limit: Amount) -> Iterator[BudgetResult]:
        for provider, value in self._values(quantity):
            yield self._result(quantity, provider, value, limit.number, None)

    def against_baseline(self, quantity: str, rise: Amount, old: Baseline) -> Iterator[BudgetResult]:
        for provider, value in self._values(quantity):
            before = old.partitions(provider) if provider else old.total(quantity)
            limit = Fraction(before) * (1 + rise.number / 100) if rise.percent else Fraction(before) + rise.number
            yield replace(self._result(quantity, provider, value, limit, old), baseline=before)

    def _values(self, quantity: str) -> list[tuple[str | None, int | float]]:
        if quantity == "partitions":
            return [(name, len(parts)) for name, parts in self.partitions.items()]
        value = sum(self.cost.op_counts.values()) if quantity == "nodes" else getattr(self.cost, quantity)
        self._require_bound(algebra.symbol_names(value))
        return [(None, value)]

    def _require_bound(self, names: Iterable[str]) -> None:
        if open_names := sorted(names):
            flags = " ".join(f"--dim {name}=N" for name in open_names[:6])
            raise UsageError(f"The budget depends on unbound sizes. Add {flags}; --run measures those from data.")

    def _result(
        self, quantity: str, provider: str | None, value: float, limit: Fraction, old: Baseline | None
    ) -> BudgetResult:
        gaps = self.cost.lower_bounds
        problem = None
        if quantity in gaps or (quantity == "intensity" and gaps):
            problem = "part of it is not known"
        elif provider and not value:
            problem = "the provider takes nothing"
        over = value > limit
        shown = float(limit) if quantity == "intensity" else int(limit)
        modules = self._modules(quantity, old) if over else {}
        return BudgetResult(
            quantity=quantity,
            provider=provider,
            value=value,
            limit=shown,
            passed=not (over or problem),
            problem=problem,
            modules=modules,
        )

    def _modules(self, quantity: str, old: Baseline | None) -> dict[str, int]:
        """The modules that grew most, or without a baseline those that hold most."""
        field = _BY_MODULE.get(quantity, quantity)
        if field is None:
            return {}
        ranking, before = Ranking(depth=old.module_depth if old else None), old.modules(field) if old else {}
        rows = Breakdown(self._counted.costs, self._counted.reference_sizes, ranking).modules()
        held = {row.name: algebra.substitute(getattr(row, field), self.cost.reference_sizes) for row in rows}
        rises = sorted(((int(amount - before.get(name, 0)), name) for name, amount in held.items()), reverse=True)
        return {name: rise for rise, name in rises[:_MAX_MODULES] if rise > 0}
