"""Running a model as it would be deployed, and measuring it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Unpack

from onnxlens.algebra import dims as algebra
from onnxlens.given import Given, MeasureArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.model.storage import Array
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.hosted import Footprint, Setup
from onnxlens.runtime.machine import machine_name, threads_used
from onnxlens.runtime.session import Deployed
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Sample, SampleSet
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError, SizeError, UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.cost.breakdown import DEFAULT_TOP, By, Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.sections import known_totals
from onnxlens_commands.profile.report import ProfileReport
from onnxlens_commands.rewrites.trials import typical_feeds
from onnxlens_commands.timing.clock import DEFAULT_SECONDS, Latency, Speedup, in_turns, steady_times, timing_setup
from onnxlens_commands.timing.kernels import kernel_times, profiled, with_likely_graph
from onnxlens_commands.timing.origins import Kernel
from onnxlens_commands.timing.trace import Profile, read_profile


@takes(MeasureArguments)
def profile(
    model: ModelSource,
    *,
    seconds: float = DEFAULT_SECONDS,
    by: By = "op",
    depth: int | None = None,
    top: int = DEFAULT_TOP,
    trace: str | os.PathLike[str] | None = None,
    **arguments: Unpack[MeasureArguments],
) -> ProfileReport:
    """A model's latency and memory in ONNX Runtime, and its time by node. Sizes and ranking are as for `cost`.

    Args:
        seconds: How long to time it for, at most. A slow model still gets five runs.
        trace: A profile that ONNX Runtime wrote elsewhere, to read in place of a run.
    """
    given = Given.of(arguments)
    settings, progress = given.run_settings, given.progress
    if trace and (settings.provider or settings.threads):
        raise UsageError("--trace reads a run that was made elsewhere. Leave out --live and --threads.")
    ranking = Ranking(by, depth, top)
    sized = given.open(model).runnable
    if trace:
        return _from_trace(sized, Path(trace), ranking)
    subject = Subject(sized, timing_setup(settings, seconds))
    progress("loading", 0, 1)
    with Deployed(sized.view.model, subject.setup) as deployed:
        feed = subject.warmed_up(deployed)
        times = steady_times(deployed, seconds, progress)
        footprint = deployed.call("footprint")
    progress("profiling", 1, 1)
    return subject.report(feed, times, footprint, seconds / 4, ranking)


@dataclass(frozen=True)
class Subject:
    """A model that is being measured."""

    model: SizedModel
    setup: Setup

    def warmed_up(self, deployed: Deployed, feed: Mapping[str, Array] | None = None) -> Mapping[str, Array]:
        """Runs it on this feed, or on the first of its own that it takes, and returns that."""
        attempts = [feed or next(typical_feeds(self.model, most=1))]
        if feed is None and not self.model.sizes.samples:
            attempts = list(feeds(self.model.inference.inputs, self.model.sizes, self.model.input_sizes))
        errors = []
        for attempt in attempts:
            try:
                deployed.warm_up(attempt)
                return attempt
            except RunError as error:
                errors.append(error)
        cure = " Give real inputs with --inputs or --value." if self._made_up and "cannot run" in str(errors[0]) else ""
        raise RunError(f"{self.model.view.model.name}: {errors[0]}.{cure}")

    @property
    def _made_up(self) -> tuple[str, ...]:
        return tuple(name for name in self.model.inference.inputs if name not in self.model.sizes.values)

    def report(
        self, feed: Mapping[str, Array], times: Sequence[float], footprint: Footprint, seconds: float, ranking: Ranking
    ) -> ProfileReport:
        """Adds a run with the profiler on to what has been measured without it."""
        own = {name: feed[name] for name in self.model.inference.inputs}
        counted = self.model.at(Sizes().with_samples(SampleSet([Sample("the feed", lambda: own)])))
        if counted.reference_sizes or counted.inference.constraints.assumptions:  # data decides a size or a branch
            counted = counted.measured
        recorded = profiled(counted, own, self.setup, seconds)
        kernels = kernel_times(counted.view, counted.costs, *recorded) if recorded else []
        return ProfileReport(
            model=counted.view.model.name,
            input_shapes={name: array.shape for name, array in own.items()},
            made_up_inputs=self._made_up,
            sample_notes=self.model.sizes.sample_notes,
            threads=threads_used(self.setup.threads),
            provider=footprint.provider,
            machine=f"{machine_name()}, ONNX Runtime {footprint.version}",
            runs=len(times),
            latency_seconds=Latency.of(times),
            load_seconds=footprint.load_seconds,
            peak_resident_bytes=footprint.peak_resident_bytes,
            tensor_bytes=known_totals(report_costs(counted)).get("peak_memory_bytes"),
            kernels=tuple(kernels),
            _ranking=ranking,
        )


class Turns(NamedTuple):
    """Two models, timed side by side."""

    subjects: Sequence[Subject]
    feeds: Sequence[Mapping[str, Array]]
    times: Sequence[Sequence[float]]
    footprints: Sequence[Footprint]
    speedup: Speedup


def timed_in_turns(before: SizedModel, after: SizedModel, seconds: float, progress: Progress) -> Turns:
    """Each has its own process, and both get the first model's inputs."""
    setup = timing_setup(before.view.model.run_settings, seconds)
    setup = replace(setup, entries={"session.force_spinning_stop": "1"})  # or idle threads slow the other's turn
    subjects = Subject(before, setup), Subject(after, setup)
    progress("loading", 0, 1)
    with Deployed(before.view.model, setup) as old, Deployed(after.view.model, setup) as new:
        feed = subjects[0].warmed_up(old)
        shared = feed if feed.keys() >= after.inference.inputs.keys() else None
        feeds = feed, subjects[1].warmed_up(new, shared)
        times, speedup = in_turns([old, new], seconds, progress)
        return Turns(subjects, feeds, times, [old.call("footprint"), new.call("footprint")], speedup)


