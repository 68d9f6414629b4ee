"""Asking a real provider which nodes it takes."""

from __future__ import annotations

from typing import NamedTuple

from onnxlens.model.storage import Model
from onnxlens.runtime.hosted import LiveProvider, Setup
from onnxlens.runtime.session import Session


class Placement(NamedTuple):
    """The name and op type of each node, as the runtime placed them."""

    provider: str
    partitions: list[list[tuple[str, str]]]
    on_cpu: list[tuple[str, str]]


def placement(model: Model, provider: LiveProvider, optimize: bool) -> Placement:
    """Where the runtime puts each node, when it loads the model with this provider."""
    entries = {"session.record_ep_graph_assignment_info": "1"}
    setup = Setup("ENABLE_BASIC" if optimize else "DISABLE_ALL", provider=provider, entries=entries)
    with Session(model, setup) as session:
        name, parts = session.call("assignment")
    elsewhere = [node for owner, nodes in parts if owner != name for node in nodes]
    return Placement(name, [nodes for owner, nodes in parts if owner == name], elsewhere)
