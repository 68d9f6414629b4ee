"""`onnxlens transform NAME`: each transform is a command whose flags come from its options dataclass."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import onnxlens
from onnxlens.cli.command import HELP_FLAGS, Call, Command, command, new_app
from onnxlens.cli.flags import FORMAT_FLAGS, JUDGE_FLAGS, ExternalData
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens_commands.judge.flags import TOLERANCE_FLAGS, NoVerify
from onnxlens_commands.plugin_flags import given_options, with_options

if TYPE_CHECKING:
    from onnxlens.editing.transform import Transform


@command("improve", allow_extra_args=True, ignore_unknown_options=True, help_option_names=[])
def transform(call: Call) -> None:
    """Rewrite a model, verify that it computes the same, and save it.

    Example: onnxlens transform fuse-layernorm model.onnx -o fused.onnx
    """
    transforms, words = call.registry.transforms, call.context.args
    if words and not words[0].startswith("-"):
        if words[0] not in transforms:
            raise unknown_name("transform", words[0], transforms)
        _command(transforms[words[0]], words).run(f"transform {words[0]}", words[1:], call.context.obj)
    listing = new_app(no_args_is_help=True)
    listing.callback(help=transform.function.__doc__, context_settings=HELP_FLAGS)(lambda: None)
    for name, record in sorted(transforms.items()):
        listing.command(name, short_help=record.summary)(lambda: None)
    listing(words, prog_name="onnxlens transform")


def _command(record: "Transform", words: Sequence[str]) -> Command:
    is_lossy = record.default_goal is not None

    def run(
        call: Call,
        model: Annotated[
            Path | None, Argument(metavar="MODEL", help="An ONNX file, or an exported folder.", show_default=False)
        ] = None,
        output: Annotated[
            Path | None,
            Option("-o", "--output", metavar="OUT", help="Where to save the result. Without it, a dry run."),
        ] = None,
        no_verify: NoVerify = False,
        external_data: ExternalData = False,
        max_samples: Annotated[
            int | None, Option(min=1, metavar="N", help="Use at most so many samples, taken evenly.")
        ] = None,
        seconds: Annotated[
            float | None, Option(metavar="N", help="Time limit. The best result so far is taken.", hidden=not is_lossy)
        ] = None,
        verbose: Annotated[bool, Option("--verbose", hidden=True)] = False,
        script_input: Annotated[Path | None, Option("--input", hidden=True)] = None,
        script_external_data: Annotated[bool, Option("--external_data", hidden=True)] = False,
        **own: Any,
    ) -> None:
        source = model or script_input
        if source is None:
            raise UsageError(f"Name the model: onnxlens transform {record.name} MODEL -o OUT")
        external_data |= script_external_data
        call.arguments.update(
            verify=not no_verify, external_data=external_data, max_samples=max_samples, seconds=seconds
        )
        report = onnxlens.transform(source, record.name, output, options=given_options(own), **call.arguments)
        call.emit(dataclasses.replace(report, verbose=verbose))

    groups = [JUDGE_FLAGS, () if is_lossy else TOLERANCE_FLAGS, FORMAT_FLAGS]
    samples = " --inputs samples" if is_lossy or record.approximate else ""
    help = f"{record.summary}\n\nExample: onnxlens transform {record.name} model.onnx{samples} -o out.onnx"
    return with_options(Command(run, "improve", groups, help), record, words)
