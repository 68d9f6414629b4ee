"""The flags of the commands that hold two models to a tolerance."""

from typing import Annotated, Any

from typer import Option

from onnxlens.cli.flags import FlagGroup


def _tolerance(
    rtol: Annotated[float | None, Option(min=0, metavar="X", help="The relative error allowed.")] = None,
    atol: Annotated[float | None, Option(min=0, metavar="X", help="The absolute error allowed.")] = None,
) -> dict[str, Any]:
    return {"rtol": rtol, "atol": atol}


TOLERANCE_FLAGS: FlagGroup = (_tolerance,)
NoVerify = Annotated[bool, Option("--no-verify", help="Save without running the model before and after.")]
