"""What one provider makes of a model's nodes, however that was found."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from onnxlens.providers.offer import Group, OfferedNode, Operand

Graphs: TypeAlias = Sequence[Sequence[OfferedNode]]
"""The nodes of the main graph, and then of each subgraph."""


@dataclass
class Assignment:
    """Which nodes of some graphs a provider takes, and what that costs."""

    graphs: Graphs
    groups: list[Group] = field(default_factory=list)
    refused: dict[OfferedNode, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    load_failures: list[str] = field(default_factory=list)
    run_failures: dict[OfferedNode, str] = field(default_factory=dict)
    """The nodes that are taken and then fail."""
    order: list[OfferedNode] = field(default_factory=list)
    """An order in which all nodes could run, with each group's nodes together."""
    node_by_node: bool = False
    uploads: list[Operand] = field(default_factory=list)
    """The values that are copied from the CPU to the provider. A model's own inputs and outputs are not."""
    downloads: list[Operand] = field(default_factory=list)

    def nodes(self) -> Iterator[OfferedNode]:
        """Those of the main graph, and then of each subgraph."""
        return (node for nodes in self.graphs for node in nodes)

    def note_boundaries(self) -> None:
        """Between compiled groups and the CPU, every value that passes is a copy."""
        read = (operand for group in self.groups for operand in group.inputs)
        self.uploads = list(dict.fromkeys(operand for operand in read if operand.producer in self.refused))
        made = (operand for group in self.groups for operand in group.outputs)
        self.downloads = [operand for operand in made if any(node in self.refused for node in operand.consumers)]
