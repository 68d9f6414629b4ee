"""The total of several models that each run some number of times, as an encoder and its decoder do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.reporting.figures import figure, seconds_text
from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.reporting.report import SCHEMA_VERSION
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.errors import UsageError
from onnxlens_commands.cost.report import CostReport

_EACH_RUN = "macs", "flops", "memory_traffic_bytes"
_ONCE = "parameters", "weight_bytes", "model_bytes"


@dataclass(frozen=True)
class Pipeline:
    """All the models are loaded at once, and run one at a time."""

    times: tuple[int, ...]
    totals: dict[str, int]
    lower_bounds: tuple[str, ...]
    estimate: dict[str, float | None] | None

    @classmethod
    def of(cls, reports: Sequence[CostReport], times: Sequence[int]) -> Pipeline:
        """Raises if a size is open, as one name may mean different sizes in two models."""
        for report in reports:
            if not all(isinstance(getattr(report, name), int) for name in (*_EACH_RUN, "peak_activation_bytes")):
                flags = " ".join(f"--dim {symbol.name}=N" for symbol in report.symbols[:6])
                raise UsageError(f"A pipeline's total needs every size of {report.model}. Add {flags}")
        runs = list(zip(reports, times, strict=True))
        totals = {name: sum(count * getattr(report, name) for report, count in runs) for name in _EACH_RUN}
        totals |= {name: sum(getattr(report, name) for report in reports) for name in _ONCE}
        totals["peak_memory_bytes"] = totals["weight_bytes"] + max(int(each.peak_activation_bytes) for each in reports)
        partial = [name for name in totals if any(name in report.lower_bounds for report in reports)]
        ends = "latency_seconds", "low_seconds", "high_seconds"
        estimate = {end: _summed(runs, end) for end in ends} if all(each.estimate for each in reports) else None
        return cls(tuple(times), totals, tuple(partial), estimate)

    def _sections(self, names: Sequence[str]) -> Iterator[Section]:
        rows: list[tuple[str, Cell]] = [
            (QUANTITIES[name].label, figure(name, total, lower_bound=name in self.lower_bounds))
            for name, total in self.totals.items()
        ]
        runs = " + ".join(f"{count:,} × {name}" for count, name in zip(self.times, names, strict=True))
        yield Table(f"Pipeline: {runs}", (), rows).keyed("pipeline")
        if self.estimate:
            seconds, low, high = (seconds_text(each) if each is not None else "" for each in self.estimate.values())
            line = f"≈ {seconds} ({low} to {high})" if high else f"≥ {seconds}"
            yield Note("Estimated for the pipeline", [line]).keyed("pipeline_estimate")

    def _plain(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA_VERSION,
            "kind": "pipeline",
            "times": list(self.times),
            "totals": dict(self.totals),
            "lower_bounds": list(self.lower_bounds),
            "estimate": self.estimate,
        }


def _summed(runs: Sequence[tuple[CostReport, int]], end: str) -> float | None:
    seconds = [(getattr(report.estimate, end), count) for report, count in runs]
    return None if any(each is None for each, _ in seconds) else float(sum(each * count for each, count in seconds))
