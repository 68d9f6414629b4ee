"""Who makes and who reads each value of a graph, kept true through edits that cost only what they touch."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnxlens.editing.ordered import Ordered
from onnxlens.model.graph import op_key, op_label
from onnxlens.model.storage import AnyTensor, dense_parts


class Wiring(ABC):
    """One graph. Names are looked up in it and then in the graphs around it, as ONNX scopes them."""

    def __init__(self, proto: GraphProto, outer: Self | None) -> None:
        self.proto = proto
        self._outer = weakref.ref(outer) if outer else None  # no cycle, so that a dropped model is freed at once
        self._nodes = Ordered(proto.node)
        self._inputs = {value.name for value in proto.input}
        self._outputs = {value.name for value in proto.output}
        self._stored: dict[str, AnyTensor] = {tensor.name: tensor for tensor in proto.initializer}
        self._stored |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        self._producers = {name: node for node in self._nodes.items for name in node.output[:] if name}
        self._readers: dict[str, dict[int, NodeProto]] = defaultdict(dict)
        self._inner: dict[int, Mapping[str, Any]] = {}
        self._captors: dict[str, dict[int, Any]] = defaultdict(dict)
        """By value, the graphs directly inside this one that may read it."""
        self._inner_names: set[str] = set()
        self._captured: set[str] = set()
        self._note_defined([*self._inputs, *self._stored, *self._producers])
        self._note_read(self._outputs)
        for node in self._nodes.items:
            self._index(node)

    @abstractmethod
    def _open(self, body: GraphProto) -> Self: ...

    @abstractmethod
    def _fresh(self, stem: str) -> str: ...

    @property
    def outer(self) -> Self | None:
        """The graph around this one, if it is a subgraph."""
        return self._outer() if self._outer else None

    def nodes(self, *ops: str) -> list[NodeProto]:
        """This graph's nodes, or those of these ops: "Conv", or "com.microsoft::Gelu" in another domain."""
        if not ops:
            return list(self._nodes.items)
        types = {op.rpartition("::")[2] for op in ops}
        return [node for node in self._nodes.items if node.op_type in types and op_label(op_key(node)) in ops]

    def inner(self, node: NodeProto) -> Mapping[str, Self]:
        """The subgraphs of one of its nodes, by attribute."""
        return self._inner.get(id(node), {})

    def producer(self, name: str) -> NodeProto | None:
        """The node that makes a value, in this graph or one around it."""
        home = self._home(name)
        return home._producers.get(name) if home else None

    def consumers(self, name: str) -> list[NodeProto]:
        """Every node that reads a value, in whichever graph."""
        return [node for graph in (self._home(name) or self)._seeing(name) for node in graph._readers[name].values()]

    def reads(self, node: NodeProto) -> list[str]:
        """A node's inputs, and the values that its subgraphs take from outside."""
        names = [name for name in node.input[:] if name]
        return names + [name for body in self.inner(node).values() for name in sorted(body._captured)]

    def is_output(self, name: str) -> bool:
        """Whether any graph returns the value."""
        return any(name in graph._outputs for graph in (self._home(name) or self)._seeing(name))

    def is_used(self, name: str) -> bool:
        """Whether any node reads the value, or any graph returns it."""
        graphs = (self._home(name) or self)._seeing(name) if name else ()
        return any(graph._readers[name] or name in graph._outputs for graph in graphs)

    def owns(self, node: NodeProto) -> bool:
        """Whether the node is in this very graph. One that has been removed is not."""
        return node in self._nodes

    def position(self, node: NodeProto) -> int:
        """How many of this graph's nodes come before one."""
        return self._nodes.position(node)

    def insert(self, position: int, nodes: Iterable[NodeProto]) -> None:
        """Put copies of nodes before the node at this position."""
        for node in self._nodes.insert(position, list(nodes)):
            self._producers |= {name: node for name in node.output[:] if name}
            self._note_defined(node.output)
            self._index(node)

    def replace(self, old: NodeProto, new: Sequence[NodeProto]) -> None:
        """Put nodes in the place of one, whose outputs they make. What only it needed is removed."""
        needed = self.reads(old)
        self.insert(self._remove(old), new)
        self._drop_declarations(name for name in old.output if not self._defines(name))
        self.remove_dead(needed)

    def set_inputs(self, node: NodeProto, names: Sequence[str]) -> None:
        """Have one of this graph's nodes read other values. What only it needed is removed."""
        before = node.input[:]
        self._rewire(node, names)
        self.remove_dead(before)

    def replace_uses(self, old: str, new: str) -> None:
        """Have every node that reads one value read another, which must be made before all of them."""
        home = self._home(old) or self
        home._unshadow(new)
        for graph in list(home._seeing(old)):
            for node in list(graph._readers[old].values()):
                graph._rewire(node, [new if name == old else name for name in node.input[:]])
            if graph is not home and old in graph._outputs:
                graph._rename_ports(old, new)

    def bypass(self, node: NodeProto, sources: Sequence[str]) -> bool:
        """Do without a node whose outputs equal these values. A graph's outputs keep their names.

        Returns False if nothing could change, as the node is an Identity that only gives an output its name.
        """
        pairs = [(name, source) for name, source in zip(node.output[:], sources, strict=False) if name]
        returned = [(name, source) for name, source in pairs if name in self._outputs]
        if returned and op_key(node) == ("", "Identity") and node.input == sources and not self._may_rename(sources[0]):
            return False
        for name, source in pairs:
            self.replace_uses(name, source)
        copies = [NodeProto(op_type="Identity", input=[source], output=[name]) for name, source in returned]
        self.replace(node, copies)
        for name, _ in returned:
            copy = self._producers[name]
            if self._may_rename(source := copy.input[0]):
                self._remove(copy)
                self._drop_declarations([source])
                self.rename(source, name)
        return True

    def remove_dead(self, names: Iterable[str]) -> None:
        """Remove those of these values that nothing uses, and in turn whatever only they needed."""
        pending = list(filter(None, names))
        while pending:
            name = pending.pop()
            home = self._home(name)
            if home is None or name in home._inputs or home.is_used(name):
                continue
            if name in home._stored:
                home._remove_stored(name)
            elif not any(map(home.is_used, (node := home._producers[name]).output[:])):
                pending += home.reads(node)
                home._remove(node)
                home._drop_declarations(node.output)

    def rename(self, old: str, new: str) -> None:
        """Rename a value of this graph wherever it is made or read. The graph's own interface is not touched."""
        self.replace_uses(old, new)
        self._note_defined([new])
        if old in self._declared:
            self._declared[new] = self._declared.pop(old)
            self._declared[new].name = new
        if old in self._producers:
            node = self._producers[new] = self._producers.pop(old)
            node.output[:] = [new if name == old else name for name in node.output]
        if old in self._stored:
            tensor = self._stored[new] = self._stored.pop(old)
            dense_parts(tensor)[0].name = new

    def _may_rename(self, name: str) -> bool:
        return name in self._producers and not self.is_output(name)

    def _unshadow(self, name: str) -> None:
        """Graphs inside this one give up a name that is to mean an outer value."""
        for graph in list(self._with_inner())[1:] if name in self._inner_names else ():
            if graph._defines(name):
                other = self._fresh(name)
                graph.rename(name, other)
                graph._rename_ports(name, other)
        self._inner_names.discard(name)

    def _rename_ports(self, old: str, new: str) -> None:
        for value in (*self.proto.input, *self.proto.output):
            if value.name == old:
                value.name = new
        self._inputs = {value.name for value in self.proto.input}
        self._outputs = {value.name for value in self.proto.output}
        self._note_read(self._outputs)

    def _rewire(self, node: NodeProto, names: Sequence[str]) -> None:
        for name in node.input[:]:
            self._readers[name].pop(id(node), None)
        node.input[:] = names
        self._index_inputs(node)

    def _index(self, node: NodeProto) -> None:
        self._index_inputs(node)
        if bodies := {each.name: self._open(each.g) for each in node.attribute[:] if each.HasField("g")}:
            self._inner[id(node)] = bodies

    def _index_inputs(self, node: NodeProto) -> None:
        names = node.input[:]
        for name in names:
            self._readers[name][id(node)] = node
        self._note_read(names)

    def _note_read(self, names: Iterable[str]) -> None:
        if outer := self.outer:
            captured = [name for name in names if name and not self._defines(name)]
            self._captured.update(captured)
            for name in captured:
                outer._captors[name][id(self)] = self
            outer._note_read(captured)

    def _note_defined(self, names: Iterable[str]) -> None:
        if outer := self.outer:
            outer._inner_names.update(names)
            outer._note_defined(names)

    def _remove(self, node: NodeProto) -> int:
        for name in node.output[:]:
            self._producers.pop(name, None)
        for name in node.input[:]:
            self._readers[name].pop(id(node), None)
        for body in self._inner.pop(id(node), {}).values():
            for name in body._captured:
                self._captors[name].pop(id(body))
        return self._nodes.remove(node)

    def _add_stored(self, tensor: TensorProto) -> None:
        self._stored[tensor.name] = self._initializers.append(tensor)
        self._note_defined([tensor.name])

    def _remove_stored(self, name: str) -> None:
        tensor = self._stored.pop(name)
        if isinstance(tensor, TensorProto):
            self._initializers.remove(tensor)
        else:
            self.proto.sparse_initializer.remove(tensor)
        self._drop_declarations([name])

    def _drop_declarations(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._declared:
                self._value_info.remove(self._declared.pop(name))

    @cached_property
    def _initializers(self) -> Ordered[TensorProto]:
        return Ordered(self.proto.initializer)

    @cached_property
    def _value_info(self) -> Ordered[ValueInfoProto]:
        return Ordered(self.proto.value_info)

    @cached_property
    def _declared(self) -> dict[str, ValueInfoProto]:
        return {value.name: value for value in self._value_info.items}

    def _defines(self, name: str) -> bool:
        return name in self._producers or name in self._stored or name in self._inputs

    def _home(self, name: str) -> Self | None:
        if self._defines(name):
            return self
        outer = self.outer
        return outer._home(name) if outer else None

    def _seeing(self, name: str) -> Iterator[Self]:
        """This graph, and those inside it that may read the same value by that name."""
        yield self
        for inner in self._captors.get(name, {}).values():
            if not inner._defines(name):
                yield from inner._seeing(name)

    def _with_inner(self) -> Iterator[Self]:
        yield self
        for bodies in self._inner.values():
            for inner in bodies.values():
                yield from inner._with_inner()
