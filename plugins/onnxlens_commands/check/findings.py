"""What a check found, for each budget."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.partition.result import ProviderResult


@dataclass(frozen=True, kw_only=True)
class BudgetResult:
    """One budget, held against the model."""

    quantity: str
    provider: str | None
    value: int | float
    limit: int | float
    baseline: int | float | None = None
    passed: bool
    problem: str | None
    """Why it fails though it is not over."""
    modules: Mapping[str, int]
    """If it is over: the modules that grew most and by how much, or without a baseline the largest."""
    judged: Literal["fixed copy", "file"] | None = None
    """For partitions, where the given sizes fix axes that the file leaves open: which of the two `value` is for."""
    other_value: int | None = None
    """The partitions of the other one."""

    @property
    def label(self) -> str:
        """Such as "partitions on nnapi increase"."""
        provider = f" on {self.provider}" if self.provider else ""
        return f"{self.quantity}{provider}{'' if self.baseline is None else ' increase'}"


@dataclass(frozen=True, kw_only=True)
class CheckFindings:
    """The fields of a check's report."""

    cost: CostReport
    results: tuple[BudgetResult, ...]
    baseline: str | None
    baseline_complete: bool
    baseline_assumptions: tuple[str, ...] = ()
    """What the baseline alone assumes, in words that cannot be tested."""
    samples: int = 0
    """How many samples accuracy was measured on."""
    _providers: tuple[ProviderResult, ...] = field(default=(), compare=False)
