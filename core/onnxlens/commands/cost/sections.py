"""The cost report as tables and notes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.commands.cost.breakdown import Part, summed, whole
from onnxlens.commands.cost.findings import CostFindings, Port
from onnxlens.costs.table import NodeCosts
from onnxlens.reporting.figures import brief_formula, bytes_text, figure, percent, sizes_text
from onnxlens.reporting.quantities import TOTALS
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.shapes.walk import shape_text
from onnxlens.support.text import and_more, capped, plural

_MAX_PORTS = 5
_MAX_LINES = 4
_MAX_OPS = 5
_ROW_COLUMNS = {
    "parameters": "Params",
    "memory_traffic_bytes": "Traffic",
    "intensity": "FLOP/B",
    "peak_activation_bytes": "Peak",
}


def cost_sections(report: CostFindings) -> list[Section]:
    """The whole report, less the sections that would be empty."""
    sections: list[Section] = [
        *gaps(report),
        Table("Inputs and outputs", (), [*_ports("in", report.inputs), *_ports("out", report.outputs)]).keyed("ports"),
        totals_table(report),
        Note("Formulas", list(_formulas(report))).keyed("formulas"),
        *conditions(report),
        _breakdown_table(report),
        _peak(report),
        Note("Ops", [_op_counts(report)] if report.op_counts else []).keyed("ops"),
    ]
    return [section for section in sections if (section.rows if isinstance(section, Table) else section.lines)]


def reference_text(report: CostFindings) -> str:
    """The reference sizes in a title. Many minor ones that come from data are only counted."""
    used = dims.symbol_names(report.macs)
    minor = [s.name for s in report.symbols if s.origin == "data" and s.name not in used]
    if len(minor) < 3:
        minor = []
    named = {name: size for name, size in report.reference_sizes.items() if name not in minor}
    others = [f"and {len(minor)} more from data"] if minor else []
    return f" at {', '.join(filter(None, [sizes_text(named), *others]))}" if report.reference_sizes else ""


def numeric_totals(report: CostFindings) -> dict[str, int | float]:
    """Every total as a number, at the reference sizes."""
    costs = whole(report._breakdown.numeric) if report.reference_sizes else report
    return {name: getattr(costs if hasattr(costs, name) else report, name) for name in TOTALS}


def known_totals(report: CostFindings) -> dict[str, int | float]:
    """The numeric totals that leave nothing out."""
    partial = {*report.lower_bounds, "intensity"} if report.lower_bounds else ()
    return {name: value for name, value in numeric_totals(report).items() if name not in partial}


def total_cells(report: CostFindings) -> dict[str, Cell]:
    """A cell for each total, at the reference sizes."""
    totals = numeric_totals(report)
    cells = {name: figure(name, totals[name], lower_bound=name in report.lower_bounds) for name in totals}
    if {"flops", "memory_traffic_bytes"}.intersection(report.lower_bounds):
        cells["intensity"] = Cell("unknown")
    return cells


def totals_table(report: CostFindings) -> Table:
    """The totals, with the MACs also in full."""
    cells = total_cells(report)
    macs = cells["macs"]
    if isinstance(macs.value, int) and 1000 <= macs.value < 10**18:
        cells["macs"] = macs._replace(text=f"{macs.text} ({macs.value:,})")
        cells["macs"].lower_bound = macs.lower_bound
    return Table(f"Totals{reference_text(report)}", (), [(TOTALS[name].label, cells[name]) for name in cells]).keyed(
        "totals"
    )


def gaps(report: CostFindings) -> Iterator[Note]:
    """What is not known, first and in plain sight."""
    by_cause = defaultdict(list)
    for entry in report.uncounted:
        by_cause[entry.op, entry.reason].append(entry.node)
    lines = [
        f"{op} '{nodes[0]}'{f' and {len(nodes) - 1:,} more' if nodes[1:] else ''}: {reason}"
        for (op, reason), nodes in by_cause.items()
    ]
    if lines:
        title = f"Uncounted: {plural(len(report.uncounted), 'node')}, so the MACs are a lower bound"
        yield Note(title, capped(lines, 2 * _MAX_LINES if report._breakdown.ranking.top else 0), "bad").keyed(
            "uncounted"
        )
    if unsized := report._breakdown.costs.unsized:
        line = f"{plural(len(unsized), 'value')} of unknown size, the first of them '{unsized[0]}'"
        yield Note("Memory figures are lower bounds", [line], "bad").keyed("unsized")


def conditions(report: CostFindings) -> Iterator[Note]:
    """What the figures rest on: data, a run, assumptions and outside plugins."""
    limit = _MAX_LINES if report._breakdown.ranking.top else 0
    used = dims.symbol_names(report.macs)
    from_data = sorted((s for s in report.symbols if s.origin == "data"), key=lambda s: s.name not in used)
    if from_data:
        lines = (f"{symbol.name}, made by '{symbol.source}'" for symbol in from_data)
        yield Note("Sizes that depend on data (measure with --run, or bind with --dim)", capped(lines, limit)).keyed(
            "data_sizes"
        )
    if report.measured:
        line = "Sizes, branches and trips are those of one run in ONNX Runtime"
        sizes = capped((f"{name}={size}" for name, size in report.sizes.items()), 2 * limit)
        yield Note("Measured", [f"{line}: {', '.join(sizes)}" if sizes else line]).keyed("measured")
    if report.assumptions:
        yield Note("Assumptions", capped(_assumptions(report), limit)).keyed("assumptions")
    if report.plugins:
        yield Note("Outside plugins", [", ".join(report.plugins)]).keyed("plugins")


def _assumptions(report: CostFindings) -> Sequence[str]:
    """The many equations by which a feature pyramid lines up are put as the one rule that meets them."""
    aligning = [a for a in report._assumptions if a.kind == "rounding"]
    if len(aligning) < 2 or not report._breakdown.ranking.top:
        return report.assumptions
    from onnxlens.algebra.printing import when_zero

    if not (condition := when_zero([assumption.zero for assumption in aligning])):
        return report.assumptions
    rest = [assumption.text for assumption in report._assumptions if assumption not in aligning]
    return [f"rounded sizes agree where paths join, as they do when {condition}", *rest]


def _ports(side: str, ports: Sequence[Port]) -> Iterator[tuple[str, ...]]:
    """Ports that differ only in a number, such as a cache's layers, share a row."""
    alike = defaultdict(list)
    for port in ports:
        alike[re.sub(r"\d+", "*", port.name), port.dtype, port.shape].append(port.name)
    for (pattern, dtype, shape), names in list(alike.items())[:_MAX_PORTS]:
        name = f"{pattern} (×{len(names)})" if names[1:] else names[0]
        text = shape_text(shape)
        if shape and len(text) > 60:
            text = f"[{', '.join(_axis(size) for size in shape)}]"
        yield side, name, dtype or "unknown", text
    if rest := sum(map(len, list(alike.values())[_MAX_PORTS:])):
        yield side, and_more(rest), "", ""


