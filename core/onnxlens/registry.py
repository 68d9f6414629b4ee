"""Finding plugins, keeping their faults to themselves, and settling who provides what."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any, TypeVar

import pluggy

from onnxlens import hookspecs
from onnxlens.errors import PluginError, PluginWarning, first_line
from onnxlens.records import EpChecker, Formatter, MacCounter, OpRecord, Record, ShapeRule, Transform

R = TypeVar("R", bound=Record)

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
    problem: str | None = None
    records: dict[str, list[Any]] = field(default_factory=dict)


class Registry:
    """The installed plugins, and any given here by name. A hook is called when it is first needed."""

    def __init__(self, plugins: Mapping[str, object] | None = None) -> None:
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._owners: dict[int, Plugin] = {}
        self.plugins: list[Plugin] = []
        for entry in sorted(metadata.entry_points(group=hookspecs.ENTRY_POINT_GROUP), key=lambda e: e.name):
            builtin = entry.module.partition(".")[0] == "onnxlens_builtin"
            self._add(Plugin(entry.name, entry.dist, builtin), entry.load)
        for name, plugin in (plugins or {}).items():
            self._add(Plugin(name), lambda plugin=plugin: plugin)  # type: ignore[misc]

    @cached_property
    def mac_counters(self) -> Mapping[tuple[str, str], MacCounter]:
        return self.collect("mac_counters")

    @cached_property
    def shape_rules(self) -> Mapping[tuple[str, str], ShapeRule]:
        return self.collect("shape_rules")

    @cached_property
    def formatters(self) -> Mapping[str, Formatter]:
        return self.collect("formatters")

    @cached_property
    def transforms(self) -> Mapping[str, Transform]:
        return self.collect("transforms")

    @cached_property
    def ep_checkers(self) -> Mapping[str, EpChecker]:
        return self.collect("ep_checkers")

    def blame(self, record: Record, error: BaseException) -> str:
        """The reason to give when a record's code raises. An outside plugin also costs one warning."""
        plugin, problem = self._owners.get(id(record)), f"{type(error).__name__}: {first_line(error)}"
        if plugin is None:
            return f"{label(record)} failed: {problem}"
        if not plugin.builtin:
            self._warn(plugin, f"failed on {label(record)}: {problem}")
        return f"the plugin '{plugin.name}' failed on {label(record)}: {problem}"

    def outside_owners(self, records: Iterable[Record | None]) -> tuple[str, ...]:
        """The plugins, other than built-ins, that these records come from."""
        owners = {self._owners[id(record)] for record in records if id(record) in self._owners}
        return tuple(sorted(plugin.name for plugin in owners if not plugin.builtin))

    def collect(self, hook: str) -> dict[Any, Any]:
        claims = defaultdict(list)
        for plugin in self.plugins:
            for record in self.provided(plugin, hook):
                claims[_key(record)].append(record)
        return {key: records[0] if len(records) == 1 else self._settle(records) for key, records in claims.items()}

    def provided(self, plugin: Plugin, hook: str) -> list[Any]:
        if hook not in plugin.records:
            plugin.records[hook] = []
            with self._isolated(plugin, f"failed in onnxlens_{hook}"):
                plugin.records[hook] = self._call(plugin, hook)
            self._owners.update(dict.fromkeys(map(id, plugin.records[hook]), plugin))
        return plugin.records[hook]

    def _add(self, plugin: Plugin, load: Callable[[], object]) -> None:
        self.plugins.append(plugin)
        with self._isolated(plugin, "failed to load"):
            self._manager.register(load(), str(id(plugin)))

    def _call(self, plugin: Plugin, hook: str) -> list[Any]:
        implementations = getattr(self._manager.hook, f"onnxlens_{hook}").get_hookimpls()
        own = [found for found in implementations if found.plugin_name == str(id(plugin))]
        records = [record for found in own for record in found.function() or ()]
        for record in records:
            if not isinstance(record, HOOKS[hook]):
                raise TypeError(f"it yielded {record!r:.40} where a {HOOKS[hook].__name__} belongs")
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


def _key(record: Any) -> Any:
    if isinstance(record, OpRecord):
        return "" if record.domain == "ai.onnx" else record.domain, record.op_type
    return record.name


def label(record: Record) -> str:
    key = _key(record)
    return key if isinstance(key, str) else "::".join(filter(None, key))
