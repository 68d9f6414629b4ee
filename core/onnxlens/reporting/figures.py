"""Numbers and formulas in words that people read at a glance."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Literal

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.reporting.sections import Cell
from onnxlens.support.text import capped

_MAX_FORMULA = 150
_MAX_SIZES = 12
_CLEAR_CHANGE = 0.02


def count_text(number: float) -> str:
    """1434451968 is "1.43 G"."""
    return _scaled(number, 1000, ("", "K", "M", "G", "T", "P", "E"))


def bytes_text(number: float) -> str:
    """1572864 is "1.50 MiB"."""
    return _scaled(number, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"))


def _scaled(number: float, step: int, units: Sequence[str]) -> str:
    if abs(number) >= step ** len(units):
        digits = str(abs(int(number)))
        return f"{'-' if number < 0 else ''}{digits[0]}.{digits[1:3]}e{len(digits) - 1} {units[0]}".strip()
    power = next((p for p in range(len(units)) if abs(number) < 999.5 * step**p), len(units) - 1)
    scaled = number / step**power
    whole = power == 0 and isinstance(number, int)
    decimals = 0 if whole else sum(abs(scaled) < limit for limit in (9.995, 99.95))  # three digits in all
    return f"{scaled:.{decimals}f} {units[power]}".strip()


def figure(quantity: str, value: Dim | float, *, lower_bound: bool = False) -> Cell:
    """A quantity's cell, in its unit."""
    if not isinstance(value, int | float):
        text = brief_formula(value) or "a long formula"
    else:
        unit = QUANTITIES[quantity].unit
        text = amount_cell(value, "count" if unit == "ratio" else unit).text
    return Cell(f"≥ {text}" if lower_bound else text, dims.plain(value), lower_bound=lower_bound)


def whole_cell(count: int) -> Cell:
    """A number of things, not rounded."""
    return Cell(f"{count:,}", count)


def change_row(
    quantity: str, before: float | None, after: float | None, judged: Container[str] = ("macs", "model_bytes")
) -> list[str | Cell]:
    """A figure before and after, and the change. Only a clear change in what people pay for gets a colour."""
    cells = [Cell("unknown") if value is None else figure(quantity, value) for value in (before, after)]
    if before is None or after is None:
        change = Cell("")
    elif before == after:
        change = Cell("", 0)
    else:
        change = Cell(_relative_change(before, after), after - before)
        if quantity in judged and abs(after - before) >= _CLEAR_CHANGE * before:
            change = change._replace(tone="good" if after < before else "bad")
    return [QUANTITIES[quantity].label, *cells, change]


def _relative_change(before: float, after: float) -> str:
    if not before:
        return "new"
    return f"{after / before - 1:+.1%}" if abs(after / before - 1) >= 0.0005 else "<0.1%"


def size_change(before: int, after: int) -> str:
    """For a headline, such as "74% smaller"."""
    change = after / (before or 1) - 1
    return f"{abs(change):.0%} {'larger' if change > 0 else 'smaller'}" if abs(change) >= 0.005 else "same size"


def node_rows(before: Mapping[str, int], after: Mapping[str, int], limit: int = 0) -> list[list[str | Cell]]:
    """From op counts: the change in nodes, and under it at most `limit` ops that changed. 0 is no limit."""

    def row(label: str, old: int, new: int) -> list[str | Cell]:
        change = Cell(f"{new - old:+,}", new - old) if new != old else Cell("", 0)
        return [label, whole_cell(old), whole_cell(new), change]

    old, new = sum(before.values()), sum(after.values())
    ops = [op for op in {**before, **after} if before.get(op) != after.get(op)][: limit or None]
    by_op = (row(f"  {op}", before.get(op, 0), after.get(op, 0)) for op in ops)
    return [row("Nodes", old, new), *by_op]


def brief_formula(dim: Dim) -> str | None:
    """The formula, or a shorter one and when it is exact. None if there is no short way to say it."""
    exact = dims.formula(dim)
    if len(exact) <= _MAX_FORMULA // 2:
        return exact
    from onnxlens.algebra.printing import short_form

    short = short_form(dim)
    if short and short.condition and len(text := dims.formula(short.formula)) <= _MAX_FORMULA:
        return f"{text} (exact when {short.condition})"
    return exact if len(exact) <= _MAX_FORMULA else None


def sizes_text(sizes: Mapping[str, int]) -> str:
    """Such as "batch=1, seq=128"."""
    return ", ".join(capped((f"{name}={size}" for name, size in sizes.items()), _MAX_SIZES))


def at_sizes(sizes: Mapping[str, int]) -> str:
    """The end of a title, such as " at batch=1". Empty without sizes."""
    return f" at {sizes_text(sizes)}" if sizes else ""


def percent(share: float) -> str:
    """Never rounds a part up to the whole, or something down to nothing."""
    if share < 0.0005:
        return "<0.1%" if share else "0%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}".replace("100.0", "100")


def seconds_text(seconds: float) -> str:
    """0.0123 is "12.3 ms"."""
    return _scaled(seconds * 1e6, 1000, ("µs", "ms", "s")) if seconds < 999 else f"{seconds:,.0f} s"


def seconds_cell(seconds: float) -> Cell:
    """A time, whose value is in seconds."""
    return Cell(seconds_text(seconds), seconds)


def share_cell(part: float, whole: float) -> Cell:
    """A percentage with its bar."""
    share = part / whole if whole else 0.0
    return Cell(percent(share), share, share)


def amount_cell(amount: float, unit: Literal["count", "bytes", "seconds"] = "count") -> Cell:
    """A number in three digits with its unit, such as "1.50 MiB"."""
    return Cell({"count": count_text, "bytes": bytes_text, "seconds": seconds_text}[unit](amount), amount)
