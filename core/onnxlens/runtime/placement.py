"""Asking a real provider which nodes it takes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxlens.model.storage import Model
from onnxlens.support.run_settings import LiveProvider

TIMEOUT_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where ONNX Runtime put each node when it loaded a model. A node is its name and its op type."""

    provider: str
    partitions: Sequence[Sequence[tuple[str, str]]]
    on_cpu: Sequence[tuple[str, str]]
    log: str = field(default="", repr=False)
    """What the runtime and the provider printed."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """For a plugin to fill in: why a node was left on the CPU, by its name."""
    estimated_bytes: Mapping[str, int] = field(default_factory=dict)
    """For a plugin to fill in: what the provider expects of one run, by labels such as "spill"."""


def placement(
    model: Model,
    optimize: bool,
    provider: str,
    options: Mapping[str, str] | None = None,
    library: str | os.PathLike[str] | None = None,
    *,
    verbose: bool = False,
    timeout: float = TIMEOUT_SECONDS,
) -> Placement:
    """Load the model with a provider, in a process of its own."""
    from onnxlens.runtime.child import Child
    from onnxlens.runtime.hosted import Hosted, Setup
    from onnxlens.runtime.session import loadable

    setup = Setup(
        "ENABLE_BASIC" if optimize else "DISABLE_ALL",
        provider=LiveProvider.of(provider, options, library),
        entries={"session.record_ep_graph_assignment_info": "1"},
        log_level=0 if verbose else 1,
    )
    source = loadable(model)
    child = Child()
    try:
        with child.limited(timeout):
            child.hold(Hosted, source, setup)
        name, parts = child.call("assignment")
        log = child.log
    finally:
        child.end()
    taken = [nodes for owner, nodes in parts if owner == name]
    left = [node for owner, nodes in parts if owner != name for node in nodes]
    return Placement(provider=name, partitions=taken, on_cpu=left, log=log)
