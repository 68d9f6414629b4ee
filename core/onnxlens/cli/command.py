"""The record by which a package adds a command, and what that command is handed when it is called."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import typer

from onnxlens.cli.flags import FlagGroup
from onnxlens.cli.output import Destination, complain, progress_bar
from onnxlens.support import ledger
from onnxlens.support.errors import Refusal

if TYPE_CHECKING:
    from onnxlens.registry import Registry
    from onnxlens.reporting.report import Report

Heading: TypeAlias = Literal["understand", "improve", "guard"]

HELP_FLAGS = {"help_option_names": ["-h", "--help"]}
_MODEL_PARAMETERS = "model", "models", "script_input"
_OUTPUT_PARAMETERS = "output", "report"


class Call:
    """One use of a command."""

    def __init__(self, context: typer.Context, shared: Mapping[str, Any], cleanup: ExitStack) -> None:
        self.context = context
        self.registry: Registry = context.obj()
        self.arguments = {**shared, "registry": self.registry, "progress": cleanup.enter_context(progress_bar())}
        """What the shared flags say, as keyword arguments for the library's functions."""
        self._cleanup = cleanup
        self._format = self.arguments.pop("format", None)
        ledger.reads(self.registry._files)
        _enter_named_files(context.params)
        self.report_to(self.arguments.pop("report_file", None))

    def report_to(self, path: Path | None) -> None:
        """Send the report to this file. A name that will not do is an error now, before any work is done."""
        self._destination = Destination(self.registry, self._format, path)

    def emit(self, report: Report) -> None:
        """Print the report, or write its file, in the format that was asked for."""
        self._cleanup.close()
        self._destination.emit(report)

    def fail(self, reasons: Iterable[object], code: int = 1) -> None:
        """If there are any, print each as an error and exit."""
        reasons = list(reasons)
        for reason in reasons:
            complain("error", str(reason))
        if reasons:
            raise typer.Exit(code)


def _enter_named_files(parameters: Mapping[str, Any]) -> None:
    """Some are opened only after much work, or by a plugin's own code."""
    if not any(map(parameters.get, _OUTPUT_PARAMETERS)):
        return
    for name, value in parameters.items():
        words = value if isinstance(value, list | tuple) else [value]
        files = [Path(word) for word in words if isinstance(word, str | Path) and os.path.isfile(word)]  # noqa: PTH113
        if name not in _OUTPUT_PARAMETERS:
            ledger.reads(files, "model" if name in _MODEL_PARAMETERS else "other")


@dataclass(frozen=True)
class Command:
    """What an entry point in the group `onnxlens.commands` names. `command` makes one."""

    function: Callable[..., None]
    heading: Heading
    groups: Sequence[FlagGroup] = ()
    help: str = ""
    context_settings: Mapping[str, Any] = field(default_factory=dict)
    more_flags: Sequence[inspect.Parameter] = ()
    """Flags that are known only as it runs. They arrive in the function's `**` parameter."""

    def add_to(self, app: typer.Typer, name: str) -> None:
        """As a command of a Typer program, whose `obj` is a function that gives the registry."""
        settings = {**HELP_FLAGS, **self.context_settings}
        app.command(name, help=self.help or self.function.__doc__, context_settings=settings)(self._callback())

    def run(self, name: str, words: Sequence[str], registry: Callable[[], Registry]) -> None:
        """Parse the words that follow its name, and call it."""
        app = new_app()
        self.add_to(app, name)
        app(list(words), prog_name=f"onnxlens {name}", obj=registry)

    def _callback(self) -> Callable[..., None]:
        readers = {read: list(_parameters(read)) for group in self.groups for read in group}

        def callback(context: typer.Context, **given: Any) -> None:
            shared: dict[str, Any] = {}
            for read, flags in readers.items():
                shared |= read(**{flag.name: given.pop(flag.name) for flag in flags})
            with ledger.one_command(), ExitStack() as cleanup:
                call = Call(context, shared, cleanup)
                try:
                    self.function(call, **given)
                except Refusal as refusal:
                    call.emit(refusal.report)
                    call.fail([refusal])

        context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
        _, *own = _parameters(self.function)
        parameters = [context, *own, *self.more_flags, *(flag for flags in readers.values() for flag in flags)]
        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return callback


def _parameters(function: Callable[..., Any]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function, eval_str=True).parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def command(heading: Heading, *groups: FlagGroup, **context_settings: Any) -> Callable[[Callable[..., None]], Command]:
    """Makes a command of a function that takes a `Call`, and then its own arguments and flags as Typer declares them.

    Its docstring is its help. `heading` is where `onnxlens --help` lists it, and `groups` are its shared flags.
    """
    return lambda function: Command(function, heading, groups, context_settings=context_settings)


def new_app(add_completion: bool = False, **settings: Any) -> typer.Typer:
    """Plain text, as importing rich would slow every start."""
    return typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=add_completion, **settings)
