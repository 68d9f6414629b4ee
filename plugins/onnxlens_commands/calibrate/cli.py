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
    """Time this machine for latency estimates; not for quantization.

    It takes no model. It times small graphs of its own for a minute or two, and writes a device file, with which
    --device estimates any model's latency on this machine.

    To calibrate a quantized model on samples, use `onnxlens transform quantize --static`.

    Example: onnxlens calibrate --threads 1 -o pi5.toml
    """
    call.emit(onnxlens.calibrate(output, **call.arguments))
