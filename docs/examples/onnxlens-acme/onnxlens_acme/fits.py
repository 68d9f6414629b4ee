"""A command of its own. It is imported only when it is called."""

from typing import Annotated

from typer import Option

import onnxlens
from onnxlens.api import REPORT_FLAGS, SIZE_FLAGS, ModelPath, command


@command("guard", SIZE_FLAGS, REPORT_FLAGS)
def fits(call, model: ModelPath, sram: Annotated[str, Option(help="The chip's memory.")] = "2MiB"):
    """Exit 1 unless a model fits Acme's NPU.

    Example: onnxlens acme-fits model.onnx --dim batch=1
    """
    report = onnxlens.check(model, max={"peak_memory_bytes": sram}, **call.arguments)
    call.emit(report)
    call.fail(report.failures)
