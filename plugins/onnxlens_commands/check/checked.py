"""The model that is checked, and its figure for each budget."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

from onnxlens.algebra import dims as algebra
from onnxlens.model.load import ModelSource
from onnxlens.reporting.quantities import ON_PROVIDER
from onnxlens.shapes.reference import open_symbols
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens.support.files import FilePath
from onnxlens.support.text import capped
from onnxlens_commands.check.baseline import Baseline, by_module
from onnxlens_commands.check.budgets import Budget
from onnxlens_commands.check.findings import BudgetResult
from onnxlens_commands.check.stored import saved_report, upgrade
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.folders.opening import as_one
from onnxlens_commands.partition.judging import judge
from onnxlens_commands.partition.result import ProviderResult
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.optimise import LOST_CASTS
from onnxlens_commands.providers.provider_input import is_narrowed, provider_input_of
from onnxlens_commands.transform.ends import counterpart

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


@dataclass(frozen=True)
class Checked:
    """A model, with all that is needed to work out what a budget asks of it."""

    model: SizedModel
    providers: Sequence[Provider]
    optimize: bool
    run: bool
    as_is: bool
    device: FilePath | None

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
        provider_input = provider_input_of(model, self.optimize)
        is_predicted = not all(provider.checker.live for provider in self.providers)
        if self.optimize and is_predicted and not provider_input.optimized:
            raise UsageError(
                f"Partitions cannot be checked. {provider_input.notes[0]} Add --skip-optimize to accept that."
            )
        if is_predicted and provider_input.may_lack_casts:
            raise UsageError(f"Partitions cannot be checked. {LOST_CASTS}")
        return {provider.checker.name: judge(provider_input, provider) for provider in self.providers}

    def baseline(self, source: ModelSource) -> Baseline:
        if saved := saved_report(source):
            return Baseline(saved, self.cost)
        old = replace(self, model=counterpart(self.model, as_one(source)))
        return Baseline(upgrade(old.cost.model, old.as_baseline()), self.cost)

    def as_baseline(self) -> dict[str, Any]:
        """Its cost report's data, with what each provider takes of the file and, as `report` saves it, of a copy."""
        data: dict[str, Any] = self.cost.data()
        if not self.providers:
            return data
        results = self.partitions
        if self._judged:
            files, copies = self.partitions, self._other_partitions
            if self._judged == "fixed copy":
                files, copies = copies, files
            results = {name: replace(file, if_fixed=copies[name]) for name, file in files.items()}
        partition = {"providers": [result._plain() for result in results.values()], "settings": self._settings}
        return {**data, "partition": partition}

    @cached_property
    def _settings(self) -> dict[str, dict[str, str]]:
        """By provider, what its answer depends on besides the model."""
        given = {
            provider.checker.name: asdict(provider.options) | {"optimize": self.optimize} for provider in self.providers
        }
        return {name: {key: str(value) for key, value in settings.items()} for name, settings in given.items()}

    def against(self, budget: Budget, old: Baseline | None) -> Iterator[BudgetResult]:
        quantity = budget.quantity
        for provider, value in self._values(quantity):
            if quantity == "latency" and not old and self.cost.estimate:
                value = self.cost.estimate.high_seconds or value
            before = self._before(quantity, provider, old) if old else None
            limit = budget.limit(before or 0)
            problem = self._provider_problem(quantity, provider) if provider else self._problem(budget)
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

    def _before(self, quantity: str, provider: str | None, old: Baseline) -> int | float:
        if provider is None:
            return old.total(quantity)
        old.require_settings(provider, self._settings[provider])
        return old.on_provider(quantity, provider, fixed_copy=self._judged == "fixed copy")

    def _provider_problem(self, quantity: str, provider: str) -> str | None:
        result = self.partitions[provider]
        if result.failure:
            return result.failure.rstrip(".")
        if not result.partitions:
            return "the provider takes nothing"
        if quantity == "copies" and result._has_repeated_copies:
            return "some copies are made on every trip of a loop"
        return "the provider takes none of the MACs" if result.mac_share == 0 else None

    def _problem(self, budget: Budget) -> str | None:
        quantity = budget.quantity
        gaps, estimate = self.cost.lower_bounds, self.cost.estimate
        is_estimated = estimate and estimate.complete and sum(estimate.unclassified.values()) < _MAX_UNCLASSIFIED
        if quantity == "latency" and estimate and estimate.is_roofline and not budget.relative:
            return "a roofline is only a lower bound. Make a device file with `calibrate`, or measure with --profile"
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
        before = old.modules(field) if old else {}
        held = by_module(self._counted, field, old.module_depth if old else None)
        rises = sorted(((int(amount - before.get(name, 0)), name) for name, amount in held.items()), reverse=True)
        return {name: rise for rise, name in rises[:_MAX_MODULES] if rise > 0}


def _count(result: ProviderResult, quantity: str) -> int:
    return result.copies if quantity == "copies" else len(result.partitions)
