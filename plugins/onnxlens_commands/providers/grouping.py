"""How ONNX Runtime turns a provider's verdicts into partitions, in one pass over the graph.

A node's wave is the latest of its producers' waves, or one more if it is refused and that producer
is accepted. The accepted nodes of one wave are one group, connected or not.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onnxlens.providers.checker import EpChecker
from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens.support.errors import PluginFault
from onnxlens.support.records import Guard
from onnxlens_commands.providers.assignment import Assignment, Graphs
from onnxlens_commands.providers.kernels import find_copies, form_stretches
from onnxlens_commands.providers.layout import with_gathers


@dataclass(frozen=True, eq=False)
class Provider:
    """A checker with its options, whose faults become refusals."""

    checker: EpChecker
    options: Any
    is_described: bool = True
    """False for an installed provider that no checker stands for. It goes by the runtime's name for it."""

    def assign(self, graphs: Graphs) -> Assignment:
        """Judge every node, and form the groups of each graph."""
        assignment = self._node_by_node(graphs) if self.checker.node_by_node else self._compiled(graphs)
        for group in assignment.groups:
            assignment.load_failures += self._list(self.checker.load_failures, group)
            assignment.warnings += self._list(self.checker.warnings, group)
            for node in group.nodes if self.checker.run_failure else ():
                if reason := self._reason(self.checker.run_failure, node):
                    assignment.run_failures[node] = reason
        return assignment

    def _compiled(self, graphs: Graphs) -> Assignment:
        assignment = Assignment(graphs)
        for nodes in graphs:
            for group in self._groups(nodes, assignment):
                if reason := self._reason(self.checker.drop_group, group):
                    assignment.refused |= dict.fromkeys(group.nodes, reason)
                else:
                    assignment.groups.append(group)
        assignment.note_boundaries()
        return assignment

    def _node_by_node(self, graphs: Graphs) -> Assignment:
        assignment = Assignment(list(map(self._laid_out, graphs)), node_by_node=True)
        for nodes in assignment.graphs:
            for unit in self._units(nodes):
                if reason := self.refusal(unit[0]):
                    assignment.refused |= dict.fromkeys(unit, reason)
        taken = (node for node in assignment.nodes() if node not in assignment.refused)
        cpu_operands = {node: self._cpu_operands(node) for node in taken}
        for nodes in assignment.graphs:
            find_copies(nodes, assignment, cpu_operands)
        form_stretches(assignment)
        return assignment

    def _laid_out(self, nodes: Sequence[OfferedNode]) -> list[OfferedNode]:
        converted = {node for node in nodes if node.op_type in self.checker.channels_last and not self.refusal(node)}
        return list(with_gathers(nodes, converted) if converted else nodes)

    def _cpu_operands(self, node: OfferedNode) -> set[Operand]:
        with suppress(PluginFault), Guard(self.checker):
            return set(self.checker.cpu_operands(node, self.options) if self.checker.cpu_operands else ())
        return set()

    def notes(self) -> list[str]:
        """What a reader should know of all its predictions."""
        return self._list(self.checker.notes)

    def _groups(self, nodes: Sequence[OfferedNode], assignment: Assignment) -> list[Group]:
        refused = assignment.refused
        stopped = _stopped(nodes, self._list(self.checker.stop_ops))
        waves: dict[OfferedNode, int] = {}
        members: dict[int, list[OfferedNode]] = defaultdict(list)
        for unit in self._units(nodes):
            node = unit[0]
            producers = [producer for member in unit for producer in _producers(member) if producer in waves]
            wave = max(map(waves.__getitem__, producers), default=0)
            node.grouped_producers = frozenset(p for p in producers if waves[p] == wave and p not in refused)
            if reason := stopped.get(node) or self.refusal(node):
                refused |= dict.fromkeys(unit, reason)
                wave += bool(node.grouped_producers)
            else:
                members[wave] += unit
            waves |= dict.fromkeys(unit, wave)
        assignment.order += sorted(nodes, key=lambda node: (waves[node], node not in refused))
        return [Group(sorted(members[wave], key=lambda node: node.index)) for wave in sorted(members)]

    def _units(self, nodes: Sequence[OfferedNode]) -> list[Sequence[OfferedNode]]:
        """Every node in one unit, each unit at the place of its first node."""
        unit_of = {}
        with suppress(PluginFault), Guard(self.checker):
            units = self.checker.units(nodes, self.options) if self.checker.units else ()
            unit_of = {member: unit for unit in map(tuple, units) for member in unit}
        for node in nodes:
            node.unit = unit_of.get(node, (node,))
        return [node.unit for node in nodes if node.unit[0] is node]

    def refusal(self, node: OfferedNode) -> str | None:
        """Why it does not take a node, or None."""
        if node.has_subgraphs and not self.checker.node_by_node:
            return "control flow always runs on the CPU"
        return self._reason(self.checker.check, node)

    def _reason(self, question: Callable[..., str | None] | None, about: object) -> str | None:
        try:
            with Guard(self.checker):
                answer = question(about, self.options) if question else None
                if answer is not None and not (isinstance(answer, str) and answer):
                    raise TypeError(f"it gave {answer!r:.40} where None or a reason belongs")
        except PluginFault as fault:
            return str(fault)
        return answer

    def _list(self, question: Callable[..., Iterable[str]] | None, *about: object) -> list[str]:
        try:
            with Guard(self.checker):
                return list(map(str, question(*about, self.options))) if question else []
        except PluginFault as fault:
            return [str(fault)]


def _producers(node: OfferedNode) -> Iterator[OfferedNode]:
    return (operand.producer for operand in node.reads if operand.producer)


def _stopped(nodes: Sequence[OfferedNode], stop_ops: Sequence[str]) -> dict[OfferedNode, str]:
    stopped: dict[OfferedNode, str] = {}
    for node in nodes if stop_ops else ():
        if node.op_type in stop_ops:
            stopped[node] = f"the provider stops at {node.op_type}, and takes nothing after it"
        elif reason := next(filter(None, map(stopped.get, _producers(node))), None):
            stopped[node] = reason
    return stopped
