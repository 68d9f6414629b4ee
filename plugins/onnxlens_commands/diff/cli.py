from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import JUDGE_FLAGS, REPORT_FLAGS
from onnxlens_commands.cost.flags import Device
from onnxlens_commands.judge.flags import TOLERANCE_FLAGS
from onnxlens_commands.profile.cli import Seconds


@command("guard", JUDGE_FLAGS, TOLERANCE_FLAGS, REPORT_FLAGS)
def diff(
    call: Call,
    before: Annotated[Path, Argument(metavar="BEFORE", help="The old model, or its saved JSON report.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="The new model.")],
    run: Annotated[bool, Option("--run", help="Also run both and compare their outputs.")] = False,
    by: Annotated[str | None, Option(metavar="node", help="With --run, find the layers to blame.")] = None,
    profile: Annotated[bool, Option("--profile", help="Also time both, in turns.")] = False,
    seconds: Seconds = 4,
    limit: Annotated[
        int, Option("--top", "--limit", min=0, metavar="N", help="How many lines a list shows; 0 is all.")
    ] = 50,
    device: Device = None,
) -> None:
    """Compare two models' costs, nodes, accuracy and speed.

    Example: onnxlens diff model.onnx model_int8.onnx --run --profile --inputs samples
    """
    call.arguments.update(run=run, by=by, profile=profile, seconds=seconds, limit=limit, device=device)
    report = onnxlens.diff(before, after, **call.arguments)
    call.emit(report)
    call.fail(report.failures if isinstance(report, onnxlens.DiffReport) else ())
