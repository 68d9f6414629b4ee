"""The profile report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from onnxlens.reporting.figures import count_text, figure, percent, seconds_cell, seconds_text, share_cell, whole_cell
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.support.text import capped, plural
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.generation.loop import ANSWER
from onnxlens_commands.generation.pace import Pace, pace_table
from onnxlens_commands.profile.findings import findings
from onnxlens_commands.timing.clock import Latency
from onnxlens_commands.timing.kernels import CPU, KernelTime
from onnxlens_commands.timing.rows import TimeRow, time_rows, total_row, total_seconds

_MAX_MODULES = 6
_UNSTEADY = 1.3
_LEAST_SEEN = 0.5  # of the fastest run, for a device's kernels to stand for its work
_MOST_SEEN = 1.6  # of the median run
_OVERHEAD_SECONDS = 1e-3  # what any run may spend outside its kernels


@dataclass(frozen=True, kw_only=True, repr=False)
class ProfileReport(Report):
    """A model's measured time and memory. What a trace does not record is None."""

    kind: ClassVar[str] = "profile"

    model: str
    input_shapes: Mapping[str, Sequence[int | str | None]]
    made_up_inputs: tuple[str, ...] = ()
    sample_notes: tuple[str, ...] = ()
    trace: str | None = None
    threads: int | None = None
    provider: str | None = None
    machine: str | None = None
    runs: int
    latency_seconds: Latency | None
    """With the profiler off, unless it is from a trace."""
    load_seconds: float | None = None
    peak_resident_bytes: int | None = None
    """The rise in a fresh process, from just before the load."""
    tensor_bytes: float | None = None
    """The exact figure to hold that against: `cost`'s peak memory, which counts tensors only."""
    kernels: tuple[KernelTime, ...]
    paces: tuple[Pace, ...] = ()
    """For the folder of a chat model."""
    _ranking: Ranking = field(compare=False)

    @property
    def title(self) -> str:
        run = "an answer" if ANSWER in self.input_shapes else "a run"
        latency = f"{seconds_text(self.latency_seconds.median)} {run}" if self.latency_seconds else "time by kernel"
        where = f"in {self.trace}" if self.trace else f"on {plural(self.threads or 1, 'thread')}"
        return f"{self.model}: {latency} {where}"

    def __repr__(self) -> str:
        return f"<ProfileReport of {self.title}>"

    @property
    def breakdown(self) -> tuple[TimeRow, ...]:
        """Ranked rows that add up to the time of all kernels."""
        return tuple(time_rows(self.kernels, self._ranking.by, self._ranking.depth, self._ranking.top))

    @property
    def _uses_device(self) -> bool:
        return any(kernel.provider != CPU for kernel in self.kernels)

    @property
    def _unseen_work(self) -> str | None:
        """A warning if a device does most of its work after its kernels return, where the profiler misses it."""
        if not self.latency_seconds or not self._uses_device:
            return None
        seen = total_seconds(self.kernels)
        if seen + _OVERHEAD_SECONDS >= _LEAST_SEEN * self.latency_seconds.min:
            return None
        return (
            f"The kernels explain only {percent(seen / self.latency_seconds.median)} of a run. The device works on "
            "after they return, so their times are those of queueing the work, and not of doing it."
        )

    @property
    def _kernels_add_up(self) -> bool:
        """Whether they stand for the run. The profiler's own work swamps tiny kernels."""
        if not self.latency_seconds or not self.kernels:
            return bool(self.kernels)
        seen = total_seconds(self.kernels)
        return _LEAST_SEEN * self.latency_seconds.min <= seen <= _MOST_SEEN * self.latency_seconds.median

    @property
    def _findings(self) -> list[str]:
        return findings(self.kernels) if self._kernels_add_up else []

    def sections(self) -> Sequence[Section]:
        sections: list[Section] = [Table("Measured", (), list(self._measured())).keyed("measured")]
        if self.paces:
            sections.append(pace_table([self.paces]))
        if not self.kernels:
            return [*sections, Note("How", list(self._method())).keyed("method")]
        if self._unseen_work:
            sections.append(Note("The device's time is not seen", [self._unseen_work], "bad").keyed("unseen_work"))
        if self._uses_device:
            sections.append(self._table("provider", time_rows(self.kernels, "provider")).keyed("providers"))
        elif self.provider not in (CPU, None):
            line = "All of this ran on the CPU. `onnxlens partition` tells why."
            sections.insert(0, Note(f"{self.provider} took no node", [line], "bad").keyed("unused_provider"))
        sections.append(self._table(self._ranking.by, self.breakdown).keyed("breakdown"))
        if self._ranking.by == "op" and any(kernel.module for kernel in self.kernels):
            modules = time_rows(self.kernels, "module", top=self._ranking.top and _MAX_MODULES)
            sections.append(self._table("module", modules).keyed("modules"))
        sections.append(Note("How", list(self._method())).keyed("method"))
        if found := self._findings:
            sections.append(Note("Findings", found).keyed("findings"))
        return sections

    def _measured(self) -> Iterator[tuple[str, Cell]]:
        if latency := self.latency_seconds:
            yield from zip(("Fastest", "Median", "p90"), map(seconds_cell, asdict(latency).values()), strict=True)
        yield "Runs", whole_cell(self.runs)
        if self.load_seconds is not None and self.peak_resident_bytes is not None:
            yield "Load", seconds_cell(self.load_seconds)
            yield "Resident memory", figure("peak_memory_bytes", self.peak_resident_bytes)

    def _table(self, by: str, rows: Sequence[TimeRow]) -> Table:
        total = total_row("", self.kernels)
        columns = by.capitalize(), "Time", "Of time", "Of MACs", "MACs/s"
        cells = [_cells(row, total) for row in rows]
        if self._unseen_work:
            return Table(f"Time to queue, by {by}", columns[:-1], [row[:-1] for row in cells])
        return Table(f"Time by {by}", columns, cells)

    def _method(self) -> Iterator[str]:
        shapes = (f"{name} [{', '.join(map(str, shape))}]" for name, shape in self.input_shapes.items())
        yield f"Inputs: {', '.join(capped(shapes, 4)) or 'none'}{', made up' if self.made_up_inputs else ''}"
        yield from self.sample_notes
        if self.machine:
            yield f"{self.provider}, {self.machine}"
        total = seconds_text(total_seconds(self.kernels))
        latency = self.latency_seconds
        if self.kernels:
            timed = "All times" if self.trace else "The rows"
            yield f"{timed} are with the profiler on. The kernels add up to {total}."
        else:
            yield "A run has too many steps for the profiler, so there is no time by kernel."
        if self.kernels and not (self._kernels_add_up or self._unseen_work):
            yield "That is far from a run's time, so the rows are a rough guide, and no findings are drawn from them."
        if self._uses_device and not self._unseen_work:
            yield "A device may work on after its kernel returns, and that time may show in the copy that waits."
        if self.tensor_bytes is not None:
            yield f"Counted from the graph, tensors alone take {figure('peak_memory_bytes', self.tensor_bytes).text}."
        if latency and latency.median > _UNSTEADY * latency.min and latency.min > 1e-3:
            yield "The runs varied widely, so the machine may have been busy."

    def _fields(self) -> dict[str, Any]:
        plain = "model", "trace", "threads", "provider", "machine", "runs", "load_seconds", "peak_resident_bytes"
        return {
            **{name: getattr(self, name) for name in plain},
            "input_shapes": {name: list(shape) for name, shape in self.input_shapes.items()},
            "pace": [each._asdict() for each in self.paces],
            "sample_notes": list(self.sample_notes),
            "made_up_inputs": list(self.made_up_inputs),
            "latency_seconds": self.latency_seconds and asdict(self.latency_seconds),
            "exact": {"peak_memory_bytes": self.tensor_bytes},
            "kernels": [{**asdict(k), "nodes": list(k.nodes), "module": "/".join(k.module)} for k in self.kernels],
            "by": self._ranking.by,
            "breakdown": list(map(asdict, self.breakdown)),
            "findings": [self._unseen_work] if self._unseen_work else self._findings,
        }


def _cells(row: TimeRow, total: TimeRow) -> list[str | Cell]:
    cells: list[str | Cell] = [row.name, seconds_cell(row.seconds), share_cell(row.seconds, total.seconds)]
    if row.macs is None or total.macs is None:
        cells.append(Cell("unknown"))
    else:
        cells.append(Cell(percent(share := row.macs / (total.macs or 1)), share))
    rate = row.macs / row.seconds if row.macs and row.seconds else None
    return [*cells, Cell(count_text(rate), rate) if rate else Cell("")]
