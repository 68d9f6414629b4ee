"""Whether a change has made a model need a newer ONNX Runtime."""

from __future__ import annotations

from typing import NamedTuple

from onnxlens.readonly import ReadOnlyModel
from onnxlens.reporting.sections import Note
from onnxlens.sized_model import SizedModel
from onnxlens_commands.releases.loading import oldest_release
from onnxlens_commands.releases.table import release_number, releases


class NewerRuntime(NamedTuple):
    """The oldest releases that load a model on the CPU, before and after."""

    before: str
    after: str | None
    """None if no known release does."""

    @classmethod
    def of(cls, before: SizedModel, after: SizedModel) -> NewerRuntime | None:
        """None if the result loads wherever the original did."""
        new = oldest_release(ReadOnlyModel(after.unbound))
        old = new if new == releases()[0] else oldest_release(ReadOnlyModel(before.unbound))
        if old is None or (new is not None and release_number(new) <= release_number(old)):
            return None
        return cls(old, new)

    def note(self) -> Note:
        """For the report of whatever made the change."""
        need = f"It needs ONNX Runtime {self.after} or later" if self.after else "No known release loads it on the CPU"
        return Note("Runtime", [f"{need}. The original loads in {self.before}."], "bad").keyed("newer_runtime")
