"""The commands that make the result again, without the search."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from onnxlens.sized_model import SizedModel
from onnxlens_commands.folders.opening import place_of
from onnxlens_commands.optimize.report import OptimizeReport
from onnxlens_commands.shell import command_line
from onnxlens_commands.transform.replaying import option_flags, plugin_flags, run_flags, sample_flags, size_flags

_WITHOUT_SAMPLES = "simplify", "retarget"
_NO_ORIGINAL = "The result has replaced the original, so no command can make it again. The JSON report has its steps."


def with_commands(
    report: OptimizeReport, original: SizedModel, output: Path | None, arguments: Mapping[str, Any], external_data: bool
) -> OptimizeReport:
    """Only the last command writes the result, and the others write new files. So one that fails loses nothing."""
    if not report.steps:
        return report
    source = place_of(original.view.model) or Path("model.onnx")
    suffix = "" if source.is_dir() else ".onnx"
    if output and output.exists() and source.exists() and output.samefile(source):
        return replace(report, notes=(*report.notes, _NO_ORIGINAL))
    result = output or _unused_name(source, "optimized", suffix)
    commands = []
    for step in report.steps:
        is_last = step is report.steps[-1]
        target = result if is_last else _unused_name(result, step.transform, suffix)
        flags = [*option_flags(step.options), *plugin_flags(original.registry), "--no-verify"]
        if step.transform not in _WITHOUT_SAMPLES:
            flags += _tuning_flags(report, original, arguments)
        if is_last and external_data:
            flags.append("--external-data")
        commands.append(command_line(["onnxlens", "transform", step.transform, source, *flags, "-o", target]))
        source = target
    return replace(report, commands=tuple(commands))


def _tuning_flags(report: OptimizeReport, original: SizedModel, arguments: Mapping[str, Any]) -> Iterator[str]:
    yield from sample_flags(arguments, original)
    if report.max_samples:
        yield f"--max-samples={report.max_samples}"
    yield from size_flags(arguments)
    yield from run_flags(original.view.model.run_settings)


def _unused_name(beside: Path, word: str, suffix: str) -> Path:
    beside = beside if beside.name.strip(".") else beside.resolve()
    words = chain([word], (f"{word}{number}" for number in count(2)))
    names = (beside.with_name(f"{beside.stem}.{each}{suffix}") for each in words)
    return next(name for name in names if not os.path.lexists(name))
