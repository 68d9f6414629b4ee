"""Finding plugins, keeping their faults to themselves, and settling who provides what."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pluggy

from onnxlens import hookspecs
from onnxlens.costs.counter import MacCounter
from onnxlens.reporting.report import Formatter
from onnxlens.shapes.roles import AxisRoles
from onnxlens.shapes.rule import ShapeRule
from onnxlens.shapes.samples import SampleReader
from onnxlens.support.entry_points import PLUGINS, entry_points
from onnxlens.support.errors import PluginError, UsageError, first_line, unknown_name
from onnxlens.support.records import Plugin, Record, adopted, label

if TYPE_CHECKING:
    from onnxlens.answers.task import Task
    from onnxlens.costs.latency import LatencyModel
    from onnxlens.editing.transform import Transform
    from onnxlens.providers.checker import EpChecker
    from onnxlens.reporting.analysis import Analysis
    from onnxlens.reporting.lint_rule import LintRule

DISABLE_VARIABLE = "ONNXLENS_DISABLE_PLUGINS"


class Registry:
    """The installed plugins, and any given here. A hook is called when it is first needed.

    Args:
        plugins: More plugins: modules or other objects with hooks, or the paths of Python files.
        disabled: Names of plugins to leave out, besides those in ONNXLENS_DISABLE_PLUGINS.
        custom_ops: Shared libraries of ops, which ONNX Runtime loads whenever it is given a model.
    """

    def __init__(
        self,
        plugins: Iterable[object] = (),
        disabled: Iterable[str] = (),
        *,
        custom_ops: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.custom_ops = tuple(Path(library).resolve() for library in custom_ops)
        for library in self.custom_ops:
            if not library.is_file():
                raise UsageError(f"The library of custom ops {library} does not exist. Check the path.")
        self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        self._manager.add_hookspecs(hookspecs)
        self._records: dict[str, list[Any]] = {}
        plugins = list(plugins)
        self._files = [*self.custom_ops, *(Path(each) for each in plugins if isinstance(each, str | os.PathLike))]
        found = [*_installed(), *map(_given, plugins)]
        named = list(disabled)
        self._plugins = [plugin for plugin, _ in found]
        for name in set(named).difference(plugin.name for plugin in self._plugins):
            raise unknown_name("plugin", name, (plugin.name for plugin in self._plugins))
        off = {*named, *os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split()}
        for plugin, load in found:
            plugin.disabled = plugin.name in off
            if not plugin.disabled:
                with _isolated(plugin, "failed to load"):
                    self._manager.register(self._isolated_hooks(plugin, load()))

    @cached_property
    def mac_counters(self) -> Mapping[tuple[str, str], MacCounter]:
        """The counters, by their op's domain and type."""
        return self._catalogue("onnxlens_mac_counters")

    @cached_property
    def shape_rules(self) -> Mapping[tuple[str, str], ShapeRule]:
        """The shape rules, by their op's domain and type."""
        return self._catalogue("onnxlens_shape_rules")

    @cached_property
    def axis_roles(self) -> Sequence[AxisRoles]:
        """The naming habits that plugins know, those from outside first."""
        records = self._catalogue("onnxlens_axis_roles").values()
        return sorted(records, key=lambda record: (record._is_builtin, record.name))

    @cached_property
    def sample_readers(self) -> Mapping[str, SampleReader]:
        """The readers of samples, by name."""
        return self._catalogue("onnxlens_sample_readers")

    @cached_property
    def tasks(self) -> Mapping[str, Task]:
        """The tasks, by name."""
        return self._catalogue("onnxlens_tasks")

    @cached_property
    def formatters(self) -> Mapping[str, Formatter]:
        """The formatters, by name."""
        return self._catalogue("onnxlens_formatters")

    @cached_property
    def transforms(self) -> Mapping[str, Transform]:
        """The transforms, by name."""
        return self._catalogue("onnxlens_transforms")

    @cached_property
    def ep_checkers(self) -> Mapping[str, EpChecker]:
        """The providers' checkers, by name."""
        return self._catalogue("onnxlens_ep_checkers")

    @cached_property
    def latency_models(self) -> Mapping[str, LatencyModel]:
        """The classes of kernels, by name."""
        return self._catalogue("onnxlens_latency_models")

    @cached_property
    def analyses(self) -> Mapping[str, Analysis]:
        """The analyses, by name."""
        return self._catalogue("onnxlens_analyses")

    @cached_property
    def lint_rules(self) -> Mapping[str, LintRule]:
        """The rules of `lint`, by name."""
        return self._catalogue("onnxlens_lint_rules")

    def _catalogue(self, hook: str) -> dict[Any, Any]:
        claims = defaultdict(list)
        for record in self._yielded(hook):
            claims[record._key].append(record)
        return {key: records[0] if len(records) == 1 else _winner(records) for key, records in claims.items()}

    def _yielded(self, hook: str) -> list[Any]:
        if hook not in self._records:
            lists = reversed(getattr(self._manager.hook, hook)())  # pluggy calls the last plugin first
            self._records[hook] = [record for records in lists for record in records]
        return self._records[hook]

    def _isolated_hooks(self, plugin: Plugin, loaded: object) -> object:
        """Stand-ins for a plugin's hooks, as pluggy gives up a whole call when one plugin raises."""
        hooks = ModuleType(f"{plugin.name} {id(plugin)}")
        for name in dir(loaded):
            options = self._manager.parse_hookimpl_opts(loaded, name)
            if options is None:
                continue
            hook = options.get("specname") or name
            function = getattr(loaded, name)
            if hook not in hookspecs.RECORDS:
                if not options.get("optionalhook"):
                    plugin.warn(f"has a hook that is left out. {unknown_name('hook', hook, hookspecs.RECORDS)}")
            elif options.get("hookwrapper"):
                plugin.warn(f"wraps {hook} in pluggy's old style, which is left out. Use wrapper=True.")
            elif _needs_arguments(function):
                plugin.warn(f"has a hook that is left out: {hook} must take no arguments")
            else:
                isolate = _isolated_wrapper if options.get("wrapper") else _isolated_hook
                setattr(hooks, name, hookspecs.hookimpl(**options)(isolate(plugin, hook, function)))
        return hooks


