"""Timing small graphs on this machine, and fitting each class of kernels to them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, ClassVar, Unpack

from onnx import ModelProto

from onnxlens.costs.latency import LatencyModel
from onnxlens.given import Given, RunArguments, takes
from onnxlens.registry import Registry
from onnxlens.reporting.figures import count_text, percent
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.machine import machine_name, threads_used
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Crash, PluginFault, RunError, UsageError
from onnxlens.support.files import FilePath, atomic, require_writable, writing
from onnxlens.support.progress import Progress
from onnxlens.support.records import Guard
from onnxlens_commands.calibrate.evidence import Example, fitted, largest_timed, noise_of
from onnxlens_commands.estimate.device import Device
from onnxlens_commands.estimate.estimator import fused, total_terms

_SECONDS_EACH = 0.02
_TURNS = 6  # the most times that each graph is timed
_DEADLINE = 100  # seconds for all the timing
_BUSY = 0.08  # if a graph's two best timings typically differ by more, the machine is busy
_CACHED_BYTES = 1 << 20  # a graph with more weights stands for a layer of a large model, whose weights come from memory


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
    range: tuple[float, float]
    """What an estimate is multiplied by, for the least and the most that a real run should take."""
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
            f"A real run should take {self.range[0]:.2f} to {self.range[1]:.2f} times its estimate",
        ]
        if self.noise is not None:
            lines.append(f"A graph's two best timings differed by {percent(self.noise)}, typically")
        return [Note("Measured", lines).keyed("measured")]

    def _fields(self) -> dict[str, Any]:
        return {**asdict(self), "range": list(self.range)}


@takes(RunArguments)
def calibrate(output: FilePath, **arguments: Unpack[RunArguments]) -> CalibrationReport:
    """Time this machine for a minute or two, and write its device file. The device is named after the file."""
    given = Given.of(arguments)
    path = Path(output)
    settings = given.run_settings
    if path.suffix.lower() != ".toml":
        raise UsageError(f"A device file's name ends in .toml, so {path} will not do.")
    require_writable(path)
    if path.exists() and not _is_device_file(path):
        raise UsageError(f"{path} is not a device file, so it is not replaced. Choose another name.")
    setup = Setup("ENABLE_ALL", deployed=True, threads=settings.threads, provider=settings.provider)
    examples, version = _measured(given.registry, setup, given.progress)
    if not examples:
        raise UsageError("No plugin has a graph to calibrate on that runs here.")
    fit, noise = fitted(examples), noise_of(examples)
    if noise is not None and noise > _BUSY:
        raise RunError(
            f"The machine was too busy: a graph's two best timings differed by {percent(noise)}, where "
            f"{percent(_BUSY)} is allowed. Nothing was written. Run it again when the machine is idle."
        )
    measured_on = {
        "machine": machine_name(),
        "onnxruntime": version,
        "threads": threads_used(settings.threads),
        **({"provider": settings.provider.name} if settings.provider else {}),
        "date": str(date.today()),
    }
    macs = max(each.macs / min(each.times) for each in examples) or 1.0
    without_macs = [each for each in examples if not each.macs]
    traffic = median(each.traffic / min(each.times) for each in without_macs or examples)
    device = Device(path.stem, macs, traffic, fit.classes, measured_on, fit.range, largest_timed(examples))
    with writing(path), atomic(path) as file:
        file.write(device.as_toml().encode(errors="replace"))
    return CalibrationReport(
        name=device.name,
        output=str(path),
        measured_on=measured_on,
        graphs=len(examples),
        fit_error=fit.error,
        noise=noise,
        range=fit.range,
        macs_per_second=macs,
        bytes_per_second=traffic,
    )


def _is_device_file(path: Path) -> bool:
    try:
        Device.read(path)
    except UsageError:
        return False
    return True


def _graphs(registry: Registry) -> Iterator[tuple[int, LatencyModel, ModelProto]]:
    """Each class's graphs in turn, made only when they are needed."""
    for done, model in enumerate(registry.latency_models.values()):
        with suppress(PluginFault), Guard(model):  # the guard warns of a fault, and the next class is tried
            for graph in model.examples():
                yield done, model, graph


def _measured(registry: Registry, setup: Setup, progress: Progress) -> tuple[list[Example], str]:
    """Every graph is timed several times, far apart, as often as time allows."""
    examples = dict[int, Example]()
    version = ""
    end = perf_counter() + _DEADLINE
    classes = len(registry.latency_models)
    failed = set[str]()
    for turn in range(_TURNS):
        for number, (done, owner, graph) in enumerate(_graphs(registry)):
            name = owner.name
            if perf_counter() > end:
                if not turn:
                    warnings.warn(f"Time ran out at the class {name}. The rest get only a roofline.", stacklevel=3)
                return list(examples.values()), version
            progress(f"timing {name}", turn * classes + done, _TURNS * classes)
            try:
                model = SizedModel.open(graph, Sizes(), registry)
                example = examples.get(number) or _described(model, owner.whole_networks)
                seconds, version = _timed(model, setup, example.is_network)
            except (RunError, Crash) as error:
                if name not in failed:
                    warnings.warn(f"A graph of the class {name} is left out. {error}", stacklevel=3)
                failed.add(name)
                continue
            examples.setdefault(number, example).times.append(seconds)
    return list(examples.values()), version


def _described(written: SizedModel, is_network: bool) -> Example:
    model = fused(written)
    if model.reference_sizes:
        raise RunError("Its shapes are not fixed.")
    macs = sum(int(row.macs) for row in model.costs.rows)
    traffic = sum(int(row.traffic) for row in model.costs.rows)
    return Example(*total_terms(model), macs, traffic, is_network)


def _timed(model: SizedModel, setup: Setup, is_network: bool) -> tuple[float, str]:
    is_cold = not is_network and model.view.model_bytes > _CACHED_BYTES
    with Session(model.view.model, setup) as session:
        session.warm_up(next(feeds(model.inference.inputs, Sizes(), {})))
        times = session.timed_cold(2) if is_cold else session.timed(_SECONDS_EACH, 2)
        return min(times), session.call("footprint").version