def _axis(size: Dim) -> str:
    text = dims.formula(size)
    return text if len(text) <= 60 else "…"


def _formulas(report: CostFindings) -> Iterator[str]:
    if not isinstance(report.macs, int):
        long = f"a formula of {len(dims.formula(report.macs)):,} characters; see --format json"
        yield f"MACs {'=' if report.complete else '≥'} {brief_formula(report.macs) or long}"
    for name in "memory_traffic_bytes", "peak_activation_bytes":
        quantity = getattr(report, name)
        if not isinstance(quantity, int) and not report._breakdown.ranking.top:
            sign = "≥" if name in report.lower_bounds else "="
            yield f"{TOTALS[name].label} (bytes) {sign} {dims.formula(quantity)}"


def _breakdown_table(report: CostFindings) -> Table:
    costs = report._breakdown.numeric
    macs = sum(row.macs for row in costs.rows)
    title = f"By {report.by}{', at those sizes' if report.reference_sizes else ''}"
    columns = (report.by.capitalize(), "MACs", "Share", *_ROW_COLUMNS.values())
    return Table(title, columns, [_breakdown_row(costs, part, macs) for part in report._breakdown.parts]).keyed(
        "breakdown"
    )


def _breakdown_row(costs: NodeCosts, part: Part, all_macs: Dim) -> list[str | Cell]:
    row, nodes = summed(costs, part), [costs.rows[member] for member in part.members]
    partial = {
        "macs": any(node.uncounted is not None for node in nodes),
        "memory_traffic_bytes": any(node.unsized for node in nodes),
        "peak_activation_bytes": bool(costs.unsized and nodes),
    }
    cells = {n: figure(n, getattr(row, n), lower_bound=partial.get(n, False)) for n in ("macs", *_ROW_COLUMNS)}
    if partial["macs"] or partial["memory_traffic_bytes"]:
        cells["intensity"] = Cell("?")
    share = row.macs / all_macs if all_macs else 0.0
    share_cell = Cell("?", share=0) if partial["macs"] else Cell(percent(share), share, share)
    return [row.name, cells.pop("macs"), share_cell, *cells.values()]


def _peak(report: CostFindings) -> Note:
    if report.peak is None or not report.peak.bytes:
        return Note("Peak", []).keyed("peak")
    module = report.peak.node.rpartition("/")[0] + "/"
    largest = list(report.peak.tensors.items())[:3]
    tensors = ", ".join(f"{name.removeprefix(module)} ({bytes_text(size)})" for name, size in largest)
    live = report._breakdown.costs.timeline.peak([report._breakdown.peak_position])
    formula = None if isinstance(live, int) else brief_formula(live)
    lines = [f"Bytes live there = {formula}"] if formula else []
    return Note(f"Peak at {report.peak.node}", [*lines, f"Largest: {tensors}"]).keyed("peak")


def _op_counts(report: CostFindings) -> str:
    counts = (f"{op}×{count:,}" for op, count in report.op_counts.items())
    return ", ".join(capped(counts, report._breakdown.ranking.top and max(report._breakdown.ranking.top, _MAX_OPS)))
