from pathlib import Path
from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import MEASURE_FLAGS, REPORT_FLAGS, ModelOrFolder
from onnxlens_commands.cost.flags import By, Depth, Top, ranking_arguments

Seconds = Annotated[float, Option("--seconds", min=0, metavar="S", help="How long to time a model for, at most.")]


@command("understand", MEASURE_FLAGS, REPORT_FLAGS)
def profile(
    call: Call,
    model: ModelOrFolder,
    seconds: Seconds = 4,
    by: By = None,
    depth: Depth = None,
    top: Top = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Read a profile that ONNX Runtime wrote.")] = None,
) -> None:
    """Measure latency and memory, and find where the time goes.

    Example: onnxlens profile model.onnx --shape x=1,3,224,224 --threads 1
    """
    ranking = ranking_arguments(by, depth, top)
    call.emit(onnxlens.profile(model, seconds=seconds, trace=trace, **ranking, **call.arguments))
