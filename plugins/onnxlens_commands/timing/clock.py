"""Timing whole runs, of one model or of two in turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, stdev
from time import perf_counter
from typing import Literal

from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.support.errors import UsageError
from onnxlens.support.progress import Progress
from onnxlens.support.run_settings import RunSettings

DEFAULT_SECONDS = 4.0

_MAX_SECONDS = 1e6
_SLICES = 16
_LEAST_RUNS = 5
_STEADY = 0.02  # timing stops at half time if the medians of its two halves are this close
_LEAST_TURNS = 8
_TURNS = 40
_NEGLIGIBLE = 1.05
_ALIKE = 1.1  # an interval that reaches further shows neither a difference nor the lack of one
_UNDECIDED = {"same": "same speed", "too noisy": "too noisy to tell"}
_STUDENT = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78}  # by the count of values, for which the sign test has too few


@dataclass(frozen=True)
class Latency:
    """In seconds."""

    min: float
    median: float
    p90: float

    @classmethod
    def of(cls, times: Sequence[float]) -> Latency:
        """From the times of single runs."""
        ordered = sorted(times)
        return cls(ordered[0], median(ordered), ordered[math.ceil(0.9 * len(ordered)) - 1])


@dataclass(frozen=True)
class Speedup:
    """The first model's time over the second's, with a 95% interval."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> Speedup:
        """From the ratios of single turns."""
        if len(ratios) not in _STUDENT:
            return cls(*median_interval(ratios))
        spread = math.exp(_STUDENT[len(ratios)] * stdev(map(math.log, ratios)) / math.sqrt(len(ratios)))
        return cls(median(ratios), median(ratios) / spread, median(ratios) * spread)

    @property
    def verdict(self) -> Literal["faster", "slower", "same", "too noisy"]:
        """A difference must be beyond both the noise and what two processes differ by anyway."""
        if self.low > 1 and self.median > _NEGLIGIBLE:
            return "faster"
        if self.high < 1 and self.median < 1 / _NEGLIGIBLE:
            return "slower"
        return "same" if self.low >= 1 / _ALIKE and self.high <= _ALIKE else "too noisy"

    def __str__(self) -> str:
        if self.verdict in _UNDECIDED:
            return _UNDECIDED[self.verdict]
        return f"{max(self.median, 1 / self.median):.2f}× {self.verdict}"


def median_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """With the ends of its 95% interval by the sign test, which assumes nothing of how noise is spread."""
    ordered = sorted(values)
    rank = max(math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))) - 1, 0)
    return median(ordered), ordered[rank], ordered[-1 - rank]


def steady_times(model: Session, seconds: float, progress: Progress) -> list[float]:
    """Runs for this long, or for half of it if the median has stopped moving by then."""
    times = list[float]()
    start = perf_counter()
    while True:
        times += model.timed(seconds / _SLICES, 1)
        spent = perf_counter() - start
        half = len(times) // 2
        progress("timing", min(int(_SLICES * spent / (seconds or 1)), _SLICES), _SLICES)
        if len(times) >= _LEAST_RUNS:
            is_steady = abs(median(times[:half]) / median(times[half:]) - 1) < _STEADY
            if spent >= (seconds / 2 if is_steady else seconds):
                return times


def in_turns(models: Sequence[Session], seconds: float, progress: Progress) -> tuple[list[list[float]], Speedup]:
    """Each model's times, and the speed-up. They swap places each turn, so that a busy machine hits both alike."""
    times = [list[float](), list[float]()]
    ratios = list[float]()
    end = perf_counter() + seconds
    while len(ratios) < _LEAST_TURNS or perf_counter() < end:
        progress("timing", min(len(ratios), _TURNS), _TURNS)
        turn = {side: models[side].timed(seconds / _TURNS / 2, 2) for side in ((0, 1), (1, 0))[len(ratios) % 2]}
        for side, runs in turn.items():
            times[side] += runs
        ratios.append(median(turn[0]) / median(turn[1]))
    return times, Speedup.of(ratios)


def timing_setup(settings: RunSettings, seconds: float = 0) -> Setup:
    """From a caller's arguments."""
    if not 0 <= seconds < _MAX_SECONDS:
        raise UsageError("The seconds must be zero or more.")
    return Setup(threads=settings.threads, provider=settings.provider)
