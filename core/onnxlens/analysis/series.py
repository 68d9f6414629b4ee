"""Several costs in one table: one model at several sizes, or several models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

from onnxlens.analysis.breakdown import Costs, Ranking
from onnxlens.analysis.cost import cost_of, open_view, report_costs
from onnxlens.analysis.cost_report import CostReport
from onnxlens.analysis.cost_sections import conditions, gaps, reference_text, total_cells
from onnxlens.analysis.figures import at_sizes, figure, plural
from onnxlens.errors import OnnxLensError, SizeError, UsageError, unknown_name
from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.reporting import SCHEMA_VERSION, Cell, Note, Progress, Report, Section, Table, no_progress
from onnxlens.shapes import dims as algebra
from onnxlens.shapes.binding import Samples, Sizes
from onnxlens.shapes.symbols import identifier
from onnxlens.shapes.walk import infer

_SWEEP_COLUMNS = {
    "macs": "MACs",
    "memory_traffic_bytes": "Traffic",
    "peak_activation_bytes": "Activations",
    "peak_memory_bytes": "Peak memory",
    "intensity": "FLOP/B",
}
_MODEL_COLUMNS = {
    "macs": "MACs",
    "parameters": "Params",
    "model_bytes": "Size",
    "memory_traffic_bytes": "Traffic",
    "peak_memory_bytes": "Peak memory",
}


@dataclass(frozen=True, kw_only=True)
class SweepRow(Costs):
    size: int
    lower_bounds: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class SweepReport(Report):
    """A model's costs at several values of one size."""

    kind: ClassVar[str] = "sweep"

    cost: CostReport
    """The analysis with the swept size left open."""
    symbol: str
    rows: tuple[SweepRow, ...]

    @property
    def complete(self) -> bool:
        return self.cost.complete

    @property
    def title(self) -> str:
        return self.cost.title

    def sections(self) -> Sequence[Section]:
        open_names = {name for row in self.rows for name in algebra.symbol_names(row.memory_traffic_bytes)}
        others = {name: size for name, size in self.cost.reference_sizes.items() if name in open_names}
        title = f"By {self.symbol}{at_sizes(others)}"
        columns = (self.symbol, *_SWEEP_COLUMNS.values())
        rows = [[Cell(str(row.size), row.size), *self._cells(row)] for row in self.rows]
        return [*gaps(self.cost), Table(title, columns, rows), *conditions(self.cost)]

    def _cells(self, row: SweepRow) -> list[Cell]:
        numeric = Costs(**_quantities(row, self.cost.reference_sizes))
        cells = [figure(n, getattr(numeric, n), lower_bound=n in row.lower_bounds) for n in _SWEEP_COLUMNS]
        return [*cells[:-1], Cell("unknown")] if row.lower_bounds else cells

    def _fields(self) -> dict[str, Any]:
        rows = [{"size": r.size, "totals": r._plain(), "lower_bounds": list(r.lower_bounds)} for r in self.rows]
        return {"symbol": self.symbol, "rows": rows, "cost": self.cost.data()}


def _quantities(costs: Costs, sizes: Mapping[str, int]) -> dict[str, Any]:
    return {field.name: algebra.substitute(getattr(costs, field.name), sizes) for field in fields(Costs)}


def sweep(
    model: ModelSource,
    dim: str,
    sizes: Iterable[int],
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    registry: Registry | None = None,
) -> SweepReport:
    """The costs with `dim` at each of `sizes`, from one analysis. Other arguments are those of `cost`."""
    registry, given = registry or Registry(), Sizes.of(dims, shapes, values, inputs)
    view = open_view(model, registry)
    inference = infer(view, given, registry)
    base = report_costs(inference, registry)
    names = {label: symbol.name for symbol in base.symbols for label in (symbol.label, symbol.name)}
    if dim not in names:
        if dim in {*given.dims, *base.sizes}:
            raise UsageError(f"'{dim}' is already bound to one size, so it cannot be swept.")
        raise unknown_name("dynamic size", dim, names)

    def row(size: int) -> SweepRow:
        point = Sizes.of({names[dim]: size}).dims
        # Where an assumption is in doubt, only a fresh walk can tell a different cost from an error.
        settled = inference.facts.hold_at(point) and not inference.facts.may_mislead(names[dim])
        try:
            costs = base if settled else cost_of(view, given.with_dims(point), registry)
        except SizeError as error:
            raise SizeError(f"The sweep stops at {dim}={size}. {error}") from error
        return SweepRow(**_quantities(costs, point), size=size, lower_bounds=costs.lower_bounds)

    return SweepReport(cost=base, symbol=names[dim], rows=tuple(map(row, sizes)))


class Failure(NamedTuple):
    model: str
    error: str

    def __str__(self) -> str:
        return self.error if self.model in self.error else f"{self.model}: {self.error}"


@dataclass(frozen=True)
class Comparison(Report):
    """The costs of several models, in the order given. A model that failed has its error instead."""

    kind: ClassVar[str] = "comparison"

    results: tuple[CostReport | Failure, ...]

    @property
    def reports(self) -> tuple[CostReport, ...]:
        return tuple(result for result in self.results if isinstance(result, CostReport))

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(result for result in self.results if isinstance(result, Failure))

    @property
    def complete(self) -> bool:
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
            Note("Open sizes", sizes),
            Note("Uncounted", partial, "bad"),
            Note("Failed", list(map(str, self.failures)), "bad"),
        ]
        return [Table("Totals", ("Model", *_MODEL_COLUMNS.values()), rows), *(n for n in notes if n.lines)]

    def _fields(self) -> dict[str, Any]:
        return {}

    def data(self) -> list[Any]:
        error = {"schema": SCHEMA_VERSION, "kind": "error"}
        return [error | r._asdict() if isinstance(r, Failure) else r.data() for r in self.results]


def compare(
    models: Iterable[ModelSource],
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    values: Mapping[str, Any] | None = None,
    inputs: Samples | None = None,
    run: bool = False,
    progress: Progress = no_progress,
    registry: Registry | None = None,
) -> Comparison:
    """The costs of several models. A size applies to the models that have it, and one must."""
    registry, sources = registry or Registry(), list(models)
    given = replace(Sizes.of(dims, shapes, values, inputs), shared=True)
    results: list[CostReport | Failure] = []
    for done, (source, name) in enumerate(zip(sources, model_names(sources), strict=True)):
        progress(name, done, len(sources))
        try:
            report = cost_of(open_view(source, registry), given, registry, Ranking(top=0), run=run)
            results.append(replace(report, model=name))
        except OnnxLensError as error:
            results.append(Failure(name, str(error)))
    comparison = Comparison(tuple(results))
    if not comparison.failures:
        check_shared_names(given, comparison.reports)
    return comparison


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
    symbols = [name for report in reports for name in (*report.sizes, *report.reference_sizes)]
    for name in given.dims:
        if identifier(name) not in symbols and name not in symbols:
            raise unknown_name("dynamic size", name, symbols)
