"""The commands, and how their failures reach the user."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated

import typer

import onnxlens
from onnxlens.cli import advise, annotate, calibrate, check, cost, diff, partition, plugins, profile, report, transform
from onnxlens.cli.analysis import run_analysis
from onnxlens.cli.output import complain
from onnxlens.support.errors import OnnxLensError, UsageError, first_line

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(cost.cost)
app.command()(profile.profile)
app.command()(partition.partition)
app.command(context_settings=transform.PASS_THROUGH)(transform.transform)
for command in (
    advise.advise,
    diff.diff,
    check.check,
    calibrate.calibrate,
    annotate.annotate,
    report.report,
    plugins.plugins,
):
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
    plugin: Annotated[list[str] | None, typer.Option(metavar="FILE.py", help="Load a plugin from a file.")] = None,
    disable_plugin: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Turn a plugin off.")] = None,
    custom_ops: Annotated[
        list[str] | None, typer.Option(metavar="LIBRARY", help="A shared library of ops for ONNX Runtime.")
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on failure.")] = False,
) -> None:
    """What an ONNX model costs, where it will run, and whether a change helped.

    Plugins add commands, such as llm for language models; `onnxlens plugins` lists them as analyses.

    --plugin, --disable-plugin, --custom-ops and --debug may also follow any command.
    """


def _take(flag: str, words: list[str]) -> list[str]:
    """Remove a flag and its values from wherever they stand: plugins must load before commands are built."""
    values = []
    while found := [index for index, word in enumerate(words) if word.partition("=")[0] == flag]:
        _, joined, value = words.pop(found[0]).partition("=")
        if not joined and found[0] == len(words):
            raise UsageError(f"{flag} needs a value.")
        values.append(value if joined else words.pop(found[0]))
    return values


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code."""
    debug, words = "--debug" in arguments, [word for word in arguments if word != "--debug"]
    try:
        files, disabled = _take("--plugin", words), _take("--disable-plugin", words)
        libraries = _take("--custom-ops", words)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            _dispatch(words, cache(lambda: onnxlens.Registry(files, disabled, custom_ops=libraries)))
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        if debug:
            raise
        complain("error", str(error) if isinstance(error, OnnxLensError) else _unexpected(error))
        return BAD_INPUT
    return 0


def _dispatch(words: list[str], registry: Callable[[], "onnxlens.Registry"]) -> None:
    """Plugins are loaded only for a command that needs them, or that may be theirs."""
    own = {command.callback.__name__ for command in app.registered_commands if command.callback}
    if words and not words[0].startswith("-") and words[0] not in own and words[0] in registry().analyses:
        run_analysis(registry(), words[0], words[1:])
    app(words, prog_name="onnxlens", obj=registry)


def _unexpected(error: Exception) -> str:
    return (
        f"onnxlens failed unexpectedly ({type(error).__name__}: {first_line(error)}). "
        "The model may be damaged; if not, run again with --debug and report it."
    )
