"""The cost report as tables and notes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import astuple, replace

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.table import NodeCost
from onnxlens.reporting.figures import brief_formula, bytes_text, figure, percent, sizes_text
from onnxlens.reporting.quantities import TOTALS
from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens.shapes.walk import shape_text
from onnxlens.support.text import Cut, and_more, capped, listed, plural
from onnxlens_commands.cost.breakdown import CostRow
from onnxlens_commands.cost.findings import CostFindings, Port

_MAX_PORTS = 5
_MAX_LINES = 4
_MAX_OPS = 5
_MAX_ASSUMPTION = 130
_HIDDEN_WEIGHTS = {
    "parameters": "An uncounted op may hold weights of its own, or read packed ones.",
    "model_bytes": "A file that a node refers to is not in the model's folder.",
}
_MADE_SIZES = {
    False: "Sizes that depend on data (measure with --run, or bind with --dim)",
    True: "Sizes that follow from the inputs' sizes by no known formula (bind those with --dim)",
}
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
        totals_table(report),
        Note("Formulas", list(_formulas(report))).keyed("formulas"),
        Table("Inputs and outputs", (), [*_ports("in", report.inputs), *_ports("out", report.outputs)]).keyed("ports"),
        *conditions(report),
        _breakdown_table(report),
        *(report.estimate._sections(*astuple(report._breakdown.ranking)) if report.estimate else ()),
        _peak(report),
        Note("Ops", [_op_counts(report)] if report.op_counts else []).keyed("ops"),
    ]
    return [section for section in sections if (section.rows if isinstance(section, Table) else section.lines)]


def reference_text(report: CostFindings) -> str:
    """The reference sizes in a title. Many minor ones that come from data are only counted."""
    if not report.reference_sizes:
        return ""
    used = dims.symbol_names(report.macs)
    minor = {s.name for s in report.symbols if s.origin == "data" and s.name not in used}
    if len(minor) < 3:
        minor = set()
    named = {name: size for name, size in report.reference_sizes.items() if name not in minor}
    if not named:
        return f" at {len(minor)} guessed sizes from data"
    others = f", and {len(minor)} more from data" if minor else ""
    return f" at {sizes_text(named)}{others}"


def known_totals(report: CostFindings) -> dict[str, int | float]:
    """The totals at the reference sizes that are numbers and leave nothing out."""
    totals, partial = report._shown
    whole = {name: value for name, value in totals.items() if name not in partial and isinstance(value, int | float)}
    return {name: value for name, value in whole.items() if name != "intensity" or not partial}


def total_cells(report: CostFindings) -> dict[str, Cell]:
    """A cell for each total, at the reference sizes."""
    return quantity_cells(*report._shown)


def quantity_cells(values: Mapping[str, Dim | float], partial: Container[str]) -> dict[str, Cell]:
    """A ratio of lower bounds is no bound at all."""
    cells = {name: figure(name, value, lower_bound=name in partial) for name, value in values.items()}
    if "flops" in partial or "memory_traffic_bytes" in partial or not isinstance(values["intensity"], int | float):
        cells["intensity"] = Cell("unknown")
    return cells


def totals_table(report: CostFindings) -> Table:
    """The totals, with the MACs also in full."""
    cells = total_cells(report)
    macs = cells["macs"]
    if isinstance(macs.value, int) and 1000 <= macs.value < 10**18:
        cells["macs"] = macs._replace(text=f"{macs.text} ({macs.value:,})")
    rows = [(TOTALS[name].label, cell) for name, cell in cells.items()]
    return Table(f"Totals{reference_text(report)}", (), rows, key="totals")


def gaps(report: CostFindings) -> Iterator[Note]:
    """What is not known, first and in plain sight."""
    if report.short_data:
        yield Note("Missing weights", report.short_data, "bad").keyed("short_data")
    shown, numeric = report._breakdown.shown, report._breakdown.numeric
    if numeric is None:
        line = "The totals are formulas. Give sizes with --dim or --shape, or a sample with --inputs."
        yield Note("No sizes were found at which the model runs", [line], "bad").keyed("no_sizes")
    if report.uncounted:
        nodes = plural(len(report.uncounted), "node")
        what = "the formula for MACs is" if shown.complete else "the MACs are"
        yield Note(f"Uncounted: {nodes}, so {what} a lower bound", _causes(report), "bad").keyed("uncounted")
    if shown.unsized:
        line = f"{plural(len(shown.unsized), 'value')} of unknown size, the first of them '{shown.unsized[0]}'"
        yield Note("Memory figures are lower bounds", [line], "bad").keyed("unsized")
    if hidden := [line for name, line in _HIDDEN_WEIGHTS.items() if name in shown.lower_bounds]:
        yield Note("Weights may be missing", hidden, "bad").keyed("hidden_weights")


def _causes(report: CostFindings) -> list[str]:
    by_cause = defaultdict(list)
    for entry in report.uncounted:
        by_cause[entry.op, entry.reason].append(entry.node)
    lines = []
    for (op, reason), (first, *others) in by_cause.items():
        more = f" {and_more(len(others))}" if others else ""
        lines.append(Cut.of(others, f"{op} '{first}'{more}: {reason}"))
    return capped(lines, 2 * _MAX_LINES if report._breakdown.ranking.top else 0)


def conditions(report: CostFindings) -> Iterator[Note]:
    """What the figures rest on: data, a run, assumptions and outside plugins."""
    limit = _MAX_LINES if report._breakdown.ranking.top else 0
    used = dims.symbol_names(report.macs)
    from_data = sorted((s for s in report.symbols if s.origin == "data"), key=lambda s: s.name not in used)
    if report._settings:
        flags = " ".join(f"--value {name}=..." for name in report._settings[:_MAX_LINES])
        yield Note("The cost depends on the contents of an input", [f"Give them with {flags}"]).keyed("settings")
    for from_sizes, title in _MADE_SIZES.items():
        if lines := [f"{s.name}, made by '{s.source}'" for s in from_data if (s.decided_by == ()) == from_sizes]:
            yield Note(title, capped(lines, limit)).keyed("data_sizes")
    if report.measured:
        line = "Sizes, branches and trips are those of one run in ONNX Runtime"
        sizes = capped((f"{name}={size}" for name, size in report.sizes.items()), 2 * limit)
        yield Note("Measured", [f"{line}: {', '.join(sizes)}" if sizes else line]).keyed("measured")
    if report.sample_notes:
        yield Note("Samples", report.sample_notes).keyed("samples")
    if report.assumptions:
        yield Note("Assumptions", capped(_assumptions(report), limit)).keyed("assumptions")
    if report.plugins:
        yield Note("Outside plugins", [", ".join(report.plugins)]).keyed("plugins")


def _assumptions(report: CostFindings) -> Sequence[str]:
    """Some are put as one: that sizes are not 0, that a feature pyramid lines up, and those too long to read."""
    if not report._breakdown.ranking.top:
        return report.assumptions
    names = {dims.difference(dims.symbol(symbol.name), 1): symbol.name for symbol in report.symbols}
    positive = {each: names[each.slack] for each in report._assumptions if each.slack in names}
    aligning = [each for each in report._assumptions if each.kind == "rounding"]
    first = []
    if len(aligning) > 1:
        from onnxlens.algebra.printing import when_zero

        if condition := when_zero([assumption.zero for assumption in aligning]):
            first = [f"rounded sizes agree where paths join, as they do when {condition}"]
    summed_up = {*positive, *(aligning if first else ())}
    texts = [each.text for each in report._assumptions if each not in summed_up]
    rest = [text for text in texts if len(text) <= _MAX_ASSUMPTION]
    if long := [text for text in texts if len(text) > _MAX_ASSUMPTION]:
        rest.append(Cut.of(long, f"{plural(len(long), 'long condition')}, which --top 0 shows"))
    last = [listed("none of these is 0: ", positive.values(), 2 * _MAX_LINES)] if positive else []
    return [*first, *rest, *last]


def _ports(side: str, ports: Sequence[Port]) -> Iterator[tuple[str, ...]]:
    """Ports that differ only in a number, such as a cache's layers, share a row."""
    tensors = {port.name for port in ports if port.is_tensor}
    alike = defaultdict(list)
    for port in ports:
        alike[re.sub(r"\d+", "*", port.name), port.dtype, port.shape].append(port.name)
    for (pattern, dtype, shape), names in list(alike.items())[:_MAX_PORTS]:
        name = f"{pattern} (×{len(names)})" if names[1:] else names[0]
        text = shape_text(shape)
        if shape and len(text) > 60:
            text = f"[{', '.join(_axis(size) for size in shape)}]"
        yield side, name, dtype or "unknown", text if names[0] in tensors else ""
    rest = list(alike.items())[_MAX_PORTS:]
    if lines := [f"{name} {dtype} {shape_text(shape)}" for (_, dtype, shape), names in rest for name in names]:
        yield side, Cut.of(lines), "", ""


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
    rows = report._breakdown.rows(report._breakdown.shown, report.by, report._breakdown.ranking.top)
    title = f"By {report.by}{', at those sizes' if report.reference_sizes else ''}"
    columns = (report.by.capitalize(), "MACs", "Share", *_ROW_COLUMNS.values())
    if left_out := report._breakdown.left_out(report.by):
        rows[-1] = replace(rows[-1], name=Cut.of(list(_rest_lines(report, left_out)), rows[-1].name))
    if report._breakdown.numeric is None:
        return Table(title, columns[:2], [[row.name, figure("macs", row.macs)] for row in rows]).keyed("breakdown")
    return Table(title, columns, [_breakdown_row(row, report._shown[0]["macs"]) for row in rows]).keyed("breakdown")


