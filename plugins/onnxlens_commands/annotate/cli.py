from pathlib import Path
from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.cli.command import Call, command
from onnxlens.cli.flags import FORMAT_FLAGS, SAMPLE_FLAGS, ExternalData, ModelPath


@command("understand", SAMPLE_FLAGS, FORMAT_FLAGS)
def annotate(
    call: Call,
    model: ModelPath,
    output: Annotated[Path, Option("-o", "--output", metavar="OUT", help="Where to save the annotated model.")],
    prefix: Annotated[str, Option(metavar="TEXT", help="The prefix of each metadata key.")] = "onnxlens.",
    external_data: ExternalData = False,
) -> None:
    """Write costs and shapes into a model, for Netron to show.

    Example: onnxlens annotate model.onnx -o annotated.onnx
    """
    call.emit(onnxlens.annotate(model, output, prefix=prefix, external_data=external_data, **call.arguments))
