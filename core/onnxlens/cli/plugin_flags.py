"""Flags from a plugin's options dataclass."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from onnxlens.cli.output import complain
from onnxlens.support.options import field_types, item_type

if TYPE_CHECKING:
    from onnxlens.editing.transform import Transform
    from onnxlens.reporting.analysis import Analysis

_OWN = "own_"  # keeps a plugin's fields apart from the command's parameters


def add_flags(
    command: Callable[..., None], record: "Transform | Analysis", taken: Collection[str], words: Sequence[str]
) -> None:
    """Give a command a flag for each option, after its context, model and output. They arrive in its `**own`."""
    *shared, _ = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in shared]
    parameters[3:3] = _flags(record, taken, words)
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def given_options(own: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, by the names of their fields."""
    return {name.split("_", 2)[2]: flag for name, flag in own.items() if flag is not None}


def _flags(record: "Transform | Analysis", taken: Collection[str], words: Sequence[str]) -> Iterator[inspect.Parameter]:
    """Values stay words here; the library converts them, as it does for any caller."""
    kinds = field_types(record.options)
    for field in dataclasses.fields(record.options):
        kind, help = kinds[field.name], field.metadata.get("help", "")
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
    flag, kind = field.name.replace("_", "-"), type(record).__name__.lower()
    if f"--{flag}" in taken or (field.default is True and f"--no-{flag}" in taken):
        if any(word.partition("=")[0] in (f"--{flag}", f"--no-{flag}") for word in words):
            complain("warning", f"--{flag} is onnxlens's own flag. The option of {record.name} is --{kind}-{flag}.")
        flag = f"{kind}-{flag}"
    return f"--{flag}/--no-{flag}" if field.default is True else f"--{flag}"
