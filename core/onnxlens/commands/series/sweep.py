"""The costs of one model at several values of one size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from onnxlens.algebra import dims as algebra
from onnxlens.commands.cost.breakdown import Costs
from onnxlens.commands.cost.command import report_costs
from onnxlens.commands.cost.report import CostReport
from onnxlens.commands.cost.sections import conditions, gaps
from onnxlens.commands.sized_model import SizedModel
from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.reporting.figures import at_sizes, figure
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Section, Table
from onnxlens.shapes.binding import Samples, Sizes
from onnxlens.support.errors import SizeError, UsageError, unknown_name

_SWEEP_COLUMNS = {
    "macs": "MACs",
    "memory_traffic_bytes": "Traffic",
    "peak_activation_bytes": "Activations",
    "peak_memory_bytes": "Peak memory",
    "intensity": "FLOP/B",
}


@dataclass(frozen=True, kw_only=True)
class SweepRow(Costs):
    """The costs at one size."""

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
        """Whether every node is counted or known to be free."""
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
        return [*gaps(self.cost), Table(title, columns, rows).keyed("sweep"), *conditions(self.cost)]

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
    given = Sizes.of(dims, shapes, values, inputs)
    sized = SizedModel.open(model, given, registry)
    base, constraints = report_costs(sized), sized.inference.constraints
    names = {label: symbol.name for symbol in base.symbols for label in (symbol.label, symbol.name)}
    if dim not in names:
        if dim in {*given.dims, *base.sizes}:
            raise UsageError(f"'{dim}' is already bound to one size, so it cannot be swept.")
        raise unknown_name("dynamic size", dim, names)

    def row(size: int) -> SweepRow:
        point = Sizes.of({names[dim]: size}).dims
        # Where an assumption is in doubt, only a fresh walk can tell a different cost from an error.
        settled = constraints.hold_at(point) and not constraints.may_mislead(names[dim])
        try:
            costs = base if settled else report_costs(sized.at(given.with_dims(point)))
        except SizeError as error:
            raise SizeError(f"The sweep stops at {dim}={size}. {error}") from error
        return SweepRow(**_quantities(costs, point), size=size, lower_bounds=costs.lower_bounds)

    return SweepReport(cost=base, symbol=names[dim], rows=tuple(map(row, sizes)))
