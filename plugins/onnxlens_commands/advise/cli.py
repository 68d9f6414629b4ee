from pathlib import Path
from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import FORMAT_FLAGS, JUDGE_FLAGS, ModelPath
from onnxlens.support.errors import UsageError
from onnxlens_commands.judge.flags import TOLERANCE_FLAGS, NoVerify
from onnxlens_commands.providers.flags import PROVIDER_FLAGS


@command("improve", PROVIDER_FLAGS, JUDGE_FLAGS, TOLERANCE_FLAGS, FORMAT_FLAGS)
def advise(
    call: Call,
    model: ModelPath,
    apply: Annotated[bool, Option("--apply", help="Carry the plan out, verify it, and save it.")] = False,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="OUT", help="Where to save the report or, with --apply, the model."),
    ] = None,
    allow_approximate: Annotated[
        bool, Option("--allow-approximate", help="Also try rewrites that change outputs a little.")
    ] = False,
    no_verify: NoVerify = False,
) -> None:
    """Find the transforms that get a model onto a provider.

    Example: onnxlens advise model.onnx --ep nnapi --shape x=1,3,640,640
    """
    if apply and output is None:
        raise UsageError("--apply needs -o, the file to save the model in.")
    if not apply and output and output.suffix.lower() == ".onnx":
        raise UsageError("To write a model, add --apply.")
    if not apply:
        call.report_to(output)
    call.arguments.update(allow_approximate=allow_approximate, verify=not no_verify)
    report = onnxlens.advise(model, output=output if apply else None, **call.arguments)
    call.emit(report)
    call.fail(report.failures)
