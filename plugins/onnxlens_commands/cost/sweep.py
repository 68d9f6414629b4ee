"""The costs of one model at several values of one size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Unpack

from onnxlens.algebra import dims as algebra
from onnxlens.given import Given, MeasureArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.reporting.figures import at_sizes
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Cell, Section, Table
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.conditions import decided_sizes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import SizeError, UsageError, unknown_name
from onnxlens.support.files import FilePath
from onnxlens_commands.cost.breakdown import DEFAULT_TOP, CostRow, Costs, Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.cost.sections import conditions, gaps, quantity_cells
from onnxlens_commands.estimate.estimator import Estimator
from onnxlens_commands.estimate.findings import Estimate, estimates_sections

_MAX_MOVING = 2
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
    reference_sizes: Mapping[str, int]
    """What the other open sizes are taken to be where this row is shown as numbers."""
    estimate: Estimate | None = None
    _shown: CostRow = field(compare=False, repr=False)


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
        names = dict.fromkeys(name for row in self.rows for name in row.reference_sizes)
        others = {name: {row.reference_sizes.get(name) for row in self.rows} for name in names}
        moving = [name for name, sizes in others.items() if len(sizes) > 1][:_MAX_MOVING]
        held = {name: size for name, (size, *more) in others.items() if size is not None and not more}
        title = f"By {self.symbol}{at_sizes({**self.cost.sizes, **held})}"
        rows = [_cells(row, moving) for row in self.rows]
        table = Table(title, (self.symbol, *moving, *_SWEEP_COLUMNS.values()), rows).keyed("sweep")
        estimates = estimates_sections([(str(row.size), row.estimate) for row in self.rows], self.symbol)
        return [*gaps(self.cost), table, *estimates, *conditions(self.cost)]

    def _fields(self) -> dict[str, Any]:
        rows = [
            {
                "size": r.size,
                "totals": r._plain(),
                "lower_bounds": list(r.lower_bounds),
                "reference_sizes": dict(r.reference_sizes),
                "reference_totals": r._shown._plain(),
                "estimate": r.estimate and r.estimate._plain(),
            }
            for r in self.rows
        ]
        return {"symbol": self.symbol, "rows": rows, "cost": self.cost.data()}


def _cells(row: SweepRow, moving: Sequence[str]) -> list[Cell]:
    sizes = [row.size, *map(row.reference_sizes.get, moving)]
    figures = quantity_cells({name: getattr(row._shown, name) for name in _SWEEP_COLUMNS}, row._shown.lower_bounds)
    return [*(Cell(str(size or 0), size) for size in sizes), *figures.values()]


@takes(MeasureArguments)
def sweep(
    model: ModelSource,
    dim: str,
    sizes: Iterable[int],
    *,
    top: int = DEFAULT_TOP,
    device: FilePath | None = None,
    **arguments: Unpack[MeasureArguments],
) -> SweepReport:
    """The costs with `dim` at each of `sizes`. Other arguments are those of `cost`."""
    sized = Given.of(arguments).open(model)
    base = report_costs(sized, Ranking(top=top))
    names = {label: symbol.name for symbol in base.symbols for label in (symbol.label, symbol.name)}
    if dim not in names:
        if dim in {*sized.sizes.dims, *base.sizes}:
            raise UsageError(f"'{dim}' is already bound to one size, so it cannot be swept.")
        raise unknown_name("dynamic size", dim, names)

    rows = []
    estimator = Estimator.of(sized, device)
    for size in sizes:
        try:
            point = Sizes.of({names[dim]: size}).dims
            row = _row(sized, base, point)
            if estimator:
                others = {name: each for name, each in row.reference_sizes.items() if name in sized.input_sizes}
                row = replace(row, estimate=estimator.estimate(sized.at(sized.sizes.with_dims({**others, **point}))))
            rows.append(row)
        except SizeError as error:
            raise SizeError(f"The sweep stops at {dim}={size}. {error}") from error
    return SweepReport(cost=base, symbol=names[dim], rows=tuple(rows))


def _row(model: SizedModel, base: CostReport, point: Mapping[str, int]) -> SweepRow:
    ((swept, size),) = point.items()
    decided = decided_sizes(model.inference.constraints)
    held = {name: usual for name, usual in model.reference_sizes.items() if name not in decided}
    if swept in decided or not model.formulas_hold({**held, **point}):
        model = model.at(model.sizes.with_dims(point))
        base = report_costs(model)
        figures = model.figures
    else:
        figures = model.figures_at({**held, **point})
    if figures is None:
        raise SizeError("No other sizes were found at which the model runs. Give them with --dim.")
    shown = base._breakdown.total(figures.costs)
    return SweepRow(
        **{each.name: algebra.substitute(getattr(base, each.name), point) for each in fields(Costs)},
        size=size,
        estimate=None,
        lower_bounds=base.lower_bounds,
        reference_sizes={s.name: figures.sizes[s.name] for s in base.symbols if s.name != swept},
        _shown=replace(shown, lower_bounds=(*shown.lower_bounds, *figures.costs.lower_bounds)),
    )
