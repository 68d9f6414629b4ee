"""A model against a saved report, which holds totals, ops and modules, but no nodes or weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from onnxlens.reporting.figures import at_sizes, change_row, node_rows
from onnxlens.reporting.quantities import COMPARED
from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section, Table
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import UsageError
from onnxlens_commands.check.baseline import Baseline, by_module, saved_sizes
from onnxlens_commands.check.stored import SavedReport
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.comparison import check_shared_names
from onnxlens_commands.cost.sections import known_totals
from onnxlens_commands.diff.report import macs_change

Pair = tuple[int | float | None, int | float | None]


@dataclass(frozen=True, kw_only=True)
class SavedDiffReport(Report):
    """What changed since a report was saved. Each pair is before and after, with None for what is not known."""

    kind: ClassVar[str] = "saved_diff"

    models: tuple[str, str]
    sizes: Mapping[str, int]
    totals: Mapping[str, Pair]
    op_counts: tuple[Mapping[str, int], Mapping[str, int]]
    module_macs: Mapping[str, Pair]
    """The modules whose MACs changed, by the most first."""
    unknown: tuple[str, ...]
    """Why some figures are missing."""
    _limit: int

    @property
    def title(self) -> str:
        return f"{macs_change(*self.totals['macs'])}: {' → '.join(self.models)}"

    def sections(self) -> Sequence[Section]:
        columns = ("Before", "After", "Change")
        rows = [
            *(change_row(name, *pair) for name, pair in self.totals.items()),
            *node_rows(*self.op_counts, self._limit),
        ]
        sections: list[Section] = [Table(f"Totals{at_sizes(self.sizes)}", ("", *columns), rows).keyed("totals")]
        if modules := [[name, *change_row("macs", *pair)[1:]] for name, pair in self.module_macs.items()]:
            title = "MACs by module" if not 0 < self._limit < len(modules) else f"MACs in {self._limit} of the modules"
            sections.append(Table(title, ("Module", *columns), modules[: self._limit or None]).keyed("modules"))
        lines = [*self.unknown, "A saved report holds no nodes or weights. To compare those, give the old model."]
        return [*sections, Note("Not known", lines).keyed("unknown")]

    def _fields(self) -> dict[str, Any]:
        def by_side(pairs: Mapping[str, Pair]) -> dict[str, Any]:
            return _sides(*({name: pair[side] for name, pair in pairs.items()} for side in (0, 1)))

        return {
            "models": _sides(*self.models),
            "sizes": dict(self.sizes),
            "totals": by_side(self.totals),
            "op_counts": _sides(*map(dict, self.op_counts)),
            "module_macs": by_side(self.module_macs),
            "unknown": list(self.unknown),
        }


def _sides(before: object, after: object) -> dict[str, Any]:
    return {"before": before, "after": after}


def diff_saved(saved: SavedReport, model: SizedModel, limit: int) -> SavedDiffReport:
    """Sizes that are not given are those that the report was saved at, or else the reference ones."""
    given = model.sizes
    fixed = model.at(replace(given, dims={**saved_sizes(saved, model), **given.dims})).at_reference
    cost = report_costs(fixed)
    check_shared_names(given, [cost])
    old = Baseline(saved, cost)
    now = known_totals(cost)
    unknown = dict[str, None]()

    def before(quantity: str) -> int | float | None:
        try:
            return None if old.is_lower_bound(quantity) else old.total(quantity)
        except UsageError as error:
            unknown[str(error)] = None
            return None

    totals = {quantity: (before(quantity), now.get(quantity)) for quantity in COMPARED}
    if not old.complete or cost.lower_bounds:
        unknown[f"Some figures of {cost.model if old.complete else old.name} are only lower bounds."] = None
    return SavedDiffReport(
        models=(old.name, cost.model),
        sizes={**cost.sizes, **cost.reference_sizes},
        totals=totals,
        op_counts=(old.op_counts, cost.op_counts),
        module_macs={} if None in totals["macs"] else _module_changes(old, fixed),
        unknown=tuple(unknown),
        _limit=limit,
    )


def _module_changes(old: Baseline, model: SizedModel) -> dict[str, Pair]:
    before = old.modules("macs")
    after = by_module(model, "macs", old.module_depth)
    pairs = {name: (before.get(name, 0), after.get(name, 0)) for name in {**before, **after}}
    ranked = sorted(pairs, key=lambda name: -abs(pairs[name][1] - pairs[name][0]))
    return {name: pairs[name] for name in ranked if pairs[name][0] != pairs[name][1]}
