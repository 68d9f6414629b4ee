"""Timing two models in turns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from onnxlens.reporting.figures import change_row, seconds_cell, seconds_text
from onnxlens.reporting.sections import Cell, Note, Section, Table, Tone
from onnxlens.runtime.session import Deployed
from onnxlens.sized_model import SizedModel
from onnxlens.support.progress import Progress
from onnxlens.support.text import capped, plural
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.profile.command import Subject
from onnxlens_commands.profile.report import ProfileReport
from onnxlens_commands.timing.clock import Speedup, checked_setup, in_turns
from onnxlens_commands.timing.rows import module_depth, time_rows

_TONES: dict[str, Tone] = {"faster": "good", "slower": "bad", "same": "plain"}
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
        """Whether the second is "faster", "slower" or the "same"."""
        return self.speedup.verdict

    def __str__(self) -> str:
        factor = max(self.speedup.median, 1 / self.speedup.median)
        return "same speed" if self.verdict == "same" else f"{factor:.{1 if factor >= 1.5 else 2}f}× {self.verdict}"

    def _sections(self) -> Iterator[Section]:
        old, new = self.before, self.after
        medians = [seconds_cell(side.latency_seconds.median) for side in (old, new) if side.latency_seconds]
        memory = change_row("peak_memory_bytes", old.peak_resident_bytes, new.peak_resident_bytes, self._judged())
        rows: list[list[str | Cell]] = [
            ["Latency", *medians, Cell(str(self), self.speedup.median, tone=_TONES[self.verdict])],
            ["Resident memory", *memory[1:]],
            ["Load", seconds_cell(old.load_seconds or 0), seconds_cell(new.load_seconds or 0), Cell("")],
        ]
        yield Table(f"Measured on {plural(old.threads or 1, 'thread')}", ("", "Before", "After", "Change"), rows).keyed(
            "measured"
        )
        if modules := list(self._modules()):
            yield Table("Modules that gained or lost", ("Module", "Before", "After", "Change"), modules).keyed(
                "modules"
            )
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
        """The profiler's runs are not made in turns, so their differences count only beside a verdict."""
        depth = module_depth(self.before.kernels)
        old, new = (
            {r.name: r.seconds for r in time_rows(side.kernels, "module", depth)} for side in (self.before, self.after)
        )
        changes = {name: new.get(name, 0) - old.get(name, 0) for name in old | new}
        if self.verdict != "same" and any(kernel.module for kernel in self.before.kernels):
            for name in sorted(changes, key=lambda name: -abs(changes[name]))[:_MAX_MODULES]:
                if abs(change := changes[name]) >= _NOTABLE * sum(old.values()):
                    sign = "+" if change > 0 else "-"
                    yield [
                        name,
                        seconds_cell(old.get(name, 0)),
                        seconds_cell(new.get(name, 0)),
                        Cell(sign + seconds_text(abs(change)), change),
                    ]

    def _plain(self) -> dict[str, Any]:
        sides = {"before": self.before.data(), "after": self.after.data()}
        return {**sides, "speedup": asdict(self.speedup), "verdict": self.verdict}


def compare_speed(
    before: SizedModel, after: SizedModel, threads: int | None, seconds: float, progress: Progress
) -> SpeedChange:
    """Each has its own process, and both get the first model's inputs."""
    # Threads that spin while they wait for work would slow the other model's turn.
    setup = replace(checked_setup(threads, seconds), entries={"session.force_spinning_stop": "1"})
    subjects = Subject(before, setup), Subject(after, setup)
    progress("loading", 0, 1)
    with Deployed(before.view.model, setup) as old, Deployed(after.view.model, setup) as new:
        feed = subjects[0].warmed_up(old)
        shared = feed if feed.keys() >= after.inference.inputs.keys() else None
        feeds = feed, subjects[1].warmed_up(new, shared)
        times, speedup = in_turns([old, new], seconds, progress)
        footprints = old.call("footprint"), new.call("footprint")
    progress("profiling", 1, 1)
    first, second = (subjects[n].report(feeds[n], times[n], footprints[n], seconds / 8, Ranking()) for n in (0, 1))
    return SpeedChange(first, second, speedup)
