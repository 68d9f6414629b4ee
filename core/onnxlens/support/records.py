"""What plugins yield, and the one guard through which their code is called."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass
from importlib.metadata import Distribution
from typing import Any, TypeVar

from onnxlens.support.errors import PluginFault, PluginWarning, first_line


@dataclass(eq=False)
class Plugin:
    """Where some records come from, and what has gone wrong with it."""

    name: str
    origin: Distribution | None = None
    builtin: bool = False
    disabled: bool = False
    problems: list[str] = field(default_factory=list)
    has_failed: bool = False

    def warn(self, problem: str) -> None:
        """Note a problem, and tell the user."""
        self.problems.append(problem)
        warnings.warn(f"The plugin '{self.name}' {problem}", PluginWarning, stacklevel=2)

    def fail(self, problem: str) -> None:
        """Only the first failure is warned of, as one fault may show at a thousand nodes."""
        if not self.has_failed:
            self.has_failed = True
            self.warn(problem)


# The three bases are never made themselves, and writing methods for them would only slow the start.
@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class Record:
    """One thing that a plugin provides."""

    replaces: bool = False
    """Must be True to take the place of a built-in."""
    _plugin: Plugin | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def _key(self) -> Any:
        raise NotImplementedError

    @property
    def _is_builtin(self) -> bool:
        return self._plugin is not None and self._plugin.builtin


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class OpRecord(Record):
    """A record for one op. The domain of ONNX's own ops is the empty string."""

    op_type: str
    domain: str = ""

    @property
    def _key(self) -> tuple[str, str]:
        return "" if self.domain == "ai.onnx" else self.domain, self.op_type


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class NamedRecord(Record):
    """A record that users choose by its name."""

    name: str

    @property
    def _key(self) -> str:
        return self.name


@dataclass(frozen=True)
class NoOptions:
    """The options of a transform or a checker that has none."""


R = TypeVar("R", bound=Record)


class Guard:
    """Around a call of a record's code, turns what it raises into a `PluginFault` that names its plugin.

    The exceptions in `answers` are part of the record's contract, and pass.
    """

    def __init__(self, record: Record, answers: tuple[type[Exception], ...] = ()) -> None:
        self._record = record
        self._answers = answers

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception | SystemExit) or isinstance(error, (MemoryError, *self._answers)):
            return
        plugin = self._record._plugin
        problem = f"{type(error).__name__}: {first_line(error)}"
        if plugin is None:
            raise PluginFault(f"{label(self._record)} failed: {problem}") from error
        if not plugin.builtin:
            plugin.fail(f"failed on {label(self._record)}: {problem}")
        raise PluginFault(f"the plugin '{plugin.name}' failed on {label(self._record)}: {problem}") from error


def adopted(record: object, kind: type[R], plugin: Plugin) -> R:
    """A copy that knows its plugin. What would otherwise fail far from its cause raises here."""
    if not isinstance(record, kind):
        raise TypeError(f"it yielded {record!r:.40} where a {kind.__name__} belongs")
    if record._plugin:
        return record
    for declared in () if plugin.builtin else fields(record):  # the hundreds of built-ins are type-checked
        _check_field(f"{kind.__name__}.{declared.name}", str(declared.type), getattr(record, declared.name))
    if hasattr(record, "options") and not is_dataclass(record.options()):
        raise TypeError(f"{kind.__name__}.options must be a dataclass")
    owned = copy(record)  # a plugin may yield the same record to several registries
    object.__setattr__(owned, "_plugin", plugin)
    return owned


def _check_field(name: str, annotation: str, value: object) -> None:
    if value is None and annotation.endswith("| None"):
        return
    not_text = annotation == "str" and not isinstance(value, str)
    not_callable = annotation.startswith("Callable") and not callable(value)
    if not_text or not_callable:
        raise TypeError(f"{name} cannot be {value!r:.40}")


def label(record: Record) -> str:
    """The name or the op that a record is for."""
    return record._key if isinstance(record._key, str) else "::".join(filter(None, record._key))


def outside_plugins(records: Iterable[Record | None]) -> tuple[str, ...]:
    """The plugins, other than built-ins, that these records come from."""
    plugins = (record._plugin for record in records if record)
    return tuple(sorted({plugin.name for plugin in plugins if plugin and not plugin.builtin}))
