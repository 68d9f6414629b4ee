"""Finding plugins, keeping their faults to themselves, and settling who provides what."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from onnxlens import hookspecs
from onnxlens.costs.counter import MacCounter
from onnxlens.editing.transform import Transform
from onnxlens.providers.checker import EpChecker
from onnxlens.reporting.report import Formatter
from onnxlens.shapes.rule import ShapeRule
from onnxlens.support.errors import PluginError, PluginWarning, UsageError, first_line, unknown_name
from onnxlens.support.records import OpRecord, Record

R = TypeVar("R", bound=Record)

DISABLE_VARIABLE = "ONNXLENS_DISABLE_PLUGINS"
HOOKS: dict[str, type[Record]] = {
    "mac_counters": MacCounter,
    "shape_rules": ShapeRule,
    "transforms": Transform,
    "ep_checkers": EpChecker,
    "formatters": Formatter,
}


@dataclass(eq=False)
class Plugin:
    name: str
    origin: metadata.Distribution | None = None
    builtin: bool = False
    disabled: bool = False
    problem: str | None = None
    records: dict[str, list[Any]] = field(default_factory=dict)


class Registry:
    """The installed plugins, and any given here. A hook is called when it is first needed.

    Args:
        plugins: More plugins: modules or other objects with hooks, or the paths of Python files.
        disabled: Names of plugins to leave out, besides those in ONNXLENS_DISABLE_PLUGINS.
    """

    def __init__(self, plugins: Iterable[object] = (), disabled: Iterable[str] = ()) -> None:
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._owners: dict[int, Plugin] = {}
        found, named = [*_installed(), *map(_given, plugins)], list(disabled)
        self._plugins = [plugin for plugin, _ in found]
        for name in set(named).difference(plugin.name for plugin in self._plugins):
            raise unknown_name("plugin", name, (plugin.name for plugin in self._plugins))
        off = {*named, *os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split()}
        for plugin, load in found:
            plugin.disabled = plugin.name in off
            if not plugin.disabled:
                self._add(plugin, load)

    @cached_property
    def mac_counters(self) -> Mapping[tuple[str, str], MacCounter]:
        return self._collect("mac_counters")

    @cached_property
    def shape_rules(self) -> Mapping[tuple[str, str], ShapeRule]:
        return self._collect("shape_rules")

    @cached_property
    def formatters(self) -> Mapping[str, Formatter]:
        return self._collect("formatters")

    @cached_property
    def transforms(self) -> Mapping[str, Transform]:
        return self._collect("transforms")

    @cached_property
    def ep_checkers(self) -> Mapping[str, EpChecker]:
        return self._collect("ep_checkers")

    def _collect(self, hook: str) -> dict[Any, Any]:
        claims = defaultdict(list)
        for plugin in self._plugins:
            for record in self._provided(plugin, hook):
                claims[_key(record)].append(record)
        return {key: records[0] if len(records) == 1 else self._settle(records) for key, records in claims.items()}

    def _provided(self, plugin: Plugin, hook: str) -> list[Any]:
        if hook not in plugin.records:
            plugin.records[hook] = []
            with self._isolated(plugin, f"failed in onnxlens_{hook}"):
                plugin.records[hook] = self._call(plugin, hook)
            self._owners.update(dict.fromkeys(map(id, plugin.records[hook]), plugin))
        return plugin.records[hook]

    def _add(self, plugin: Plugin, load: Callable[[], object]) -> None:
        with self._isolated(plugin, "failed to load"):
            loaded = load()
            try:
                self._manager.register(loaded, str(id(plugin)))
                self._manager.check_pending()  # a mistyped hook would otherwise never be called
            except pluggy.PluginValidationError as error:
                if self._manager.is_registered(loaded):
                    self._manager.unregister(loaded)
                raise TypeError(_hook_problem(error)) from error

    def _call(self, plugin: Plugin, hook: str) -> list[Any]:
        implementations = getattr(self._manager.hook, f"onnxlens_{hook}").get_hookimpls()
        own = [found for found in implementations if found.plugin_name == str(id(plugin))]
        records = [record for found in own for record in found.function() or ()]
        for record in records:
            if not isinstance(record, HOOKS[hook]):
                raise TypeError(f"it yielded {record!r:.40} where a {HOOKS[hook].__name__} belongs")
            record._validate()
        return records

    @contextmanager
    def _isolated(self, plugin: Plugin, failure: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._warn(plugin, f"{failure}: {type(error).__name__}: {first_line(error)}")

    def _warn(self, plugin: Plugin, problem: str) -> None:
        if plugin.problem is None:
            plugin.problem = problem
            warnings.warn(f"The plugin '{plugin.name}' {problem}", PluginWarning, stacklevel=2)

    def _settle(self, rivals: list[R]) -> R:
        """The same answer in any installation order: one outside claim may replace a built-in."""
        outside = [record for record in rivals if not self._owners[id(record)].builtin]
        what = f"the {type(rivals[0]).__name__} for {label(rivals[0])}"
        if len(outside) != 1:
            first, second = (self._owners[id(record)].name for record in (outside or rivals)[:2])
            raise PluginError(f"The plugins '{first}' and '{second}' both provide {what}. Remove one.")
        if outside[0].replaces:
            return outside[0]
        message = f"{what}, which is built in. Give it replaces=True to have it used."
        warnings.warn(f"The plugin '{self._owners[id(outside[0])].name}' provides {message}", PluginWarning, 2)
        return next(record for record in rivals if record is not outside[0])


def blame(registry: Registry, record: Record, error: BaseException) -> str:
    """The reason to give when a record's code raises. An outside plugin also costs one warning."""
    plugin, problem = registry._owners.get(id(record)), f"{type(error).__name__}: {first_line(error)}"
    if plugin is None:
        return f"{label(record)} failed: {problem}"
    if not plugin.builtin:
        registry._warn(plugin, f"failed on {label(record)}: {problem}")
    return f"the plugin '{plugin.name}' failed on {label(record)}: {problem}"


