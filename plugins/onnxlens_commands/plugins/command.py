"""What each plugin provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint

from onnxlens.registry import Registry, provisions
from onnxlens.support.entry_points import COMMANDS, entry_points
from onnxlens.support.records import Plugin, Record, label
from onnxlens_commands.plugins.report import PluginInfo, PluginsReport


def plugins(*, registry: Registry | None = None) -> PluginsReport:
    """Each plugin, with what it provides or replaces, or why it failed."""
    with_hooks = [_info(*provided) for provided in provisions(registry or Registry())]
    outside = [entry for entry in entry_points(COMMANDS) if not entry.module.startswith("onnxlens_commands.")]
    return PluginsReport((*with_hooks, *map(_command_info, outside)))


def _command_info(entry: EntryPoint) -> PluginInfo:
    version = entry.dist.version if entry.dist else None
    provides = {"commands": [entry.name]}
    return PluginInfo(name=entry.module, version=version, provides=provides, replaces=[], disabled=False, problem=None)


def _info(plugin: Plugin, records: Mapping[str, Sequence[Record]]) -> PluginInfo:
    return PluginInfo(
        name=plugin.name,
        version=plugin.origin.version if plugin.origin else None,
        provides={hook: list(map(label, found)) for hook, found in records.items() if found},
        replaces=[label(record) for found in records.values() for record in found if record.replaces],
        disabled=plugin.disabled,
        problem="; ".join(plugin.problems) or None,
    )