def _rest_lines(report: CostFindings, left_out: Mapping[str, Sequence[NodeCost]]) -> Iterator[str]:
    """What a page shows when the last row is opened."""
    for name, nodes in left_out.items():
        if report._breakdown.numeric is None or not nodes:
            yield name
            continue
        is_partial = any(node.uncounted is not None for node in nodes)
        macs = figure("macs", sum(node.macs for node in nodes), lower_bound=is_partial)
        yield f"{name}: {macs.text} MACs"


def _breakdown_row(row: CostRow, all_macs: Dim) -> list[str | Cell]:
    cells = quantity_cells({name: getattr(row, name) for name in ("macs", *_ROW_COLUMNS)}, row.lower_bounds)
    share = row.macs / all_macs if all_macs else 0.0
    share_cell = Cell("?", share=0) if "macs" in row.lower_bounds else Cell(percent(share), share, share)
    return [row.name, cells.pop("macs"), share_cell, *cells.values()]


def _peak(report: CostFindings) -> Note:
    if report.peak is None or not report.peak.bytes:
        return Note("Peak", []).keyed("peak")
    module = report.peak.node.rpartition("/")[0] + "/"
    largest = list(report.peak.tensors.items())[:3]
    tensors = ", ".join(f"{name.removeprefix(module)} ({bytes_text(size)})" for name, size in largest)
    live = report._breakdown.costs.timeline.bytes_at(report._breakdown.peak_position)
    formula = None if isinstance(live, int) else brief_formula(live)
    lines = [f"Bytes live there = {formula}"] if formula else []
    caveat = "Peak memory counts tensors only. `onnxlens profile` measures what a run takes."
    return Note(f"Peak at {report.peak.node}", [*lines, f"Largest: {tensors}", caveat]).keyed("peak")


def _op_counts(report: CostFindings) -> str:
    counts = (f"{op}×{count:,}" for op, count in report.op_counts.items())
    top = report._breakdown.ranking.top
    return listed("", counts, max(top, _MAX_OPS) if top else 0)
