"""Flags from a plugin's options dataclass."""

import dataclasses
import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.main import get_command

from onnxlens.cli.command import Command, new_app
from onnxlens.cli.output import complain
from onnxlens.support.options import field_types, item_type

if TYPE_CHECKING:
    from onnxlens.editing.transform import Transform
    from onnxlens.reporting.analysis import Analysis

_SHELL_FLAGS = "--custom-ops", "--debug", "--disable-plugin", "--help", "--plugin"
_OWN = "own_"  # keeps a plugin's fields apart from the command's parameters


def with_options(command: Command, record: "Transform | Analysis", words: Sequence[str]) -> Command:
    """The command with a flag for each of a record's options. They arrive in its `**own`."""
    plain = new_app()
    command.add_to(plain, record.name)
    taken = {*_SHELL_FLAGS, *(flag for parameter in get_command(plain).params for flag in parameter.opts)}
    return dataclasses.replace(command, more_flags=list(_flags(record, taken, words)))


def given_options(own: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, by the names of their fields."""
    return {name.split("_", 2)[2]: flag for name, flag in own.items() if flag is not None}


def _flags(record: "Transform | Analysis", taken: Collection[str], words: Sequence[str]) -> Iterator[inspect.Parameter]:
    """Values stay words here; the library converts them, as it does for any caller."""
    kinds = field_types(record.options)
    for field in dataclasses.fields(record.options):
        kind = kinds[field.name]
        help = field.metadata.get("help", "")
        typed: Any = list[str] if item_type(kind) else str
        metavar = field.metadata.get("metavar", "VALUE")
        if kind is bool:
            typed, metavar = bool, None
        elif isinstance(field.default, int | float | str):
            help += f"  [default: {field.default}]"
        for number, name in enumerate((_spelling(field, record, taken, words), *field.metadata.get("aliases", ()))):
            option = Option(name, help=help, metavar=metavar, hidden=number > 0, show_default=False)
            annotation = Annotated[typed | None, option]
            yield inspect.Parameter(
                f"{_OWN}{number}_{field.name}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
            )


def _spelling(
    field: "dataclasses.Field[Any]", record: "Transform | Analysis", taken: Collection[str], words: Sequence[str]
) -> str:
    """An option whose flag the command has already gets another, such as --transform-format."""
    flag = field.name.rstrip("_").replace("_", "-")  # a keyword, such as `from`, is spelt `from_`
    kind = type(record).__name__.lower()
    if f"--{flag}" in taken or (field.default is True and f"--no-{flag}" in taken):
        if any(word.partition("=")[0] in (f"--{flag}", f"--no-{flag}") for word in words):
            complain("warning", f"--{flag} is onnxlens's own flag. The option of {record.name} is --{kind}-{flag}.")
        flag = f"{kind}-{flag}"
    return f"--{flag}/--no-{flag}" if field.default is True else f"--{flag}"
