"""The faults of several models in one report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Unpack

from onnxlens.given import CallArguments, Given
from onnxlens.model.load import ModelSource
from onnxlens.reporting.report import SCHEMA_VERSION, Report
from onnxlens.reporting.sections import Note, Section, Table
from onnxlens.support.errors import OnnxLensError
from onnxlens.support.text import plural
from onnxlens_commands.cost.comparison import Failure, model_names
from onnxlens_commands.lint.command import Linter
from onnxlens_commands.lint.report import LintReport


@dataclass(frozen=True)
class LintReports(Report):
    """In the order given. A file that is no model has its error instead."""

    kind: ClassVar[str] = "comparison"

    results: tuple[LintReport | Failure, ...]

    @property
    def unreadable(self) -> list[Failure]:
        """The files that are no models."""
        return [result for result in self.results if isinstance(result, Failure)]

    @property
    def failures(self) -> list[str]:
        """A sentence for each model that fails."""
        return [failure for report in self._reports for failure in report.failures]

    @property
    def _reports(self) -> list[LintReport]:
        return [result for result in self.results if isinstance(result, LintReport)]

    @property
    def title(self) -> str:
        return plural(len(self.results), "model")

    def sections(self) -> Sequence[Section]:
        rows = [(report.model, report.oldest_runtime or "none", report._tally) for report in self._reports]
        sections: list[Section] = [Table("Models", ("Model", "Oldest runtime", "Faults"), rows).keyed("models")]
        for report in self._reports:
            sections += report._sections_of(report.model)
        if self.unreadable:
            sections.append(Note("Failed", list(map(str, self.unreadable)), "bad").keyed("failed"))
        return sections

    def _fields(self) -> dict[str, Any]:
        return {}

    def data(self) -> list[Any]:
        """A list, with the data of each model's report or of its error."""
        error = {"schema": SCHEMA_VERSION, "kind": "error"}
        return [error | each._asdict() if isinstance(each, Failure) else each.data() for each in self.results]


def lint_several(
    models: Sequence[ModelSource],
    *,
    ort_version: str | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    **arguments: Unpack[CallArguments],
) -> LintReports:
    """As `lint`. One model that cannot be read does not stop the rest."""
    given = Given.of(arguments)
    linter = Linter.of(given.registry, ort_version, ignore, strict)
    results: list[LintReport | Failure] = []
    for source, name in zip(models, model_names(models), strict=True):
        try:
            results.append(replace(linter.read(source, given), model=name))
        except OnnxLensError as error:
            results.append(Failure(name, str(error)))
    return LintReports(tuple(results))
