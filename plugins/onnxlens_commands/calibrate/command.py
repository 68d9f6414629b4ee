"""Timing small graphs on this machine, and fitting each class of kernels to them."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
from onnx import ModelProto

from onnxlens.registry import Registry
from onnxlens.reporting.figures import count_text, percent
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.machine import cores, machine_name
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, PluginFault, RunError, UsageError
from onnxlens.support.files import atomic, writing
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.records import Guard
from onnxlens_commands.calibrate.fitting import fit_non_negative
from onnxlens_commands.estimate.device import Device
from onnxlens_commands.estimate.estimator import fused, total_terms
from onnxlens_commands.timing.clock import checked_setup

_SECONDS_EACH = 0.04
_TURNS = 4
_DEADLINE = 100
_BUSY = 0.08
_NETWORK_CLASSES = 4


@dataclass(frozen=True, kw_only=True)
class CalibrationReport(Report):
    """What was measured for a device file."""

    kind: ClassVar[str] = "calibration"

    name: str
    output: str
    measured_on: Mapping[str, Any]
    graphs: int
    fit_error: float
    """The median, on the graphs that were fitted."""
    noise: float | None
    """The median difference between a graph's two best timings. None if there was time for only one."""
    macs_per_second: float
    bytes_per_second: float

    @property
    def title(self) -> str:
        return f"{self.name}: calibrated, and written to {self.output}"

    def sections(self) -> Sequence[Section]:
        lines = [
            ", ".join(f"{key} {value}" for key, value in self.measured_on.items()),
            f"At best {count_text(self.macs_per_second)} MACs a second, in float32 or narrower types",
            f"The fit is within {percent(self.fit_error)} on half of the {self.graphs} graphs",
        ]
        if self.noise is not None:
            lines.append(f"A graph's two best timings differed by {percent(self.noise)}, typically")
        return [Note("Measured", lines).keyed("measured")]

    def _fields(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class _Example:
    terms: Counter[tuple[str, str]]
    macs: int
    traffic: int
    times: list[float]


def calibrate(
    output: str | os.PathLike[str],
    *,
    threads: int | None = None,
    progress: Progress = no_progress,
    registry: Registry | None = None,
) -> CalibrationReport:
    """Write a device file for this machine, which is named after the file. It takes a minute or two.

    Args:
        threads: How many the runtime uses. By default, it chooses.
    """
    registry, path = registry or Registry(), Path(output)
    if path.suffix.lower() != ".toml" or not path.parent.is_dir():
        raise UsageError(f"A device file's name ends in .toml, and its folder must exist. {path} will not do.")
    setup = Setup("ENABLE_ALL", deployed=True, threads=checked_setup(threads, 0).threads)
    examples, version = _measured(registry, setup, progress)
    if not examples:
        raise UsageError("No plugin has a graph to calibrate on that runs here.")
    classes, error = _fitted(examples)
    spreads = [sorted(each.times)[1] / min(each.times) - 1 for each in examples if len(each.times) > 1]
    if spreads and median(spreads) > _BUSY:
        warnings.warn(
            "The machine was too busy for this calibration to be trusted. Run it again when idle.", stacklevel=2
        )
    measured_on = {
        "machine": machine_name(),
        "onnxruntime": version,
        "threads": threads or cores(),
        "date": str(date.today()),
    }
    macs = max(each.macs / min(each.times) for each in examples) or 1.0
    traffic = median(each.traffic / min(each.times) for each in [e for e in examples if not e.macs] or examples)
    device = Device(path.stem, macs, traffic, classes, measured_on)
    with writing(path), atomic(path) as file:
        file.write(device.as_toml().encode(errors="replace"))
    return CalibrationReport(
        name=device.name,
        output=str(path),
        measured_on=measured_on,
        graphs=len(examples),
        fit_error=error,
        noise=median(spreads) if spreads else None,
        macs_per_second=macs,
        bytes_per_second=traffic,
    )


def _graphs(registry: Registry) -> Iterator[tuple[int, str, ModelProto]]:
    """Each class's graphs in turn, made only when they are needed."""
    for done, model in enumerate(registry.latency_models.values()):
        try:
            with Guard(model):
                graphs = iter(model.examples())
            while True:
                with Guard(model):
                    graph = next(graphs, None)
                if graph is None:
                    break
                yield done, model.name, graph
        except PluginFault:
            continue  # the guard has warned of it


def _measured(registry: Registry, setup: Setup, progress: Progress) -> tuple[list[_Example], str]:
    """Every graph is timed several times, far apart, as often as time allows."""
    examples, version, end = dict[int, _Example](), "", perf_counter() + _DEADLINE
    classes, failed = len(registry.latency_models), set[str]()
    for turn in range(_TURNS):
        for number, (done, name, graph) in enumerate(_graphs(registry)):
            if perf_counter() > end:
                if not turn:
                    warnings.warn(f"Time ran out at the class {name}. The rest get only a roofline.", stacklevel=3)
                return list(examples.values()), version
            progress(f"timing {name}", turn * classes + done, _TURNS * classes)
            try:
                example = examples.get(number) or _described(graph, registry)
                seconds, version = _timed(graph, setup, registry)
            except (RunError, Crash) as error:
                if name not in failed:
                    warnings.warn(f"A graph of the class {name} is left out. {error}", stacklevel=3)
                failed.add(name)
                continue
            examples.setdefault(number, example).times.append(seconds)
    return list(examples.values()), version


def _described(graph: ModelProto, registry: Registry) -> _Example:
    model = fused(SizedModel.open(graph, Sizes(), registry))
    if model.reference_sizes:
        raise RunError("Its shapes are not fixed.")
    rows = model.costs.rows
    return _Example(total_terms(model), sum(int(row.macs) for row in rows), sum(int(row.traffic) for row in rows), [])


def _timed(graph: ModelProto, setup: Setup, registry: Registry) -> tuple[float, str]:
    model = SizedModel.open(graph, Sizes(), registry)
    with Session(model.view.model, setup) as session:
        session.call("warm_up", next(feeds(model.inference.inputs, Sizes(), {})))
        return min(session.call("timed", _SECONDS_EACH, 3)), session.call("footprint").version


def _fitted(examples: Sequence[_Example]) -> tuple[dict[str, dict[str, float]], float]:
    """All classes are fitted at once, to the relative error. Whole networks then set the scale, as they miss caches."""
    keys = list(dict.fromkeys(key for example in examples for key in example.terms))
    rows = np.array([[example.terms[key] / min(example.times) for key in keys] for example in examples], float)
    seconds = fit_non_negative(rows, np.ones(len(rows)))
    ratios = rows @ seconds
    networks = [
        r for r, each in zip(ratios, examples, strict=True) if len({name for name, _ in each.terms}) >= _NETWORK_CLASSES
    ]
    classes: dict[str, dict[str, float]] = {}
    for (name, term), each in zip(keys, seconds / (median(networks) if networks else 1), strict=True):
        classes.setdefault(name, {})[term] = float(each)
    return classes, float(np.median(abs(ratios - 1)))
