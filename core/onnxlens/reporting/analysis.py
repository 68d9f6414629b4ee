"""The record by which a plugin adds a command, and the report that it can fill in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Section
from onnxlens.support.records import NamedRecord, NoOptions


@dataclass(frozen=True, kw_only=True)
class Analysis(NamedRecord):
    """It becomes `onnxlens NAME MODEL`, and `onnxlens.analyse(model, NAME)`."""

    summary: str
    run: Callable[[Any, Any], Report]
    """Gets a `CostModel` and the options. It may raise `UsageError` for a model that it does not suit."""
    options: type = NoOptions
    """A dataclass whose fields all have defaults. Each becomes a flag."""


class AnalysisReport(Report):
    """A report made of its parts: the `kind` and the fields of its JSON, and its title and sections for people."""

    def __init__(self, kind: str, title: str, sections: Sequence[Section], fields: Mapping[str, Any]) -> None:
        vars(self).update(kind=kind)
        self._title = title
        self._sections = tuple(sections)
        self._data = dict(fields)

    @property
    def title(self) -> str:
        return self._title

    def sections(self) -> Sequence[Section]:
        return self._sections

    def _fields(self) -> dict[str, Any]:
        return deepcopy(self._data)
