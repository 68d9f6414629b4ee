"""The editing kit that transforms are written with."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnxlens.editing.runs import Accuracy, Goal, Runs
from onnxlens.model.dtypes import numpy_dtype
from onnxlens.model.graph import op_key, op_label, opset_versions
from onnxlens.model.protos import graphs_in, remove_named, subgraphs
from onnxlens.model.save import copy_of
from onnxlens.model.storage import AnyTensor, Array, Model, dense_parts
from onnxlens.model.view import constant_tensor
from onnxlens.shapes.declare import KnownShapes
from onnxlens.shapes.tensor import Tensor

ShapeSource: TypeAlias = Callable[[Model, bool], KnownShapes]


@dataclass
class EditLog:
    """What a transform says that it changed, and left alone."""

    changes: Counter[str] = field(default_factory=Counter)
    left_alone: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    goal: Goal | None = None


class Editor:
    """A private copy of a model, for one transform to change."""

    def __init__(self, model: Model, shapes: ShapeSource, log: EditLog, runs: Runs[Editor]) -> None:
        self._model = model
        self._shape_source = shapes
        self.proto = model.proto
        """Edit it freely, but read tensors with `array`: large ones are still on disk."""
        self._log = log
        self.runs = runs
        """For reading the user's samples, observing values on them, and trying candidates."""
        self.main = GraphEditor(self, self.proto.graph, None)

    @property
    def opset(self) -> int:
        """The version of ONNX's own ops that the model imports."""
        return opset_versions(self.proto.opset_import).get("", 1)

    def graphs(self) -> list[GraphEditor]:
        """The main graph and every subgraph."""
        return list(self.main._with_inner())

    def changed(self, what: str, times: int = 1) -> None:
        """Report a change. Equal words are counted together."""
        if times:
            self._log.changes[what] += times

    def left(self, subject: NodeProto | str, reason: str) -> None:
        """Report a node or a value that was considered and left alone."""
        name = subject if isinstance(subject, str) else subject.name or subject.output[0]
        self._log.left_alone[reason].append(name)

    def array(self, tensor: AnyTensor) -> Array:
        """The contents of a stored tensor, dense, wherever they lie."""
        return self._model.array(tensor)

    def store(self, tensor: TensorProto, array: Array) -> None:
        """Give a stored tensor other contents, of any type and shape. Large ones wait on disk until the save."""
        new = self._model.stored(array, tensor.name)
        new.MergeFrom(TensorProto(doc_string=tensor.doc_string or None, metadata_props=tensor.metadata_props))
        tensor.CopyFrom(new)

    def copy(self) -> Editor:
        """A candidate to edit and try. Nothing that is done to it or reported by it counts unless it is adopted."""
        return Editor(copy_of(self._model), self._shape_source, EditLog(), self.runs)

    def adopt(self, candidate: Editor) -> None:
        """Take over a candidate's model and what it reported. Graph editors and nodes from before are then void."""
        self._model.take_over(candidate._model)
        self._log.changes += candidate._log.changes
        for reason, names in candidate._log.left_alone.items():
            self._log.left_alone[reason] += names
        self.refresh()

    def refresh(self) -> None:
        """Bring look-ups and shapes up to date, after `proto` was edited directly."""
        self.main = GraphEditor(self, self.proto.graph, None)
        for cached in "_shapes", "_taken":
            vars(self).pop(cached, None)

    def judge_by(self, goal: str, is_met: Callable[[Accuracy], bool], *, required: bool = True) -> None:
        """Have the result judged by its accuracy, in place of a tolerance. `goal` says how, as "cosine ≥ 0.99" does.

        If a goal that is not required is missed, the result is saved, as not verified.
        """
        self._log.goal = Goal(goal, is_met, required)

    def fresh(self, stem: str) -> str:
        """A name that no value or node in the model has."""
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 0
        return name

    def require_ir_version(self, version: int) -> None:
        """Raise the IR version. Weights that old versions had to list as inputs stay constants."""
        if self.proto.ir_version < 4 <= version:
            for graph in self.graphs():
                remove_named(graph.proto.input, {tensor.name for tensor in graph.proto.initializer})
                graph._inputs = {value.name for value in graph.proto.input}
        self.proto.ir_version = max(self.proto.ir_version, version)

    def declare_shapes(self) -> int:
        """Write the user's sizes into the inputs, and what follows into outputs and value_info.

        Returns how many declarations changed.
        """
        return self._shape_source(self._model, True).declare()

    @cached_property
    def _shapes(self) -> KnownShapes:
        return self._shape_source(self._model, False)

    @cached_property
    def _taken(self) -> Counter[str]:
        names: list[str] = []
        for graph in graphs_in(self.proto.graph):
            named: tuple[Any, ...] = (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *graph.node)
            names += [item.name for item in named] + [tensor.values.name for tensor in graph.sparse_initializer]
            names += [name for node in graph.node for name in node.output]
        return Counter(dict.fromkeys(names, 0))


