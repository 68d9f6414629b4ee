"""Flags that other commands share with `cost`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

By = Annotated[str | None, Option(metavar="op|module|node", help="What to break the costs down by.  [default: op]")]
Depth = Annotated[int | None, Option(min=1, metavar="N", help="How many levels of a module's path make a row.")]
Top = Annotated[int | None, Option(min=0, metavar="N", help="How many rows to show; 0 is all.")]
Device = Annotated[Path | None, Option("--device", metavar="FILE.toml", help="Estimate the latency on this device.")]
Run = Annotated[bool, Option("--run", help="Run once to settle what depends on data.")]


def ranking_arguments(by: str | None, depth: int | None, top: int | None) -> dict[str, Any]:
    """The library's keyword arguments for the breakdown's flags. A depth implies modules."""
    ranking = {"by": by or (depth and "module"), "depth": depth, "top": top}
    return {name: given for name, given in ranking.items() if given is not None}
