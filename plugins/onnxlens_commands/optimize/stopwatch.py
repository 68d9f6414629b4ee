"""Timing candidates against the original and against each other."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import Self

from onnxlens.model.storage import Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.machine import machine_name, threads_used
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Sample, SampleSet
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError, UsageError
from onnxlens.support.text import plural
from onnxlens_commands.folders.parting import first_twin
from onnxlens_commands.generation.pace import Pace, in_an_answer, paces
from onnxlens_commands.generation.writer import Writer
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.judge.padding import batch_of
from onnxlens_commands.judge.rows import Feed
from onnxlens_commands.judge.shares import evenly
from onnxlens_commands.judge.verification import original_fails
from onnxlens_commands.judge.writing import WritingBench
from onnxlens_commands.timing.clock import Speedup, timing_setup
from onnxlens_commands.timing.kernels import kernel_times, profiled

_SAMPLES_TO_PICK_FROM = 33
_PROFILE_SECONDS = 0.3
_TURN_SECONDS = 0.02
_STEPS_OF_PACES = 400  # about what loading two models and their long prompts cost
_LEAST_TURNS = 3
_TURNS_TO_DECIDE = 8
_IDLE = 0.8  # of a core. A thread that gets less shares it with another program.
_HAS_FINE_CPU_CLOCK = sys.platform != "win32"


class Race:
    """Each model's time in each turn. The first model is the original."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._places = {id(model): place for place, model in enumerate(models)}
        self.times: list[list[float]] = [[] for _ in models]

    def speedup(self, model: Model, over: Model | None = None) -> Speedup:
        """By default, over the original."""
        own, other = self.times[self._places[id(model)]], self.times[self._places[id(over)] if over else 0]
        return Speedup.of([theirs / ours for ours, theirs in zip(own, other, strict=True)])


