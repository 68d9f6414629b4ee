"""The record by which a plugin says what a provider accepts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens.runtime.placement import Placement
from onnxlens.support.records import NamedRecord, NoOptions


@dataclass(frozen=True, kw_only=True)
class EpChecker(NamedRecord):
    """What an execution provider accepts. Every callable gets an instance of `options` last."""

    summary: str
    check: Callable[[OfferedNode, Any], str | None] | None = None
    """None accepts the node. A string refuses it, in words that a user can act on."""
    options: type = NoOptions
    """A dataclass whose fields all have defaults. `--ort-version` sets one called `ort_version`."""
    units: Callable[[Sequence[OfferedNode], Any], Iterable[Sequence[OfferedNode]]] | None = None
    """The sets of nodes that are judged as one. Only the first node of each is checked."""
    stop_ops: Callable[[Any], Collection[str]] | None = None
    """Op types that are refused together with all that follows them."""
    drop_group: Callable[[Group, Any], str | None] | None = None
    """Why a finished group goes back to the CPU, if it does."""
    warnings: Callable[[Group, Any], Iterable[str]] | None = None
    """What may still go wrong with a group that is taken."""
    notes: Callable[[Any], Iterable[str]] | None = None
    """What a reader should know of every prediction for this provider."""
    load_failures: Callable[[Group, Any], Iterable[str]] | None = None
    """Why a group that is taken will stop the model from loading. Any answer makes the verdict "no"."""
    run_failure: Callable[[OfferedNode, Any], str | None] | None = None
    """Why a node that is taken will fail, and not fall back to the CPU. Any answer makes the verdict "no"."""
    node_by_node: bool = False
    """Whether it runs a kernel for each node, and compiles no groups. It is then judged by its copies."""
    cpu_operands: Callable[[OfferedNode, Any], Iterable[Operand]] | None = None
    """If `node_by_node`: the inputs and outputs that a node's kernel keeps in the CPU's memory."""
    channels_last: Collection[str] = ()
    """If `node_by_node`: the op types that it asks ONNX Runtime's layout pass to convert."""
    live: Callable[[Callable[..., Placement], Any], Placement] | None = None
    """Asks the real provider, in place of `check`. Such a checker runs only when it is named.

    It is given `load(provider, options=None, library=None, *, verbose=False, timeout=300)`, which loads the model.
    """

    def __post_init__(self) -> None:
        if self.check is None and self.live is None:
            raise TypeError("An EpChecker needs `check` or `live`")
