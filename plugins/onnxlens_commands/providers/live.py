"""A real provider's answer, laid over our own graph, whose nodes bring their MACs and bytes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from onnxlens.providers.checker import EpChecker
from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens.runtime.placement import Placement, placement
from onnxlens.support.errors import OnnxLensError, PluginError, PluginFault, UsageError
from onnxlens.support.records import Guard, NoOptions
from onnxlens.support.run_settings import LiveProvider
from onnxlens_commands.providers.assignment import Assignment, Graphs
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.kernels import form_stretches
from onnxlens_commands.providers.provider_input import ProviderInput

NO_REASON = "left on the CPU; ONNX Runtime gives no reason"
_COPY = re.compile(r"Add Memcpy(FromHost after|ToHost before|ToHost after|FromHost before) (.*) for \w+")


def installed_provider(asked: LiveProvider, timeout: float) -> Provider:
    """One that no plugin describes."""
    if not timeout > 0:
        raise UsageError("The timeout for a live provider must be more than 0 seconds.")

    def live(load: Callable[..., Placement], options: object) -> Placement:
        return load(asked.name, asked.options, asked.library, timeout=timeout)

    return Provider(EpChecker(name=asked.name, summary="", live=live), NoOptions(), is_described=False)


def ask(provider_input: ProviderInput, provider: Provider) -> Placement:
    """Raises `RunError` or `Crash` if the model does not load."""
    load = partial(placement, provider_input.loaded, provider_input.optimize)
    try:
        with Guard(provider.checker, answers=(OnnxLensError,)):
            answer = provider.checker.live(load, provider.options) if provider.checker.live else None
            if not isinstance(answer, Placement):
                raise TypeError(f"it gave {answer!r:.40} where a Placement belongs")
    except PluginFault as fault:
        raise PluginError(f"{provider.checker.name} could not be asked: {fault}") from fault
    return answer


def _unexplained(node: OfferedNode) -> str:
    return "it is inside an If, Loop or Scan, and the provider gives no reason" if node.depth else NO_REASON


class Overlay:
    """The runtime adds, renames and removes nodes after the point at which our graph is taken."""

    def __init__(self, placed: Placement, graphs: Graphs, node_by_node: bool) -> None:
        self.assignment = assignment = Assignment(graphs)
        self._ours = {node.name: node for node in assignment.nodes()}
        for name, _ in placed.on_cpu:
            if node := self.find(name):
                reason = placed.reasons.get(name) or placed.reasons.get(node.name)
                assignment.refused[node] = reason or _unexplained(node)
        parts = enumerate(placed.partitions)
        self._part_of = {node: index for index, part in parts for name, _ in part if (node := self.find(name))}
        self.removed = [n for n in assignment.nodes() if n not in self._part_of and n not in assignment.refused]
        copies = _COPY.findall(placed.log)
        assignment.node_by_node = node_by_node or self._is_node_by_node(placed, bool(copies))
        if assignment.node_by_node:
            self._note_copies(copies)
            form_stretches(assignment)
        else:
            assignment.groups = self._groups(len(placed.partitions))
            assignment.note_boundaries()

    def find(self, name: str) -> OfferedNode | None:
        """Our node for one of the runtime's, whose layout pass adds suffixes."""
        return self._ours.get(name) or self._ours.get(re.sub(r"(_token_\d+)+$", "", name))

    def by_stretch(self, names: Iterable[str]) -> list[tuple[str, ...]]:
        """The runtime's nodes, sorted into our groups. One that it added goes with the node before it."""
        groups = self.assignment.groups
        stretch_of = {node: index for index, group in enumerate(groups) for node in group.nodes}
        stretches = [list[str]() for _ in groups]
        index = 0
        for name in names if groups else ():
            if node := self.find(name):
                index = stretch_of.get(node, index)
            stretches[index].append(name)
        return list(map(tuple, stretches))

    def _is_node_by_node(self, placed: Placement, has_copies: bool) -> bool:
        """A provider that compiles would have joined neighbours, and needs a CPU node between two partitions."""
        if any(len(part) > 1 for part in placed.partitions):
            return False
        if has_copies or len(placed.partitions) > len(placed.on_cpu) + 1:
            return True
        return any(o.producer in self._part_of for node in self._part_of for o in node.reads)

    def _note_copies(self, copies: Sequence[tuple[str, str]]) -> None:
        operands = {o.name: o for node in self._ours.values() for o in (*node.reads, *node.outputs) if o}
        for direction, name in copies:
            listed = self.assignment.uploads if direction.startswith("FromHost") else self.assignment.downloads
            listed.append(operands.get(name) or Operand(name))

    def _groups(self, count: int) -> list[Group]:
        """A node that was removed goes with a neighbour, or it would look like a border."""
        part_of = dict(self._part_of)
        for node in (*self.removed, *reversed(self.removed)):
            neighbours = [*(operand.producer for operand in node.reads), *node.result.consumers]
            if near := next((each for each in neighbours if each in part_of), None):
                part_of.setdefault(node, part_of[near])
        members: list[list[OfferedNode]] = [[] for _ in range(count)]
        for node, index in part_of.items():
            members[index].append(node)
        return list(map(Group, members))
