"""What was annotated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Section
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.cost.sections import conditions, gaps, totals_table


@dataclass(frozen=True, kw_only=True)
class AnnotateReport(Report):
    """Where an annotated model was saved, and the costs that it holds."""

    kind: ClassVar[str] = "annotate"

    cost: CostReport
    output: str
    prefix: str

    @property
    def title(self) -> str:
        return f"{self.cost.model}: annotated as {self.output}, under keys that start with '{self.prefix}'"

    def sections(self) -> Sequence[Section]:
        return [*gaps(self.cost), totals_table(self.cost), *conditions(self.cost)]

    def _fields(self) -> dict[str, Any]:
        return {"output": self.output, "prefix": self.prefix, "cost": self.cost.data()}