def outside_owners(registry: Registry, records: Iterable[Record | None]) -> tuple[str, ...]:
    """The plugins, other than built-ins, that these records come from."""
    owners = {registry._owners[id(record)] for record in records if id(record) in registry._owners}
    return tuple(sorted(plugin.name for plugin in owners if not plugin.builtin))


def provisions(registry: Registry) -> Iterator[tuple[Plugin, dict[str, list[Any]]]]:
    """Each plugin, with its records by hook."""
    for plugin in registry._plugins:
        yield plugin, {hook: registry._provided(plugin, hook) for hook in HOOKS}


def _installed() -> Iterator[tuple[Plugin, Callable[[], object]]]:
    for entry in sorted(metadata.entry_points(group=hookspecs.ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        yield Plugin(entry.name, entry.dist, entry.module.partition(".")[0] == "onnxlens_builtin"), entry.load


def _given(source: object) -> tuple[Plugin, Callable[[], object]]:
    if not isinstance(source, str | os.PathLike):
        return Plugin(getattr(source, "__name__", type(source).__name__)), lambda: source
    path = Path(source)
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"The plugin {path} is not a Python file. Check the path.")
    return Plugin(path.resolve().parent.name if path.stem == "__init__" else path.stem), lambda: _import_file(path)


def _import_file(path: Path) -> ModuleType:
    name = f"onnxlens_plugin_{path.stem}"
    module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up there
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _hook_problem(error: Exception) -> str:
    hook = re.search(r"hook '?(onnxlens_\w+)", str(error))
    name, known = hook[1] if hook else "a hook", [f"onnxlens_{hook}" for hook in HOOKS]
    return f"{name} must take no arguments" if name in known else str(unknown_name("hook", name, known))


def _key(record: Any) -> Any:
    if isinstance(record, OpRecord):
        return "" if record.domain == "ai.onnx" else record.domain, record.op_type
    return record.name


def label(record: Record) -> str:
    key = _key(record)
    return key if isinstance(key, str) else "::".join(filter(None, key))
