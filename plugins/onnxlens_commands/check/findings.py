"""What a check found, for each budget."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from onnxlens.reporting.quantities import QUANTITIES
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.judge.verification import Coverage, Verification
from onnxlens_commands.lint.report import LintReport
from onnxlens_commands.partition.result import ProviderResult


@dataclass(frozen=True, kw_only=True)
class BudgetResult:
    """One budget, held against the model."""

    quantity: str
    provider: str | None = None
    value: int | float
    limit: int | float
    baseline: int | float | None = None
    passed: bool
    problem: str | None = None
    """Why it fails though it is not over."""
    modules: Mapping[str, int] = field(default_factory=dict)
    """If it is over: the modules that grew most and by how much, or without a baseline the largest."""
    judged: Literal["fixed copy", "file"] | None = None
    """For partitions, where the given sizes fix axes that the file leaves open: which of the two `value` is for."""
    other_value: int | None = None
    """The partitions of the other one."""
    output: str | None = None
    """For accuracy: the output that comes off worst."""
    decisions: int | None = None
    """For accuracy that is a share: of how many answers."""
    _value_text: str = "unknown"
    """For accuracy: the value in its metric's own terms, such as "58 of 60"."""
    _limit_text: str = ""
    interval: tuple[float, float] | None = None
    """For a latency that was measured: where its median lies, with 95% confidence."""

    @property
    def is_too_noisy(self) -> bool:
        """Whether a measurement cannot tell on which side of the limit it is."""
        return self.interval is not None and self.interval[0] <= self.limit < self.interval[1]

    def _plain(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if not name.startswith("_")}

    @property
    def _is_accuracy(self) -> bool:
        return self.quantity not in QUANTITIES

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
    accuracy_baseline: str | None = None
    verification: Verification | None = None
    """The verdict on its answers, if that was asked for."""
    load_failures: tuple[str, ...] = ()
    """Why the release that was named would not load the model."""
    lint: LintReport | None = None
    """If it was asked for."""
    _providers: tuple[ProviderResult, ...] = field(default=(), compare=False)

    @property
    def _coverage(self) -> Coverage:
        return (self.verification and self.verification.coverage) or Coverage()

    @property
    def samples(self) -> int:
        """How many samples accuracy was measured on."""
        return self._coverage.samples

    @property
    def variants(self) -> tuple[str, ...]:
        """The inputs that were made from the samples, and tried too."""
        return self._coverage.variants

    @property
    def _is_in_doubt(self) -> bool:
        """Whether uncounted nodes fail it. They do not where only `lint` was asked for."""
        return not self.cost.complete and bool(self.results or not self.lint)
