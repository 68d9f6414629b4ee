"""One self-contained page that makes no request. The page for `onnxlens report` is interactive."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from onnxlens.api import Cell, Note, Report, printable

_FOLDER = Path(__file__).parent
_SCRIPTS = ("formulas.js", "dom.js", "model.js", "charts.js", "providers.js", "nodes.js", "main.js")


def render(report: Report) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    pages.tests.update(note=lambda section: isinstance(section, Note), cell=lambda cell: isinstance(cell, Cell))
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    interactive = report.kind == "report"
    script = "".join((_FOLDER / name).read_text("utf-8") for name in _SCRIPTS) if interactive else ""
    return pages.get_template("report.html" if interactive else "page.html").render(
        report=report,
        style=Markup((_FOLDER / "style.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
