"""How ONNX Runtime places nodes on a provider that has a kernel for each, and where it adds copies.

A node runs there if it has a kernel. A value is copied once if it is made on one side and read on the other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens_commands.providers.assignment import Assignment

CpuOperands: TypeAlias = Mapping[OfferedNode, Collection[Operand]]
"""For each node that has a kernel, the operands that the kernel keeps in the CPU's memory."""


def find_copies(nodes: Sequence[OfferedNode], assignment: Assignment, cpu_operands: CpuOperands) -> None:
    """Given the refusals, add one graph's uploads and downloads."""

    def is_on_cpu(operand: Operand, node: OfferedNode) -> bool:
        return node in assignment.refused or operand in cpu_operands[node]

    read_on_cpu: dict[Operand, set[bool]] = defaultdict(set)
    for node in nodes:
        for operand in filter(None, node.inputs):
            if not operand.stored:
                read_on_cpu[operand].add(is_on_cpu(operand, node))
    own = set(nodes)
    for operand, sides in read_on_cpu.items():
        if operand.producer and operand.producer in own:
            made_on_cpu = is_on_cpu(operand, operand.producer)
            copies = assignment.uploads if made_on_cpu else assignment.downloads
            if sides != {made_on_cpu}:
                copies.append(operand)
        elif len(sides) == 2:  # an input arrives on the side that reads it, so only a second side needs a copy
            assignment.uploads.append(operand)


def form_stretches(assignment: Assignment) -> None:
    """Its groups are the stretches of work between waits for the CPU."""
    refused = assignment.refused
    downloads = set(assignment.downloads)
    for nodes in assignment.graphs:
        waves: dict[OfferedNode, int] = {}
        members: dict[int, list[OfferedNode]] = defaultdict(list)
        for node in nodes:
            made = ((operand, operand.producer) for operand in node.reads if operand.producer in waves)
            waits = (waves[maker] + (node in refused and operand in downloads) for operand, maker in made if maker)
            waves[node] = max(waits, default=0)
            if node not in refused:
                members[waves[node]].append(node)
        assignment.order += sorted(nodes, key=waves.__getitem__)
        assignment.groups += [Group(members[wave]) for wave in sorted(members)]
