"""What can go wrong. Each message names the cause and, where there is one, the next step."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

NO_MEMORY = re.compile(
    r"bad.alloc|failed to allocate memory|cannot allocate memory|MemoryError|failed to map segment"
    r"|can't start new thread|pthread_create failed|arena alloc failed",
    re.IGNORECASE,
)
"""What libraries say when they are refused memory."""
_QUOTED = re.compile(r"(?<=failed with )(\w+): .*|(?<=\bindex )-?\d+|(?<=\bposition )-?\d+", re.DOTALL)


def without_contents(error: Exception) -> str:
    """Its message for a report: without an index, or the words of a script's exception, which may be a sample's."""
    return _QUOTED.sub(lambda found: f"{found[1]}. Name one model to see its message." if found[1] else "…", str(error))


class OnnxLensError(Exception):
    """Bad input or usage, as opposed to a fault in onnxlens."""


class ModelError(OnnxLensError):
    """The file is not a usable ONNX model, or is beyond a stated limit."""


class SizeError(OnnxLensError):
    """The model cannot run at these sizes."""

    node: str | None = None
    """The node that refuses them, where that is known."""


class UsageError(OnnxLensError):
    """An argument names something that does not exist, or has the wrong form."""


class RunError(OnnxLensError):
    """ONNX Runtime could not load or run a model."""


class NotInstalled(RunError):
    """The runtime or a provider is not to be had on this machine, which says nothing of the model."""


class Crash(OnnxLensError):
    """ONNX Runtime died."""


class Hang(Crash):
    """ONNX Runtime gave no answer in the time allowed."""


class OutOfMemory(Crash):
    """ONNX Runtime lacked memory, which says nothing for or against the model."""


class NoRoom(OnnxLensError):
    """The temporary folder is full."""


class Refusal(OnnxLensError):
    """The work was done, and its result is not good enough. The command shows its `report`, and exits 1."""

    report: Any


class PluginError(OnnxLensError):
    """Plugins conflict, or one failed at work that nothing else can do."""


class PluginWarning(UserWarning):
    """A plugin misbehaved and was worked around."""


class Unknown(Exception):
    """Raised by a shape rule or a counter that has no answer. The message is the reason."""


class PluginFault(Unknown):
    """A plugin's code raised, and so gave no answer."""


class NoFormula(Unknown, ModelError):
    """A formula is too large or too odd to be kept. That costs one figure, unless nothing can do without it."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name, which suggests the right one."""
    from difflib import get_close_matches

    choices = list(dict.fromkeys(known))
    if close := get_close_matches(name, choices, n=1):
        hint = f"Did you mean '{close[0]}'?"
    elif choices:
        hint = f"Choose from: {', '.join(choices[:12])}{', ...' if choices[12:] else '.'}"
    else:
        hint = "There are none."
    return UsageError(f"There is no {kind} called '{name}'. {hint}")


def out_of_memory(who: str) -> OutOfMemory:
    """The error for a failed allocation. It names the limit on the process, if there is one."""
    with suppress(ImportError):  # Windows has no such limits
        import resource

        for kind, flag in (resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d"):
            limit, _ = resource.getrlimit(kind)
            if limit != resource.RLIM_INFINITY:
                return OutOfMemory(f"{who} ran out of memory, which `ulimit {flag}` caps at {limit >> 20:,} MiB.")
    return OutOfMemory(f"{who} ran out of memory.")


def first_line(error: BaseException) -> str:
    """Someone else's exception, short enough to quote."""
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
