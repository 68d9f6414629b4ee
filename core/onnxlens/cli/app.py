"""The commands, and how their failures reach the user."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from onnxlens.cli import cost, partition, plugins
from onnxlens.cli.output import complain
from onnxlens.errors import OnnxLensError, first_line

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (cost.cost, partition.partition, plugins.plugins):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"onnxlens {version('onnxlens')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """What an ONNX model costs, where it will run, and whether a change helped.

    Add --debug to any command to see a traceback when it fails.
    """


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code."""
    debug = "--debug" in arguments
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            app([word for word in arguments if word != "--debug"], prog_name="onnxlens")
    except SystemExit as stop:
        return int(stop.code or 0)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        complain("error", str(error) if isinstance(error, OnnxLensError) else _unexpected(error))
        return BAD_INPUT
    return 0


def _unexpected(error: Exception) -> str:
    return (
        f"onnxlens failed unexpectedly ({type(error).__name__}: {first_line(error)}). "
        "The model may be damaged; if not, run again with --debug and report it."
    )
