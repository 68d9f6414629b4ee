from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import REPORT_FLAGS, SAMPLE_FLAGS, ModelPath
from onnxlens_commands.cost.flags import Device
from onnxlens_commands.providers.flags import PROVIDER_FLAGS


@command("understand", PROVIDER_FLAGS, SAMPLE_FLAGS, REPORT_FLAGS)
def report(
    call: Call,
    model: ModelPath,
    no_advice: Annotated[bool, Option("--no-advice", help="Leave out the plans, which take longest.")] = False,
    device: Device = None,
) -> None:
    """Put faults, cost, partitions and advice on one page.

    Example: onnxlens report model.onnx -o report.html
    """
    call.emit(onnxlens.report(model, advice=not no_advice, device=device, **call.arguments))
