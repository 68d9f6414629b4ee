from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import REPORT_FLAGS


@command("guard", REPORT_FLAGS)
def lint(
    call: Call,
    models: Annotated[list[Path], Argument(metavar="MODEL...", help="ONNX files, or exported folders.")],
    ort_version: Annotated[
        str | None, Option(metavar="X.Y", help="The release of ONNX Runtime that must load it. By default, the newest.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="RULE", help="Leave out this rule.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
) -> None:
    """Find what will go wrong with a model, and the commands that mend it.

    Example: onnxlens lint model.onnx --ort-version 1.17
    """
    from onnxlens_commands.folders.opening import as_files
    from onnxlens_commands.lint.several import lint_several

    models = as_files(models, in_use=False)
    call.arguments.update(ort_version=ort_version, ignore=ignore or (), strict=strict)
    if models[1:]:
        reports = lint_several(models, **call.arguments)
        call.emit(reports)
        call.fail(reports.unreadable, code=2)
        call.fail(reports.failures)
    else:
        report = onnxlens.lint(models[0], **call.arguments)
        call.emit(report)
        call.fail(report.failures)
