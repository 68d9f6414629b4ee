"""One self-contained page that makes no request. The page for `onnxlens report` is interactive."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from onnxlens.api import Cell, Note, Report, printable
from onnxlens_builtin.formatters.html.tradeoff import tradeoff

_FOLDER = Path(__file__).parent
_OWN_PAGES = ("optimize", "report")
_EVERY_PAGE = ("copy", "tables")
_FIGURES = ("formulas", "dom", "model", "mending")
_INTERACTIVE = (*_EVERY_PAGE, *_FIGURES, "sizes", "modules", "charts", "providers", "nodes", "main")


def render(report: Report) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    pages.tests.update(note=lambda section: isinstance(section, Note), cell=lambda cell: isinstance(cell, Cell))
    pages.filters.update(exact=_exact)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    interactive = report.kind == "report"
    scripts = _INTERACTIVE if interactive else _EVERY_PAGE
    script = "\n".join((_FOLDER / f"{name}.js").read_text("utf-8") for name in scripts)
    return pages.get_template(f"{report.kind}.html" if report.kind in _OWN_PAGES else "page.html").render(
        report=report,
        tradeoff=tradeoff,
        style=Markup((_FOLDER / "style.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _exact(cell: Cell) -> str:
    """The whole of a figure that its text rounds. Empty if the text says it all."""
    if not isinstance(cell.value, int | float):
        return ""
    text = f"{cell.value:,}" if isinstance(cell.value, int) else f"{cell.value:.9g}"
    if text in cell.text.replace("(", " ").replace(")", " ").split() or not cell.value:
        return ""
    return f"≥ {text}" if cell.lower_bound else text
