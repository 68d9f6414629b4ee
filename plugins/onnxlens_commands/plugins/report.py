"""The list of plugins."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from onnxlens.reporting.report import Report
from onnxlens.reporting.sections import Note, Section
from onnxlens.support.text import capped, plural

_MAX_NAMES = 12


@dataclass(frozen=True, kw_only=True)
class PluginInfo:
    """One plugin, what it provides, and what is wrong with it."""

    name: str
    version: str | None
    provides: Mapping[str, list[str]]
    """By hook, the ops or names."""
    replaces: list[str]
    disabled: bool
    problem: str | None


@dataclass(frozen=True)
class PluginsReport(Report):
    """The plugins of a registry."""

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
        return Note(title, [*lines, plugin.problem], "bad").keyed("plugin")
    return Note(title, lines or ["disabled" if plugin.disabled else "provides nothing"]).keyed("plugin")