class GraphEditor:
    """One graph. Names are looked up in it and then in the graphs around it, as ONNX scopes them."""

    def __init__(self, editor: Editor, proto: GraphProto, outer: GraphEditor | None) -> None:
        self.editor = editor
        self.proto = proto
        self._outer = outer
        self._nodes = list(proto.node)  # holding them keeps their identities
        self._order = list(map(id, self._nodes))
        self._inputs = {value.name for value in proto.input}
        self._stored: dict[str, AnyTensor] = {tensor.name: tensor for tensor in proto.initializer}
        self._stored |= {tensor.values.name: tensor for tensor in proto.sparse_initializer}
        self._producers: dict[str, NodeProto] = {}
        self._readers: dict[str, dict[int, NodeProto]] = defaultdict(dict)
        self._inner: dict[int, list[GraphEditor]] = {}
        for node in self._nodes:
            self._index(node)

    def nodes(self, *ops: str) -> list[NodeProto]:
        """This graph's nodes, or those of these ops: "Conv", or "com.microsoft::Gelu" in another domain."""
        return [node for node in self._nodes if not ops or op_label(op_key(node)) in ops]

    def producer(self, name: str) -> NodeProto | None:
        """The node that makes a value, in this graph or one around it."""
        home = self._home(name)
        return home._producers.get(name) if home else None

    def consumers(self, name: str) -> list[NodeProto]:
        """Every node that reads a value, in whichever graph."""
        return [node for graph in (self._home(name) or self)._seeing(name) for node in graph._readers[name].values()]

    def is_output(self, name: str) -> bool:
        """Whether any graph returns the value."""
        graphs = (self._home(name) or self)._seeing(name)
        return any(value.name == name for graph in graphs for value in graph.proto.output)

    def owns(self, node: NodeProto) -> bool:
        """Whether the node is in this very graph."""
        return any(self._producers.get(name) is node for name in node.output)

    def tensor(self, name: str) -> Tensor:
        """What is known of a value at any input sizes. Values that this transform adds are unknown."""
        home = self._home(name) or self
        return self.editor._shapes.tensor(home.proto, name)

    def constant(self, name: str) -> Array | None:
        """A value's contents if no input can change them: a weight, or a small value that follows from some."""
        home = self._home(name)
        if home is None or (name in home._inputs and (self.editor.proto.ir_version >= 4 or name not in home._stored)):
            return None
        if name in home._stored:
            return self.editor.array(home._stored[name])
        node = home._producers[name]
        if op_key(node) == ("", "Constant"):
            return self.editor.array(constant_tensor(node))
        known = self.tensor(name)
        if known.weight and known.weight.name != name:  # passed on unchanged, as exporters share weights
            return home.constant(known.weight.name)
        if known.value is None or not all(isinstance(element, int | float) for element in known.value.flat):
            return None
        if home._rests_on_default(name):
            return None
        return np.array(known.value.tolist()).astype(numpy_dtype(known.dtype))

    def add_constant(self, stem: str, array: Array) -> str:
        """Store a new tensor under a fresh name, and return the name."""
        self.editor.require_ir_version(4)
        name = self.editor.fresh(stem)
        self.proto.initializer.append(self.editor._model.stored(np.asarray(array), name))
        self._stored[name] = self.proto.initializer[-1]
        return name

    def insert(self, position: int, nodes: Iterable[NodeProto]) -> None:
        """Put copies of nodes before the node at this position."""
        for offset, node in enumerate(nodes, position):
            self.proto.node.insert(offset, node)
            placed = self.proto.node[offset]
            self._nodes.insert(offset, placed)
            self._order.insert(offset, id(placed))
            self._index(placed)

    def replace(self, old: NodeProto, new: Sequence[NodeProto]) -> None:
        """Put nodes in the place of one, whose outputs they make. What only it needed is removed."""
        position = self._remove(old)
        self.insert(position, new)
        self.remove_dead(old.input)

    def remove_dead(self, names: Iterable[str]) -> None:
        """Remove those of these values that nothing uses, and in turn whatever only they needed."""
        pending = list(filter(None, names))
        while pending:
            name = pending.pop()
            home = self._home(name)
            if home is None or name in home._inputs or home._is_used(name):
                continue
            if name in home._stored:
                home._remove_stored(name)
            elif not any(map(home._is_used, filter(None, (node := home._producers[name]).output))):
                home._remove(node)
                remove_named(home.proto.value_info, set(node.output))
                pending += filter(None, node.input)

    def rename(self, old: str, new: str) -> None:
        """Rename a value of this graph wherever it is made or read. The graph's own interface is not touched."""
        for graph in list(self._seeing(old)):
            graph._readers[new] = graph._readers.pop(old, {})
            for node in graph._readers[new].values():
                node.input[:] = [new if name == old else name for name in node.input]
            for value in (*graph.proto.value_info, *(() if graph is self else graph.proto.output)):
                value.name = new if value.name == old else value.name
        if old in self._producers:
            node = self._producers[new] = self._producers.pop(old)
            node.output[:] = [new if name == old else name for name in node.output]
        if old in self._stored:
            tensor = self._stored[new] = self._stored.pop(old)
            dense_parts(tensor)[0].name = new

    def _index(self, node: NodeProto) -> None:
        self._producers |= {name: node for name in node.output if name}
        for name in node.input:
            self._readers[name][id(node)] = node
        if bodies := subgraphs(node):
            self._inner[id(node)] = [GraphEditor(self.editor, body, self) for body in bodies]

    def _remove(self, node: NodeProto) -> int:
        position = self._order.index(id(node))
        for name in node.output:
            self._producers.pop(name, None)
        for name in node.input:
            self._readers[name].pop(id(node), None)
        self._inner.pop(id(node), None)
        del self.proto.node[position], self._nodes[position], self._order[position]
        return position

    def _remove_stored(self, name: str) -> None:
        del self._stored[name]
        remove_named(self.proto.initializer, {name})
        remove_named(self.proto.value_info, {name})
        for position in reversed(range(len(self.proto.sparse_initializer))):
            if self.proto.sparse_initializer[position].values.name == name:
                del self.proto.sparse_initializer[position]

    def _rests_on_default(self, name: str) -> bool:
        """Whether a value follows from an initializer that is also an input, and so can be overridden."""
        main = self.editor.main
        defaults = main._inputs & main._stored.keys() if self.editor.proto.ir_version >= 4 else set()
        pending, seen = [name] if defaults else [], set()
        while pending:
            if (source := pending.pop()) not in seen and (node := self.producer(source)):
                pending += node.input
            seen.add(source)
        return not defaults.isdisjoint(seen)

    def _is_used(self, name: str) -> bool:
        return bool(self.consumers(name)) or self.is_output(name)

    def _defines(self, name: str) -> bool:
        return name in self._producers or name in self._stored or name in self._inputs

    def _home(self, name: str) -> GraphEditor | None:
        if self._defines(name):
            return self
        return self._outer._home(name) if self._outer else None

    def _seeing(self, name: str) -> Iterator[GraphEditor]:
        """This graph, and those inside it in which the name means the same value."""
        yield self
        for inner in (inner for bodies in self._inner.values() for inner in bodies if not inner._defines(name)):
            yield from inner._seeing(name)

    def _with_inner(self) -> Iterator[GraphEditor]:
        yield self
        for inner in (inner for bodies in self._inner.values() for inner in bodies):
            yield from inner._with_inner()
