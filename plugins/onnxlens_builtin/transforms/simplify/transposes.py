"""Transposes that undo each other across ops that work element by element, as converters from TensorFlow leave."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnxlens.api import Array, Editor, GraphEditor, attributes
from onnxlens_builtin.transforms.simplify.sweeping import ELEMENTWISE, SMALL_BYTES, element_count, is_op, live_nodes


def cancel(editor: Editor) -> None:
    """In every graph."""
    for graph in editor.graphs():
        tried: set[tuple[int, tuple[int, ...]]] = set()
        for transpose in live_nodes(graph, "Transpose"):
            order = _order(transpose)
            maker = graph.producer(transpose.input[0])
            if not order or maker is None or (id(maker), order) in tried:
                continue
            region = _Region(graph, maker, order)
            tried |= {(id(node), order) for node in region.nodes}
            if region.nodes and region.saving() > 0:
                region.turn()
                editor.changed("Transposes cancelled across other ops")


def _order(node: NodeProto | None) -> tuple[int, ...]:
    """Empty unless it is a Transpose that spells it out."""
    return tuple(attributes(node).get("perm", ())) if node and is_op(node, "Transpose") else ()


class _Region:
    """Connected ops that could as well work on values whose axes are in `order`."""

    def __init__(self, graph: GraphEditor, start: NodeProto, order: tuple[int, ...]) -> None:
        self._graph = graph
        self._order = order
        self._back = tuple(np.argsort(order).tolist())
        self._inside: dict[int, NodeProto] = {}
        pending = [start]
        while pending:
            node = pending.pop()
            if id(node) not in self._inside and self._may_join(node):
                self._inside[id(node)] = node
                pending += filter(None, map(graph.producer, node.input))
                pending += graph.consumers(node.output[0])
        self.nodes = sorted(self._inside.values(), key=graph.position)
        self._results = dict.fromkeys(node.output[0] for node in self.nodes)
        sources = (name for node in self.nodes for name in node.input if name and name not in self._results)
        self._sources = [name for name in dict.fromkeys(sources) if element_count(graph, name) != 1]

    def _may_join(self, node: NodeProto) -> bool:
        graph = self._graph
        if not is_op(node, *ELEMENTWISE) or not graph.owns(node) or not self._has_every_axis(node.output[0]):
            return False
        return all(
            self._has_every_axis(name) or element_count(graph, name) == 1 or isinstance(graph.stored(name), TensorProto)
            for name in filter(None, node.input)
        )

    def _has_every_axis(self, name: str) -> bool:
        return len(self._graph.tensor(name).shape or ()) == len(self._order)

    def _readers_outside(self, name: str) -> list[NodeProto]:
        return [node for node in self._graph.consumers(name) if id(node) not in self._inside]

    def _is_only_for_region(self, name: str) -> bool:
        return not self._readers_outside(name) and not self._graph.is_output(name)

    def _cancelled(self, name: str) -> list[NodeProto]:
        """The Transposes of a result that would have nothing left to do."""
        alike = (node for node in self._readers_outside(name) if _order(node) == self._order)
        return [node for node in alike if self._graph.owns(node) and node.output[0] not in self._sources]

    def _is_needed_as_it_is(self, name: str) -> bool:
        return self._graph.is_output(name) or len(self._readers_outside(name)) > len(self._cancelled(name))

    def saving(self) -> float:
        """How many Transposes fewer there would be."""
        at_results = sum(len(self._cancelled(name)) - self._is_needed_as_it_is(name) for name in self._results)
        return at_results + sum(map(self._saving_at_source, self._sources))

    def _saving_at_source(self, name: str) -> float:
        graph = self._graph
        if isinstance(graph.stored(name), TensorProto):
            is_small = 4 * element_count(graph, name) <= SMALL_BYTES
            return 0 if is_small or self._is_only_for_region(name) else -np.inf  # it would be stored twice
        return self._is_only_for_region(name) if _order(graph.producer(name)) == self._back else -1

    def turn(self) -> None:
        """Each value that is still read from outside keeps its name and its axes."""
        graph = self._graph
        cancelled = [node for name in self._results for node in self._cancelled(name)]
        turned = {name: graph.editor.fresh(f"{name}_turned") for name in self._results}
        for node in self.nodes:
            needed = list(self._turned_sources(node, turned))
            twin = copy(node)
            twin.input[:] = [turned.get(name, name) for name in node.input]
            twin.output[0] = turned[node.output[0]]
            graph.insert(graph.position(node), [*needed, twin])
        for node in self.nodes:
            name = node.output[0]
            graph.replace(node, [self._transpose(turned[name], name, self._back)])
        for node in cancelled:
            back = graph.producer(node.input[0]) or node  # its input has a new name, if that became an output
            graph.bypass(node, [back.input[0]])
        graph.remove_dead([*self._results, *self._sources])

    def _turned_sources(self, node: NodeProto, turned: dict[str, str]) -> Iterator[NodeProto]:
        """Enters them in `turned`, and gives the nodes that they need."""
        graph = self._graph
        for name in (name for name in node.input if name not in turned and name in self._sources):
            maker = graph.producer(name)
            if isinstance(stored := graph.stored(name), TensorProto):
                turned[name] = graph.add_constant(name, self._turned_array(graph.editor.array(stored)))
            elif maker and _order(maker) == self._back:
                turned[name] = maker.input[0]
            else:
                turned[name] = graph.editor.fresh(f"{name}_turned")
                yield self._transpose(name, turned[name], self._order)

    def _turned_array(self, array: Array) -> Array:
        return np.array(array, ndmin=len(self._order)).transpose(self._order)

    def _transpose(self, source: str, result: str, order: Sequence[int]) -> NodeProto:
        name = self._graph.editor.fresh(f"{result}_Transpose")
        return helper.make_node("Transpose", [source], [result], name, perm=order)
