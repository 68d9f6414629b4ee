"""`onnxlens transform NAME`: each transform is a command whose flags come from its options dataclass."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option

import onnxlens
from onnxlens.cli import options
from onnxlens.cli.output import Destination, progress_bar, verifying
from onnxlens.cli.plugin_flags import add_flags, given_options
from onnxlens.support.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from onnxlens.editing.transform import Transform

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
_SHARED_FLAGS = """
    --atol --custom-ops --debug --dim --disable-plugin --external-data --format --help --input --inputs --no-verify
    --output --plugin --rtol --shape --value --verbose
""".split()


def transform(context: Context) -> None:
    """Rewrite a model, verify that it computes the same, and save it.

    Example: onnxlens transform fuse-layernorm model.onnx -o fused.onnx
    """
    registry, words = context.obj(), context.args
    if words and not words[0].startswith("-") and words[0] not in registry.transforms:
        raise unknown_name("transform", words[0], registry.transforms)
    group = typer.Typer(
        rich_markup_mode=None, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    group.callback(help=transform.__doc__, context_settings={"help_option_names": ["-h", "--help"]})(lambda: None)
    for name, record in sorted(registry.transforms.items()):
        example = f"Example: onnxlens transform {name} model.onnx -o out.onnx"
        command = _command(record, registry, words) if words[:1] == [name] else lambda: None
        group.command(name, help=f"{record.summary}\n\n{example}", short_help=record.summary)(command)
    group(words, prog_name="onnxlens transform")


def _command(record: "Transform", registry: "onnxlens.Registry", words: Sequence[str]) -> Callable[..., None]:
    def command(
        context: Context,
        model: Annotated[Path | None, Argument(metavar="MODEL", help="An ONNX file.", show_default=False)] = None,
        output: Annotated[Path | None, Option("-o", "--output", metavar="OUT", help="Without it, a dry run.")] = None,
        no_verify: Annotated[bool, Option("--no-verify", help="Do not run before and after.")] = False,
        rtol: options.Rtol = None,
        atol: options.Atol = None,
        external_data: options.ExternalData = False,
        dim: options.Dims = None,
        shape: options.Shapes = None,
        value: options.Values = None,
        inputs: options.Inputs = None,
        format: options.Format = None,
        verbose: Annotated[bool, Option("--verbose", hidden=True)] = False,
        old_input: Annotated[Path | None, Option("--input", hidden=True)] = None,
        old_external_data: Annotated[bool, Option("--external_data", hidden=True)] = False,
        **own: Any,
    ) -> None:
        source, destination = model or old_input, Destination(context, registry, format)
        if source is None:
            raise UsageError(f"Name the model: onnxlens transform {record.name} MODEL -o OUT")
        with verifying(destination), progress_bar() as progress:
            report = onnxlens.transform(
                source,
                record.name,
                output,
                options=given_options(own),
                verify=not no_verify,
                rtol=rtol,
                atol=atol,
                external_data=external_data or old_external_data,
                progress=progress,
                registry=registry,
                **options.size_arguments(dim, shape, value, inputs),
            )
        destination.emit(dataclasses.replace(report, verbose=verbose))

    add_flags(command, record, _SHARED_FLAGS, words)
    return command