def provisions(registry: Registry) -> Iterator[tuple[Plugin, dict[str, list[Record]]]]:
    """Each plugin, with its records by hook."""
    yielded = {hook.removeprefix("onnxlens_"): registry._yielded(hook) for hook in hookspecs.RECORDS}
    for plugin in registry._plugins:
        yield plugin, {hook: [r for r in records if r._plugin is plugin] for hook, records in yielded.items()}


def _needs_arguments(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)


@contextmanager
def _isolated(plugin: Plugin, failure: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        plugin.fail(f"{failure}: {type(error).__name__}: {first_line(error)}")


def _isolated_hook(plugin: Plugin, hook: str, function: Callable[[], Any]) -> Callable[[], list[Record]]:
    def call() -> list[Record]:
        with _isolated(plugin, f"failed in {hook}"):
            kind = hookspecs.record_type(hook)
            return [adopted(record, kind, plugin) for record in function() or ()]
        return []

    return call


def _isolated_wrapper(plugin: Plugin, hook: str, function: Callable[[], Any]) -> Callable[[], Any]:
    """A wrapper gets each plugin's list of records. If it fails, they stay as they were."""

    def call() -> Generator[None, Any, Any]:
        wrapper = None
        with _isolated(plugin, f"failed in {hook}"):
            next(started := function())
            wrapper = started
        results = yield
        with _isolated(plugin, f"failed in {hook}"):
            kind = hookspecs.record_type(hook)
            lists = _returned(wrapper, list(map(list, results))) if wrapper else results
            return [[adopted(record, kind, plugin) for record in records] for records in lists]
        return results

    return call


def _returned(wrapper: Generator[None, Any, Any], results: object) -> Any:
    try:
        wrapper.send(results)
    except StopIteration as stop:
        return stop.value
    raise TypeError("a wrapper must yield once")


def _winner(rivals: list[Any]) -> Any:
    """The same answer in any installation order: one outside claim may replace a built-in."""
    outside = [record for record in rivals if not record._is_builtin]
    what = f"the {type(rivals[0]).__name__} for {label(rivals[0])}"
    if len(outside) != 1:
        first, second = (record._plugin.name for record in (outside or rivals)[:2])
        raise PluginError(f"The plugins '{first}' and '{second}' both provide {what}. Remove one.")
    if outside[0].replaces:
        return outside[0]
    outside[0]._plugin.warn(f"provides {what}, which is built in. Give it replaces=True to have it used.")
    return next(record for record in rivals if record is not outside[0])


def _installed() -> Iterator[tuple[Plugin, Callable[[], object]]]:
    for entry in entry_points(PLUGINS):
        yield Plugin(entry.name, entry.dist, entry.module.partition(".")[0] == "onnxlens_builtin"), entry.load


def _given(source: object) -> tuple[Plugin, Callable[[], object]]:
    if not isinstance(source, str | os.PathLike):
        return Plugin(getattr(source, "__name__", type(source).__name__)), lambda: source
    path = Path(source)
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"The plugin {path} is not a Python file. Check the path.")
    return Plugin(path.resolve().parent.name if path.stem == "__init__" else path.stem), lambda: _import_file(path)


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"onnxlens_plugin_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} cannot be imported")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up there
    spec.loader.exec_module(module)
    return module
