"""Timing two models in turns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from onnxlens.reporting.figures import change_row, seconds_cell, seconds_text
from onnxlens.reporting.sections import Cell, Note, Section, Table, Tone
from onnxlens.sized_model import SizedModel
from onnxlens.support.progress import Progress
from onnxlens.support.text import capped, plural
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.profile.command import timed_in_turns
from onnxlens_commands.profile.report import ProfileReport
from onnxlens_commands.timing.clock import Speedup
from onnxlens_commands.timing.rows import module_depth, time_rows

_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "same": "plain", "too noisy": "plain"}
_COLUMNS = "Before", "After", "Change"
_MAX_MODULES = 6
_NOTABLE = 0.02  # of the time before
_NOISE_BYTES = 4 << 20


@dataclass(frozen=True)
class SpeedChange:
    """Two models, measured side by side."""

    before: ProfileReport
    after: ProfileReport
    speedup: Speedup

    @property
    def verdict(self) -> str:
        """Whether the second is "faster", "slower" or the "same", or the timings are "too noisy"."""
        return self.speedup.verdict

    def __str__(self) -> str:
        return str(self.speedup)

    def _sections(self) -> Iterator[Section]:
        old, new = self.before, self.after
        medians = [seconds_cell(side.latency_seconds.median) for side in (old, new) if side.latency_seconds]
        memory = change_row("peak_memory_bytes", old.peak_resident_bytes, new.peak_resident_bytes, self._judged())
        rows: list[list[str | Cell]] = [
            ["Latency", *medians, Cell(str(self), self.speedup.median, tone=_TONES[self.verdict])],
            ["Resident memory", *memory[1:]],
            ["Load", seconds_cell(old.load_seconds or 0), seconds_cell(new.load_seconds or 0), Cell("")],
        ]
        title = f"Measured on {plural(old.threads or 1, 'thread')}"
        yield Table(title, ("", *_COLUMNS), rows).keyed("measured")
        if modules := list(self._modules()):
            yield Table("Modules that gained or lost", ("Module", *_COLUMNS), modules).keyed("modules")
        shapes = capped((f"{name} {list(shape)}" for name, shape in old.input_shapes.items()), 3)
        interval = f"{self.speedup.low:.2f} to {self.speedup.high:.2f}"
        lines = [
            f"The speed-up is {interval} (95% interval), from {old.runs + new.runs:,} runs in turns",
            f"{', '.join(shapes)}; {old.machine}",
        ]
        yield Note("How", lines).keyed("method")

    def _judged(self) -> tuple[str, ...]:
        old, new = self.before.peak_resident_bytes or 0, self.after.peak_resident_bytes or 0
        return ("peak_memory_bytes",) if abs(new - old) > max(_NOISE_BYTES, old / 10) else ()

    def _modules(self) -> Iterator[list[str | Cell]]:
        """The profiler's runs are not made in turns, so they give only each module's share of the measured time."""
        if not (self.before._kernels_add_up and self.after._kernels_add_up and self.before.latency_seconds):
            return
        depth = module_depth(self.before.kernels)
        old = _by_module(self.before, depth, self.before.latency_seconds.median)
        new = _by_module(self.after, depth, self.before.latency_seconds.median / self.speedup.median)
        changes = {name: new.get(name, 0) - old.get(name, 0) for name in old | new}
        if self.verdict in ("faster", "slower") and any(kernel.module for kernel in self.before.kernels):
            for name in sorted(changes, key=lambda name: -abs(changes[name]))[:_MAX_MODULES]:
                if abs(change := changes[name]) >= _NOTABLE * sum(old.values()):
                    sign = "+" if change > 0 else "-"
                    times = (seconds_cell(side.get(name, 0)) for side in (old, new))
                    yield [name, *times, Cell(sign + seconds_text(abs(change)), change)]

    def _plain(self) -> dict[str, Any]:
        sides = {"before": self.before.data(), "after": self.after.data()}
        return {**sides, "speedup": asdict(self.speedup), "verdict": self.verdict}


def _by_module(report: ProfileReport, depth: int, total: float) -> dict[str, float]:
    rows = time_rows(report.kernels, "module", depth)
    scale = total / (sum(row.seconds for row in rows) or 1)
    return {row.name: row.seconds * scale for row in rows}


def compare_speed(before: SizedModel, after: SizedModel, seconds: float, progress: Progress) -> SpeedChange:
    """In turns, and then each alone with the profiler on."""
    turns = timed_in_turns(before, after, seconds, progress)
    progress("profiling", 1, 1)
    sides = zip(turns.subjects, turns.feeds, turns.times, turns.footprints, strict=True)
    first, second = (
        subject.report(feed, times, footprint, seconds / 8, Ranking()) for subject, feed, times, footprint in sides
    )
    return SpeedChange(first, second, turns.speedup)
