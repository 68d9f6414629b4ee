"""Changes in what a model says about itself, such as its labels or its author's stack traces."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from onnxlens.model.protos import graphs_in
from onnxlens.model.view import ModelView
from onnxlens.support.text import plural

_FIELDS = "producer_name", "producer_version", "domain", "model_version", "doc_string"
_SHOWN_CHARACTERS = 60


def metadata_changes(before: ModelView, after: ModelView) -> Iterator[str]:
    """A line for each of the model's own entries, and for each key that all of its nodes gained or lost."""
    old = _own(before)
    new = _own(after)
    for key in old | new:
        if key not in new:
            yield f"{key} removed: {_shown(old[key])}"
        elif key not in old:
            yield f"{key} added: {_shown(new[key])}"
        elif old[key] != new[key]:
            yield f"{key}: {_change(old[key], new[key])}"
    old_keys = _of_nodes(before)
    new_keys = _of_nodes(after)
    for verb, keys, others in ("removed from", old_keys, new_keys), ("added to", new_keys, old_keys):
        yield from (f"{key} {verb} {plural(count, 'node')}" for key, count in keys.items() if key not in others)


def _own(view: ModelView) -> dict[str, str]:
    proto = view.model.proto
    entries = {name: str(getattr(proto, name)) for name in _FIELDS if getattr(proto, name)}
    entries |= {f"'{entry.key}'": str(entry.value) for entry in proto.metadata_props}
    entries |= {f"the graph's '{entry.key}'": str(entry.value) for entry in proto.graph.metadata_props}
    if proto.graph.doc_string:
        entries["the graph's doc_string"] = str(proto.graph.doc_string)
    return entries


def _of_nodes(view: ModelView) -> Counter[str]:
    nodes = [node for graph in graphs_in(view.model.proto.graph) for node in graph.node]
    keys = Counter(f"'{entry.key}'" for node in nodes for entry in node.metadata_props)
    keys.update("doc_string" for node in nodes if node.doc_string)
    return keys


def _change(old: str, new: str) -> str:
    """Long texts are shown from a little before their first difference."""
    common = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    if common < _SHOWN_CHARACTERS:
        return f"{_shown(old)} → {_shown(new)}"
    start = common - _SHOWN_CHARACTERS // 2
    return f"…{_shown(old[start:])} → …{_shown(new[start:])}"


def _shown(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
