"""The command for an analysis that a plugin adds."""

from collections.abc import Sequence
from typing import Any

import onnxlens
from onnxlens.cli.command import Call, Command
from onnxlens.cli.flags import REPORT_FLAGS, SIZE_FLAGS, ModelPath
from onnxlens.cli.plugin_flags import given_options, with_options
from onnxlens.reporting.analysis import Analysis
from onnxlens_commands.cost.flags import Device


def analysis_command(analysis: Analysis, words: Sequence[str]) -> Command:
    """`words` are those that it is about to be given."""

    def run(call: Call, model: ModelPath, device: Device = None, **own: Any) -> None:
        call.emit(onnxlens.analyse(model, analysis.name, options=given_options(own), device=device, **call.arguments))

    help = f"{analysis.summary}\n\nExample: onnxlens {analysis.name} model.onnx"
    return with_options(Command(run, "understand", [SIZE_FLAGS, REPORT_FLAGS], help), analysis, words)
