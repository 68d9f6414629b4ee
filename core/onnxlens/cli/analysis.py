"""The command for an analysis that a plugin adds."""

from collections.abc import Sequence
from typing import Any

import typer

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination
from onnxlens.cli.plugin_flags import add_flags, given_options

_SHARED_FLAGS = "--custom-ops --debug --device --dim --disable-plugin --format --help --output --plugin --shape --value"


def run_analysis(registry: "onnxlens.Registry", name: str, words: Sequence[str]) -> None:
    """Parse the words after the analysis's name, and run it."""

    def command(
        context: typer.Context,
        model: options.Model,
        output: options.Output = None,
        device: options.Device = None,
        dim: options.Dims = None,
        shape: options.Shapes = None,
        value: options.Values = None,
        format: options.Format = None,
        **own: Any,
    ) -> None:
        destination, sizes = (
            Destination(context, registry, format, output),
            options.size_arguments(dim, shape, value, None),
        )
        del sizes["inputs"]
        destination.emit(
            onnxlens.analyse(model, name, options=given_options(own), device=device, registry=registry, **sizes)
        )

    add_flags(command, registry.analyses[name], _SHARED_FLAGS.split(), words)
    app = typer.Typer(rich_markup_mode=None, add_completion=False, pretty_exceptions_enable=False)
    help = f"{registry.analyses[name].summary}\n\nExample: onnxlens {name} model.onnx"
    app.command(help=help, context_settings={"help_option_names": ["-h", "--help"]})(command)
    app(list(words), prog_name=f"onnxlens {name}")
