"""Tracing the runtime's kernels back to the nodes that they replaced.

A kernel is anchored to the node that it is named after, and to the makers of the values that it still gives. From
there it takes every node upstream that no earlier kernel has. What is left was fused into the kernel before it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from onnxlens.model.graph import Node

T = TypeVar("T")

# What the runtime puts between kernels, to suit their layouts, types and devices.
_ADAPTER = re.compile(r"Reorder(In|Out)put|Memcpy\w+|Transpose|Reshape|Cast")
_BLOCKED = "_nchwc"  # such kernels are named after a value, and not after a node


class Kernel(NamedTuple):
    """A node of the runtime's graph. One that is known only from a trace has no inputs or outputs."""

    name: str
    op: str
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


def is_adapter(op: str) -> bool:
    """Whether the runtime adds kernels of this op by itself."""
    return bool(_ADAPTER.fullmatch(op))


class Origins:
    """The nodes behind each of some kernels, which are in running order.

    `sizes` are the values that hold shapes. They are often folded away, and no kernel takes their nodes along.
    """

    def __init__(self, source: Sequence[Node], kernels: Sequence[Kernel], sizes: Container[str]) -> None:
        self._nodes, self._kernels, self._sizes = source, kernels, sizes
        self._by_name = {node.name: node for node in self._nodes}
        self._makers = {name: node for node in self._nodes for name in node.outputs if name}
        self._readers = _readers_of((node.reads, node) for node in self._nodes)
        self._kernel_readers = _readers_of((kernel.inputs, kernel) for kernel in kernels)
        self._owners: dict[Node, int] = {}
        self._taken: list[list[Node]] = [[] for _ in kernels]
        self.recognised = self._trace()
        """Whether each kernel was found by a name."""

    def nodes(self) -> list[list[Node]]:
        """For each kernel, in the model's order. Empty for one that the runtime added."""
        order = {node: position for position, node in enumerate(self._nodes)}
        return [sorted(nodes, key=order.__getitem__) for nodes in self._taken]

    def _trace(self) -> list[bool]:
        named = [self._named(kernel) for kernel in self._kernels]
        for must_match in True, False:  # a node goes to its own op before any helper that is named after it
            for number, (kernel, node) in enumerate(zip(self._kernels, named, strict=True)):
                if node and (node.op[1] in kernel.op if must_match else not is_adapter(kernel.op)):
                    self._take(node, number)
        made = {name: number for number, kernel in enumerate(self._kernels) for name in kernel.outputs}
        recognised = []
        for number, kernel in enumerate(self._kernels):
            if self._taken[number] or not is_adapter(kernel.op):
                self._take_upstream([*self._taken[number], *self._makers_of(kernel)], number, kernel)
            recognised.append(bool(self._taken[number] or named[number]))
        for number, kernel in enumerate(self._kernels):
            if not self._taken[number] and not named[number] and not is_adapter(kernel.op):
                self._take_downstream(self._before(number, made), number)
        for node in self._nodes:
            self._join_producer(node)
        return recognised

    def _named(self, kernel: Kernel) -> Node | None:
        """The runtime makes a name by adding to that of a node or a value, as in `relu_3_nchwc` or `conv/Fusion/`."""
        tables = (self._makers, self._by_name) if _BLOCKED in kernel.name else (self._by_name, self._makers)
        ends = [len(kernel.name), *(cut.start() for cut in reversed(list(re.finditer("[_/]", kernel.name))))]
        stems = (kernel.name[:end] for end in ends)
        node = next((table[stem] for stem in stems for table in tables if stem in table), None)
        is_generic = re.fullmatch(rf"{re.escape(kernel.op)}(_token_\d+)?", kernel.name)
        return None if node and is_generic and (node.name, node.op[1]) != (kernel.name, kernel.op) else node

    def _makers_of(self, kernel: Kernel) -> Iterable[Node]:
        """Of the values that it gives, also through adapters."""
        for name in kernel.outputs:
            if name in self._makers:
                yield self._makers[name]
                continue
            for reader in self._kernel_readers.get(name, ()):
                if is_adapter(reader.op) and not self._named(reader):
                    yield from self._makers_of(reader)

    def _take(self, node: Node, number: int) -> bool:
        if node not in self._owners:
            self._owners[node] = number
            self._taken[number].append(node)
        return self._owners[node] == number

    def _take_upstream(self, pending: list[Node], number: int, kernel: Kernel) -> None:
        """A kernel's own op is where it begins, unless its input says that it begins earlier."""
        seen = set()
        knows_its_input = any(name in self._readers for name in kernel.inputs[:1])
        while pending:
            node = pending.pop()
            if node in seen or not self._take(node, number) or (node.op[1] in kernel.op and not knows_its_input):
                continue
            seen.add(node)
            inner = (name for name in node.inputs if name not in kernel.inputs and name not in self._sizes)
            pending += [
                self._makers[name] for name in inner if name in self._makers and name not in self._kernel_readers
            ]

    def _before(self, number: int, made: Mapping[str, int]) -> Sequence[Node]:
        """The nodes of the nearest kernel upstream that has any. Without a graph, that is the one that ran before."""
        while number >= 0 and not self._taken[number]:
            inputs = self._kernels[number].inputs
            number = min(max((made.get(name, -1) for name in inputs), default=number), number - 1)
        return self._taken[number] if number >= 0 else ()

    def _take_downstream(self, starts: Sequence[Node], number: int) -> None:
        pending = [reader for node in starts for name in node.outputs for reader in self._readers.get(name, ())]
        pending += [] if starts else self._nodes[:1]
        while pending:
            if (node := pending.pop()) not in self._owners and node.first_output not in self._sizes:
                self._take(node, number)
                pending += [reader for name in node.outputs for reader in self._readers.get(name, ())]

    def _join_producer(self, node: Node) -> None:
        owners = [self._owners[maker] for maker in map(self._makers.get, node.inputs) if maker in self._owners]
        if owners and node.first_output not in self._sizes:
            self._take(node, max(owners))


def _readers_of(readers: Iterable[tuple[Sequence[str], T]]) -> dict[str, list[T]]:
    found = defaultdict(list)
    for names, reader in readers:
        for name in filter(None, names):
            found[name].append(reader)
    return dict(found)
