"""The command for an analysis that a plugin adds."""

from collections.abc import Sequence
from typing import Any

import onnxlens
from onnxlens.cli.command import Call, Command, command
from onnxlens.cli.flags import REPORT_FLAGS, SIZE_FLAGS, ModelOrFolder
from onnxlens.reporting.analysis import Analysis
from onnxlens.support.errors import UsageError
from onnxlens_commands.cost.flags import Device
from onnxlens_commands.plugin_flags import given_options, with_options


def analysis_command(analysis: Analysis, words: Sequence[str]) -> Command:
    """`words` are those that it is about to be given."""

    def run(call: Call, model: ModelOrFolder, device: Device = None, **own: Any) -> None:
        call.emit(onnxlens.analyse(model, analysis.name, options=given_options(own), device=device, **call.arguments))

    help = f"{analysis.summary}\n\nExample: onnxlens {analysis.name} model.onnx"
    return with_options(Command(run, "understand", [SIZE_FLAGS, REPORT_FLAGS], help), analysis, words)


@command("understand", allow_extra_args=True, ignore_unknown_options=True, help_option_names=[])
def llm(call: Call) -> None:
    """Size a language model's cache, memory and work by context."""
    # It is an analysis like any plugin's. Only a command can be listed in --help without loading the plugins.
    analysis, words = call.registry.analyses.get("llm"), call.context.args
    if analysis is None:
        raise UsageError("`llm` needs the plugin builtin-analyses, which is turned off.")
    analysis_command(analysis, words).run("llm", words, call.context.obj)