def _from_trace(model: SizedModel, path: Path, ranking: Ranking) -> ProfileReport:
    """MACs are given only at sizes that the trace or the user states."""
    recorded, graph = with_likely_graph(model.view, read_profile(path))
    kernels = kernel_times(model.view, model.costs, recorded, graph)
    try:
        model = model.at(replace(model.sizes, shapes={**_traced_shapes(model, recorded, graph), **model.sizes.shapes}))
        kernels = kernel_times(model.view, model.costs, recorded, graph)
    except SizeError as error:
        raise UsageError(f"{path} is of another model, or of other sizes than were given. {error}") from error
    shapes = {name: tensor.shape or () for name, tensor in model.inference.inputs.items()}
    return ProfileReport(
        model=model.view.model.name,
        trace=path.name,
        input_shapes={
            name: tuple(s if type(s) is int else algebra.formula(s) for s in shape) for name, shape in shapes.items()
        },
        runs=len(recorded.run_seconds),
        latency_seconds=Latency.of(recorded.run_seconds) if recorded.run_seconds else None,
        kernels=tuple(kernels),
        _ranking=ranking,
    )


def _traced_shapes(model: SizedModel, recorded: Profile, graph: Sequence[Kernel]) -> dict[str, Sequence[int]]:
    written = {node.name: node.inputs for node in model.view.graph.nodes}
    shapes = dict[str, Sequence[int]]()
    for traced, kernel in zip(recorded.kernels, graph, strict=True):
        names = [name for name in kernel.inputs or written.get(kernel.name, ()) if name]
        # Weights that the runtime has packed are missing from the record.
        aligned = names if len(names) == len(traced.input_shapes) else names[:1]
        pairs = zip(aligned, traced.input_shapes, strict=False)
        shapes |= {name: shape for name, shape in pairs if name in model.inference.inputs}
    return shapes
