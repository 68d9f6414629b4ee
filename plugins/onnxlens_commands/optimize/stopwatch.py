"""Timing candidates against the original, and keeping to the time that the user allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import Self

from onnxlens.model.storage import Model
from onnxlens.runtime.machine import machine_name, threads_used
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Sample, SampleSet
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, RunError, UsageError
from onnxlens.support.progress import Progress
from onnxlens.support.text import plural
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.padding import batch_of
from onnxlens_commands.judge.shares import Shares
from onnxlens_commands.judge.verification import original_fails
from onnxlens_commands.timing.clock import Speedup, in_turns, timing_setup
from onnxlens_commands.timing.kernels import kernel_times, profiled

_SAMPLES_TO_PICK_FROM = 33
_PROFILE_SECONDS = 0.5


class OutOfTime(OnnxLensError):
    """Ends whatever is being tried."""


class Deadline:
    """A `Progress` that also stops the work, as every long step reports its progress between two runs."""

    def __init__(self, seconds: float, progress: Progress) -> None:
        self.seconds = seconds
        self.has_passed = False
        self.doing = ""
        self._start = perf_counter()
        self._progress = progress
        self._end: float | None = None

    @property
    def spent(self) -> float:
        """In seconds."""
        return perf_counter() - self._start

    def __call__(self, what: str, done: int, total: int) -> None:
        self._progress(f"{self.doing}: {what}" if self.doing else what, int(self.spent), int(self.seconds) + 1)
        if self._end is not None and self.spent > self._end:
            self.has_passed = True
            raise OutOfTime

    @contextmanager
    def until(self, share: float) -> Iterator[None]:
        """The block is left once this share of the time has gone."""
        self._end = share * self.seconds
        try:
            with suppress(OutOfTime):
                yield
        finally:
            self._end = None
            self.doing = ""


class Stopwatch:
    """Runs as a program would that ships the model, on the user's sample of middling size or on a batch."""

    def __init__(self, original: SizedModel, focus: Focus, progress: Progress) -> None:
        with Judge(
            original, focus, progress, Shares(original, progress, max(_SAMPLES_TO_PICK_FROM, focus.batch or 0))
        ) as judge:
            feeds = [feed for case in judge.shares.all for feed in judge.bench.feeds(case)]
        by_size = sorted(feeds, key=lambda feed: sum(array.size for array in feed.values()))
        self.feed = batch_of(original, feeds, focus.batch) if focus.batch else by_size[len(by_size) // 2]
        setup = timing_setup(original.view.model.run_settings)
        entries = {"session.force_spinning_stop": "1"}  # or idle threads slow the other's turn
        self._setup = replace(setup, level="ENABLE_ALL", deployed=True, entries=entries)
        self._original = Session(original.view.model, self._setup, fresh=True)
        self._progress = progress

    def __enter__(self) -> Self:
        try:
            self._original.warm_up(self.feed)
        except RunError as error:
            self._original.close()
            raise UsageError(original_fails(error)) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._original.close()

    def latency(self) -> float:
        """The original's, roughly."""
        return median(self._original.timed(0.2, 1))

    def speedup(self, model: Model, seconds: float) -> Speedup:
        """In turns with the original."""
        with Session(model, self._setup, fresh=True) as session:
            session.warm_up(self.feed)
            return in_turns([self._original, session], seconds, self._progress)[1]

    def layer_seconds(self, model: SizedModel, layers: Container[str]) -> dict[str, float]:
        """By the profiler. A layer's time is that of its node, and of the nodes that are named after it."""
        counted = model.at(Sizes().with_samples(SampleSet([Sample("the feed", lambda: dict(self.feed))])))
        recorded = profiled(counted, self.feed, self._setup, _PROFILE_SECONDS)
        seconds: dict[str, float] = defaultdict(float)
        for kernel in kernel_times(counted.view, counted.costs, *recorded) if recorded else ():
            names = (stem for node in (kernel.main_node or "", *kernel.nodes) for stem in _stems(node))
            seconds[next((name for name in names if name in layers), "")] += kernel.seconds
        return dict(seconds)

    def conditions(self) -> str:
        """What the timings hold for."""
        footprint = self._original.call("footprint")
        threads = plural(threads_used(self._setup.threads), "thread")
        return f"{threads} of {machine_name()}, {footprint.provider}, ONNX Runtime {footprint.version}"


def _stems(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("_")[0]
