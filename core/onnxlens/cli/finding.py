"""Finding commands among the installed packages. One is imported only when it is called."""

import warnings
from importlib.metadata import EntryPoint

from onnxlens.cli.command import Command
from onnxlens.support.entry_points import COMMANDS, entry_points
from onnxlens.support.errors import PluginError, PluginWarning, first_line

_FIRST_PARTY = "onnxlens_commands."


def installed_commands() -> dict[str, EntryPoint]:
    """By name. Ours cannot be replaced, and of two others the order of installation does not decide."""
    found: dict[str, EntryPoint] = {}
    entries = sorted(
        entry_points(COMMANDS), key=lambda entry: (not entry.value.startswith(_FIRST_PARTY), entry.name, entry.value)
    )
    for entry in entries:
        if found.setdefault(entry.name, entry).value != entry.value:
            warnings.warn(
                f"The command '{entry.name}' of {entry.module} is left out, as that name is taken.", PluginWarning, 2
            )
    return found


def loaded(entry: EntryPoint) -> Command:
    """Raises `PluginError` if it is broken."""
    try:
        found = entry.load()
    except Exception as error:
        raise PluginError(
            f"The command '{entry.name}' of {entry.module} failed to load: {first_line(error)}"
        ) from error
    if not isinstance(found, Command):
        raise PluginError(f"The command '{entry.name}' of {entry.module} was not made with `@command`.")
    return found


def all_loaded(entries: dict[str, EntryPoint]) -> dict[str, Command]:
    """A broken one costs a warning."""
    commands = {}
    for name, entry in entries.items():
        try:
            commands[name] = loaded(entry)
        except PluginError as error:
            warnings.warn(str(error), PluginWarning, 2)
    return commands
