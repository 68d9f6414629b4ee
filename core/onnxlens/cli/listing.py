"""`onnxlens` without a command: its own flags, and the list of commands."""

from collections.abc import Mapping
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperGroup

from onnxlens.cli.command import HELP_FLAGS, Command, Heading, new_app


def whole_program(commands: Mapping[str, Command]) -> typer.Typer:
    """Every command in one program, for its help and for the shell's completion."""

    class Headed(TyperGroup):
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            width = max(map(len, commands), default=0)
            for heading in get_args(Heading):
                names = [name for name, command in commands.items() if command.heading == heading]
                with formatter.section(heading.capitalize()):
                    formatter.write_dl([(n.ljust(width), self.commands[n].get_short_help_str(80)) for n in names])

    app = new_app(cls=Headed, no_args_is_help=True, add_completion=True)
    app.callback(context_settings=HELP_FLAGS)(_root)
    for name, command in commands.items():
        command.add_to(app, name)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"onnxlens {version('onnxlens')}")
        raise typer.Exit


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

    Plugins may add analyses, which are commands too; `onnxlens plugins` lists them.

    --plugin, --disable-plugin, --custom-ops and --debug may also follow any command.
    """
