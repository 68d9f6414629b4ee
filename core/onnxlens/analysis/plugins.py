"""What each plugin provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from onnxlens.analysis.figures import capped, plural
from onnxlens.records import Record
from onnxlens.registry import Plugin, Registry, label, provisions
from onnxlens.reporting import Note, Report, Section

_MAX_NAMES = 12


@dataclass(frozen=True, kw_only=True)
class PluginInfo:
    name: str
    version: str | None
    provides: Mapping[str, list[str]]
    """By hook, the ops or names."""
    replaces: list[str]
    disabled: bool
    problem: str | None


@dataclass(frozen=True)
class PluginsReport(Report):
    kind: ClassVar[str] = "plugins"

    plugins: tuple[PluginInfo, ...]

    @property
    def title(self) -> str:
        return plural(len(self.plugins), "plugin")

    def sections(self) -> Sequence[Section]:
        return list(map(_note, self.plugins))

    def _fields(self) -> dict[str, Any]:
        return {"plugins": list(map(asdict, self.plugins))}


def _note(plugin: PluginInfo) -> Note:
    lines = [
        f"{hook.replace('_', ' ')} ({len(names)}): {', '.join(capped(sorted(names), _MAX_NAMES))}"
        for hook, names in plugin.provides.items()
    ]
    if plugin.replaces:
        lines.append(f"replaces: {', '.join(plugin.replaces)}")
    title = f"{plugin.name} {plugin.version or ''}".strip()
    if plugin.problem:
        return Note(title, [*lines, plugin.problem], "bad")
    return Note(title, lines or ["disabled" if plugin.disabled else "provides nothing"])


def plugins(*, registry: Registry | None = None) -> PluginsReport:
    """Each plugin, with what it provides or replaces, or why it failed."""
    return PluginsReport(tuple(_info(*provided) for provided in provisions(registry or Registry())))


def _info(plugin: Plugin, records: Mapping[str, Sequence[Record]]) -> PluginInfo:
    return PluginInfo(
        name=plugin.name,
        version=plugin.origin.version if plugin.origin else None,
        provides={hook: list(map(label, found)) for hook, found in records.items() if found},
        replaces=[label(record) for found in records.values() for record in found if record.replaces],
        disabled=plugin.disabled,
        problem=plugin.problem,
    )
