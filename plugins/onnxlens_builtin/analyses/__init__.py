"""Analyses, each of which is a command."""

from collections.abc import Iterator

from onnxlens.api import Analysis, hookimpl


@hookimpl
def onnxlens_analyses() -> Iterator[Analysis]:
    from onnxlens_builtin.analyses.llm import ANALYSIS

    yield ANALYSIS
