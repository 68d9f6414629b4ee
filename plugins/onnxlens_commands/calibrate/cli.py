from pathlib import Path
from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import FORMAT_FLAGS, RUN_FLAGS


@command("guard", RUN_FLAGS, FORMAT_FLAGS)
def calibrate(
    call: Call,
    output: Annotated[Path, Option("-o", "--output", metavar="DEVICE.toml", help="The device file to write.")],
) -> None:
    """Time this machine, to estimate any model's latency on it.

    Example: onnxlens calibrate --threads 1 -o pi5.toml
    """
    call.emit(onnxlens.calibrate(output, **call.arguments))
