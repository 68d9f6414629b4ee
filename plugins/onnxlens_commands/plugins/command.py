"""What each plugin provides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxlens.registry import Registry, provisions
from onnxlens.support.records import Plugin, Record, label
from onnxlens_commands.plugins.report import PluginInfo, PluginsReport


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
        problem="; ".join(plugin.problems) or None,
    )
