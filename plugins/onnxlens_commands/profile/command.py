"""Running a model as it would be deployed, and measuring it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

from onnxlens.algebra import dims as algebra
from onnxlens.given import Given, MeasureArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.model.storage import Array
from onnxlens.runtime.hosted import Footprint
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError, UsageError
from onnxlens.support.progress import Progress
from onnxlens_commands.cost.breakdown import DEFAULT_TOP, By, Ranking
from onnxlens_commands.folders.opening import open_model
from onnxlens_commands.generation.loop import ANSWER
from onnxlens_commands.profile.report import ProfileReport
from onnxlens_commands.profile.subject import Subject
from onnxlens_commands.timing.clock import DEFAULT_SECONDS, Latency, Speedup, in_turns, steady_times, timing_setup
from onnxlens_commands.timing.kernels import kernel_times, with_likely_graph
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
    sized = open_model(given, model).runnable
    if trace:
        return _from_trace(sized, Path(trace), ranking)
    subject = Subject.of(sized, timing_setup(settings, seconds))
    progress("loading", 0, 1)
    with subject.deployed() as deployed:
        feed = subject.warmed_up(deployed)
        times = steady_times(deployed, seconds, progress)
        footprint = deployed.call("footprint")
        pace = subject.paces(deployed, feed)
    progress("profiling", 1, 1)
    return replace(subject.report(feed, times, footprint, seconds / 4, ranking), paces=pace)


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
    subjects = Subject.of(before, setup), Subject.of(after, setup)
    if type(subjects[0]) is not type(subjects[1]):
        raise UsageError("A folder that writes is timed on whole answers, and a file on one run. Name two of a kind.")
    progress("loading", 0, 1)
    with subjects[0].deployed() as old, subjects[1].deployed() as new:
        feed = subjects[0].warmed_up(old)
        is_alike = ANSWER in feed or _can_take(after, feed)
        feeds = feed, subjects[1].warmed_up(new, feed if is_alike else None)
        times, speedup = in_turns([old, new], seconds, progress)
        return Turns(subjects, feeds, times, [old.call("footprint"), new.call("footprint")], speedup)


def _can_take(model: SizedModel, feed: Mapping[str, Array]) -> bool:
    inputs = model.inference.inputs.items()
    return all(name in feed and len(own.shape or feed[name].shape) == feed[name].ndim for name, own in inputs)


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
