"""Formatters. Each serves every kind of report, and is imported only when it is used."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from onnxlens.api import Formatter, hookimpl


def _renderer(module: str, function: str = "render") -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


@hookimpl
def onnxlens_formatters() -> Iterator[Formatter]:
    on_terminal = _renderer("text", "render_terminal")
    yield Formatter(name="text", suffix=".txt", render=_renderer("text"), render_terminal=on_terminal)
    yield Formatter(name="json", suffix=".json", render=_renderer("json"))
    yield Formatter(name="markdown", suffix=".md", render=_renderer("markdown"))
    yield Formatter(name="csv", suffix=".csv", render=_renderer("csv"))
    yield Formatter(name="csv-table", suffix=".csv", render=_renderer("csv", "render_table"))
    yield Formatter(name="html", suffix=".html", render=_renderer("html"))