class Stopwatch:
    """Runs as a program would that ships the model, on the user's sample of middling size or on a batch."""

    def __init__(self, judge: Judge) -> None:
        self._generation = judge.bench.generation if isinstance(judge.bench, WritingBench) else None
        self.writes = self._generation is not None
        """Whether a run is a whole answer, written token by token."""
        self.stepping = 0.0
        """The share of it that comes after the first token."""
        self.pace_seconds = 0.0
        """About what `paces` takes."""
        if isinstance(judge.bench, WritingBench):
            self.feed, self._step_feed = judge.bench.timed_feed(evenly(judge.shares.tuning, _SAMPLES_TO_PICK_FROM))
        else:
            self.feed = self._step_feed = _timed_feed(judge)
        self._model = judge.original.view.model
        self._deadline = judge.progress
        self._was_stopped = False
        self._set_up(timing_setup(self._model.run_settings))
        self.conditions = ""
        """What the timings hold for."""
        self.least_seconds = 0.0
        """What the latest race took to get ready, and for its fewest turns."""

    def _set_up(self, setup: Setup) -> None:
        entries = {"session.force_spinning_stop": "1"}  # or idle threads slow the other's turn
        by_cpu_time = threads_used(setup.threads) == 1 and not setup.provider and _HAS_FINE_CPU_CLOCK
        self._setup = replace(setup, level="ENABLE_ALL", deployed=True, entries=entries, by_cpu_time=by_cpu_time)
        self._original = self._session(self._model)

    def _session(self, model: Model) -> Session:
        return Writer(model, self._setup, self._generation) if self._generation else Session(model, self._setup)

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException as error:
            self._original.close()
            if isinstance(error, RunError):
                raise UsageError(original_fails(error)) from error
            raise
        return self

    def _start(self) -> None:
        """Threads that wait for a core cannot be timed, so a busy machine is timed on one."""
        self._original.warm_up(self.feed)
        threads = threads_used(self._setup.threads)
        how = plural(threads, "thread")
        if threads > 1 and not self._setup.provider and _HAS_FINE_CPU_CLOCK and self._is_busy():
            self._original.close()
            self._set_up(replace(self._setup, threads=1))
            self._original.warm_up(self.feed)
            how = f"1 thread (other programs were too busy to time {threads})"
        if isinstance(self._original, Writer):
            first, *later = self._original.ask("step_seconds", self.feed)
            self.stepping = sum(later) / (first + sum(later))
            self.pace_seconds = 0 if self._original.generation.has_encoder else _STEPS_OF_PACES * median(later)
        footprint = self._original.call("footprint")
        clock = ", by CPU time" if self._setup.by_cpu_time else ""
        self.conditions = f"{how} of {machine_name()}, {footprint.provider}, ONNX Runtime {footprint.version}{clock}"

    def _is_busy(self) -> bool:
        return all(self._original.call("share_of_a_core", _PROFILE_SECONDS) < _IDLE for _ in range(2))

    def __exit__(self, *_: object) -> None:
        self._original.close()

    def race(self, models: Sequence[Model], seconds: float, is_decided: Callable[[Race], bool]) -> Race:
        """In turns with the original, until it is decided or the seconds are over. The order moves on each turn."""
        others = [model for model in models if model is not self._model]
        race = Race([self._model, *others])
        start = perf_counter()
        with ExitStack() as stack:
            sessions = [self._original, *(stack.enter_context(self._session(model)) for model in others)]
            for session in sessions[0 if self._was_stopped else 1 :]:
                self._deadline("timing", 0, 1)
                session.warm_up(self.feed)
            self._was_stopped = True  # until it ends, as the original's process ends with a run that is broken off
            end = perf_counter() + seconds
            turns = 0
            while turns < _LEAST_TURNS or perf_counter() < end:
                for place in range(turns, turns + len(sessions)):
                    self._deadline("timing", 0, 1)
                    runs = sessions[place % len(sessions)].timed(_TURN_SECONDS, 1)
                    race.times[place % len(sessions)].append(median(runs))
                turns += 1
                if turns == _LEAST_TURNS:
                    self.least_seconds = perf_counter() - start
                if turns % _TURNS_TO_DECIDE == 0 and is_decided(race):
                    break
        self._was_stopped = False
        return race

    def paces(self, model: Model) -> list[list[Pace]]:
        """Of the original and of this one, if they are chat models."""
        if self._generation is None or self._generation.has_encoder:
            return []
        sides = []
        for each in self._model, model:
            with Writer(each, self._setup, self._generation) as writer:
                writer.warm_up(self.feed)
                sides.append(list(paces(writer, self.feed)))
        return sides

    def layer_seconds(self, model: SizedModel, layers: Container[str]) -> dict[str, float]:
        """By the profiler. A layer's time is that of its node, and of the nodes that are named after it."""
        counted = model.at(Sizes().with_samples(SampleSet([Sample("the feed", lambda: dict(self._step_feed))])))
        recorded = profiled(counted, self._step_feed, self._setup, _PROFILE_SECONDS)
        seconds: dict[str, float] = defaultdict(float)
        kernels = kernel_times(counted.view, counted.costs, *recorded) if recorded else ()
        for kernel in in_an_answer(kernels, self.feed) if self.writes else kernels:
            names = (stem for node in (kernel.main_node or "", *kernel.nodes) for stem in _stems(first_twin(node)))
            seconds[next((name for name in names if name in layers), "")] += kernel.seconds
        return dict(seconds)


def _timed_feed(judge: Judge) -> Feed:
    batch = judge.focus.batch
    cases = evenly(judge.shares.all, max(_SAMPLES_TO_PICK_FROM, batch or 0))
    feeds = [feed for case in cases for feed in judge.bench.feeds(case)]
    if batch:
        return batch_of(judge.original, feeds, batch)
    by_size = sorted(feeds, key=lambda feed: sum(array.size for array in feed.values()))
    return by_size[len(by_size) // 2]


def _stems(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("_")[0]
