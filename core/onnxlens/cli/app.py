"""The shell: it finds the command that is called, and turns failures into messages."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import onnxlens
from onnxlens.cli.finding import all_loaded, installed_commands, loaded
from onnxlens.cli.output import complain
from onnxlens.support.entry_points import ANALYSIS_COMMAND, entry_points
from onnxlens.support.errors import NO_MEMORY, OnnxLensError, UsageError, first_line, out_of_memory

BAD_INPUT = 2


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
    debug = "--debug" in arguments
    words = [word for word in arguments if word != "--debug"]
    try:
        files = _take("--plugin", words)
        disabled = _take("--disable-plugin", words)
        libraries = _take("--custom-ops", words)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            _dispatch(words, cache(lambda: onnxlens.Registry(files, disabled, custom_ops=libraries)))
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        if debug:
            raise
        complain("error", _message(error))
        return BAD_INPUT
    return 0


def _dispatch(words: list[str], registry: Callable[[], "onnxlens.Registry"]) -> None:
    """Plugins are loaded only for a command that needs them, or that may be theirs."""
    commands = installed_commands()
    name = words[0] if words else ""
    if name in commands:
        loaded(commands[name]).run(name, words[1:], registry)
    if name and not name.startswith("-") and name in registry().analyses:
        make_command = entry_points(ANALYSIS_COMMAND)[0].load()
        make_command(registry().analyses[name], words).run(name, words[1:], registry)
    from onnxlens.cli.listing import whole_program

    whole_program(all_loaded(commands))(words, prog_name="onnxlens", obj=registry)


def _message(error: Exception) -> str:
    if isinstance(error, OnnxLensError):
        return str(error)
    if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
        return str(out_of_memory("onnxlens"))
    return (
        f"onnxlens failed unexpectedly ({type(error).__name__}: {first_line(error)}). "
        "The model may be damaged; if not, run again with --debug and report it."
    )
