"""The costs of several models in one table."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Unpack

from onnxlens.given import Given, MeasureArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.reporting.report import SCHEMA_VERSION, Report
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.symbols import identifier
from onnxlens.support.errors import OnnxLensError, UsageError, unknown_name, without_contents
from onnxlens.support.files import FilePath
from onnxlens.support.text import plural
from onnxlens_commands.cost.breakdown import Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.pipeline import Pipeline
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.cost.sections import reference_text, total_cells
from onnxlens_commands.estimate.device import Device
from onnxlens_commands.estimate.findings import estimates_sections
from onnxlens_commands.folders.opening import open_model

_MODEL_COLUMNS = {
    "macs": "MACs",
    "parameters": "Params",
    "model_bytes": "Size",
    "memory_traffic_bytes": "Traffic",
    "peak_memory_bytes": "Peak memory",
}


class Failure(NamedTuple):
    """A model that could not be counted."""

    model: str
    error: str

    def __str__(self) -> str:
        return self.error if self.model in self.error else f"{self.model}: {self.error}"


@dataclass(frozen=True)
class Comparison(Report):
    """The costs of several models, in the order given. A model that failed has its error instead."""

    kind: ClassVar[str] = "comparison"

    results: tuple[CostReport | Failure, ...]
    pipeline: Pipeline | None = None

    @property
    def reports(self) -> tuple[CostReport, ...]:
        """The costs of the models that did not fail."""
        return tuple(result for result in self.results if isinstance(result, CostReport))

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The models that failed."""
        return tuple(result for result in self.results if isinstance(result, Failure))

    @property
    def complete(self) -> bool:
        """Whether every node of every model that did not fail is counted."""
        return all(report.complete for report in self.reports)

    @property
    def title(self) -> str:
        return plural(len(self.results), "model")

    def sections(self) -> Sequence[Section]:
        cells = [(report.model, total_cells(report)) for report in self.reports]
        rows: list[list[str | Cell]] = [[name, *(c[column] for column in _MODEL_COLUMNS)] for name, c in cells]
        sizes = [f"{r.model}{reference_text(r)}" for r in self.reports if r.reference_sizes]
        partial = [f"{r.model}: {plural(len(r.uncounted), 'node')}" for r in self.reports if r.uncounted]
        notes = [
            Note("Open sizes", sizes).keyed("open_sizes"),
            Note("Uncounted", partial, "bad").keyed("uncounted"),
            Note("Failed", list(map(str, self.failures)), "bad").keyed("failed"),
        ]
        return [
            Table("Totals", ("Model", *_MODEL_COLUMNS.values()), rows).keyed("totals"),
            *estimates_sections([(report.model, report.estimate) for report in self.reports], "Model"),
            *(self.pipeline._sections([report.model for report in self.reports]) if self.pipeline else ()),
            *(n for n in notes if n.lines),
        ]

    def _fields(self) -> dict[str, Any]:
        return {}

    def data(self) -> list[Any]:
        """A list, with the data of each model's report or of its error, and last that of a pipeline."""
        error = {"schema": SCHEMA_VERSION, "kind": "error"}
        each = [error | r._asdict() if isinstance(r, Failure) else r.data() for r in self.results]
        return [*each, self.pipeline._plain()] if self.pipeline else each


@takes(MeasureArguments)
def compare(
    models: Iterable[ModelSource],
    *,
    times: Sequence[int] | None = None,
    run: bool = False,
    device: FilePath | None = None,
    **arguments: Unpack[MeasureArguments],
) -> Comparison:
    """The costs of several models. A size applies to the models that have it, and one must.

    Args:
        times: How often each runs in a pipeline, which is then totalled.
    """
    given = Given.of(arguments)
    sources = list(models)
    sizes = Sizes.of(*map(given.arguments.get, ("dims", "shapes", "values")))
    if times is not None and (len(times) != len(sources) or min(times, default=0) < 0):
        raise UsageError(f"--times needs a count for each of the {len(sources)} models, such as --times 1,96.")
    results: list[CostReport | Failure] = []
    if device:
        Device.read(device)  # a fault in it is no model's
    for done, (source, name) in enumerate(zip(sources, model_names(sources), strict=True)):
        given.progress(name, done, len(sources))
        try:
            model = open_model(given, source, shared=True)
            report = report_costs(model.measured if run else model, Ranking(top=0), device)
            results.append(replace(report, model=name))
        except OnnxLensError as error:
            results.append(Failure(name, without_contents(error)))
    comparison = Comparison(tuple(results))
    if comparison.failures:
        return comparison
    check_shared_names(sizes, comparison.reports)
    return replace(comparison, pipeline=Pipeline.of(comparison.reports, times) if times else None)


def model_names(sources: Sequence[ModelSource]) -> list[str]:
    """File names, or whole paths where those would not tell the models apart."""
    paths = [
        os.fspath(source) if isinstance(source, str | os.PathLike) else f"model {number}"
        for number, source in enumerate(sources, 1)
    ]
    names = [path.replace(os.sep, "/").rstrip("/").rpartition("/")[2] for path in paths]
    return names if len(set(names)) == len(names) else paths


def check_shared_names(given: Sizes, reports: Sequence[CostReport]) -> None:
    """Raise if a name that was given for several models is known to none of them."""
    inputs = [port.name for report in reports for port in report.inputs]
    for name in (*given.shapes, *given.values):
        if name not in inputs:
            raise unknown_name("input", name, inputs)
    symbols = [name for report in reports for name in (*report.sizes, *(symbol.name for symbol in report.symbols))]
    for name in given.dims:
        if identifier(name) not in symbols and name not in symbols:
            raise unknown_name("dynamic size", name, symbols)
