"""An estimate, as data and for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxlens.reporting.figures import percent, seconds_cell, seconds_text, share_cell
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import capped
from onnxlens_commands.timing.kernels import KernelTime
from onnxlens_commands.timing.rows import time_rows


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """The latency of the fastest run on a device. It is neither exact nor measured."""

    device: str
    latency_seconds: float
    low_seconds: float
    high_seconds: float | None
    """What a budget is judged by. None for a roofline, and where some work is not known."""
    sizes: Mapping[str, int]
    """What the open sizes were taken to be."""
    complete: bool
    """False if the work of some nodes is not known, and so is left out."""
    compute_share: float | None = None
    """Only for a roofline, which is a lower bound: the share of the time in nodes that compute limits."""
    unclassified: Mapping[str, float] = field(default_factory=dict)
    """The ops that the device has no class for, with their share of the time. They get a roofline."""
    fused: bool = False
    """Whether it is of the graph as the runtime fuses it, and not as it is written."""
    _kernels: tuple[KernelTime, ...] = field(compare=False, repr=False)
    _device_digest: str = field(default="", repr=False)

    @property
    def is_roofline(self) -> bool:
        """Whether it is from data-sheet rates, which no run beats."""
        return self.compute_share is not None

    def _cell(self) -> Cell:
        text = seconds_text(self.latency_seconds)
        if self.high_seconds is None:
            return Cell(f"≥ {text}", self.latency_seconds, lower_bound=True)
        low, high = seconds_text(self.low_seconds), seconds_text(self.high_seconds)
        return Cell(f"≈ {text} ({low} to {high})", self.latency_seconds)

    @property
    def caveats(self) -> tuple[str, ...]:
        """Sentences on how far to trust it."""
        return tuple(self._caveats())

    def _caveats(self) -> Iterator[str]:
        if self.compute_share is not None:
            limit = "Compute" if self.compute_share >= 0.5 else "Memory"
            share = max(self.compute_share, 1 - self.compute_share)
            yield f"A roofline from two rates, which real runs do not reach. {limit} limits {percent(share)} of it."
        elif self.high_seconds:
            yield "It is of the fastest run. Its range follows from the calibration, and budgets go by the upper end."
        if not (self.fused or self.is_roofline):
            yield "It is of the graph as written, so it is high wherever the runtime would fuse nodes."
        if self.unclassified:
            shares = capped((f"{op} {percent(share)}" for op, share in self.unclassified.items()), 4)
            yield f"Ops with no class, which get only a roofline: {', '.join(shares)}"
        if not self.complete:
            yield "The work of some nodes is not known, and is left out."

    def _sections(self, by: str, depth: int | None, top: int) -> Iterator[Section]:
        rows = time_rows(self._kernels, by, depth, top)
        cells = [(row.name, seconds_cell(row.seconds), share_cell(row.seconds, self.latency_seconds)) for row in rows]
        yield Note(f"Estimated on {self.device}: {self._cell().text}", self.caveats).keyed("estimate")
        yield Table(f"Estimated time by {by}", (by.capitalize(), "Time", "Share"), cells).keyed("estimated_time")

    def _plain(self, by: str = "op", depth: int | None = None, top: int = 0) -> dict[str, Any]:
        rows = time_rows(self._kernels, by, depth, top)
        return {
            "device": self.device,
            "device_digest": self._device_digest,
            "latency_seconds": self.latency_seconds,
            "low_seconds": self.low_seconds,
            "high_seconds": self.high_seconds,
            "sizes": dict(self.sizes),
            "complete": self.complete,
            "roofline": self.is_roofline,
            "compute_share": self.compute_share,
            "unclassified": dict(self.unclassified),
            "fused": self.fused,
            "breakdown": [{"name": row.name, "seconds": row.seconds} for row in rows],
        }


def estimates_sections(estimates: Sequence[tuple[str, Estimate | None]], heading: str) -> Iterator[Section]:
    """Several estimates, each with its label, in a table of their own."""
    if known := [estimate for _, estimate in estimates if estimate]:
        rows = [(label, estimate._cell() if estimate else Cell("unknown")) for label, estimate in estimates]
        yield Table(f"Estimated on {known[0].device}", (heading, "Latency"), rows).keyed("estimates")
        caveats = dict.fromkeys(line for estimate in known for line in estimate.caveats)
        yield Note("About the estimates", capped(caveats, 5)).keyed("estimate")
