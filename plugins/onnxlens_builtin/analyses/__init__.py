"""Analyses, each of which is a command."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import Analysis


@hookimpl
def onnxlens_analyses() -> Iterator[Analysis]:
    from onnxlens_builtin.analyses.llm import ANALYSIS

    yield ANALYSIS
