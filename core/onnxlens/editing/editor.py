"""The editing kit that transforms are written with."""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, helper

from onnxlens.algebra.types import Dim
from onnxlens.editing import bodies
from onnxlens.editing.runs import Runs
from onnxlens.editing.wiring import Wiring
from onnxlens.model.dtypes import numpy_dtype
from onnxlens.model.graph import op_key, opset_versions, plain_domain
from onnxlens.model.protos import graphs_in, remove_named
from onnxlens.model.save import copy_of
from onnxlens.model.storage import AnyTensor, Array, Model
from onnxlens.model.view import constant_tensor
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.declare import KnownShapes
from onnxlens.shapes.tensor import Tensor

_FUNCTIONS_IR_VERSION = 8

Basis: TypeAlias = Literal["graph", "file", "usual sizes", "given sizes"]
"""What shapes rest on: the graph alone; what the file declares too; or assumptions, or the user's sizes, as well."""
ShapeSource: TypeAlias = Callable[[Model, Basis], KnownShapes]
Decode: TypeAlias = Callable[[Mapping[str, Array], Mapping[str, Array]], Mapping[str, Array]]
"""From a run's inputs and outputs, the arrays to compare."""


class Kept(NamedTuple):
    """What is left in a layer of its heads, its neurons or its tokens."""

    layer: int
    what: str
    left: int
    of: int


@dataclass
class EditLog:
    """What a transform says that it changed, and left alone."""

    changes: Counter[str] = field(default_factory=Counter)
    left_alone: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    kept: list[Kept] = field(default_factory=list)
    decoding: tuple[Decode, Decode] | None = None

    def add(self, other: EditLog) -> None:
        """Take in what was reported of a candidate."""
        self.changes += other.changes
        self.kept += other.kept
        self.decoding = other.decoding or self.decoding
        for reason, names in other.left_alone.items():
            self.left_alone[reason] |= names


_CONSTANT_TAKES_ANY_TYPE = 9  # the opset


class Editor:
    """A private copy of a model, for one transform to change."""

    def __init__(self, model: Model, shapes: ShapeSource, log: EditLog, runs: Runs[Editor]) -> None:
        self._model = model
        self._shape_source = shapes
        self._basis: Basis = "file"
        self.proto = model.proto
        """Edit it freely, but read tensors with `array`: large ones are still on disk."""
        self._log = log
        self.runs = runs
        """For reading the user's samples, observing values on them, and trying candidates."""
        self.main = GraphEditor(self, self.proto.graph, None)

    @property
    def opset(self) -> int:
        """The version of ONNX's own ops that the model imports."""
        return next((entry.version for entry in self.proto.opset_import[:] if not plain_domain(entry.domain)), 1)

    def graphs(self) -> list[GraphEditor]:
        """The main graph and every subgraph."""
        return list(self.main._with_inner())

    def with_functions(self) -> Iterator[Editor]:
        """This editor, and then one for the body of each local function, which is put back once the next is asked for.

        A body's inputs have the types and sizes that all its calls agree on.
        """
        yield self
        functions = bodies.callers_first(self.proto)
        calls: dict[bodies.FunctionKey, list[list[Tensor]]] = {key: [] for key in functions}
        self._note_calls(calls)
        for key, function in functions.items():
            model = self._model.with_proto(bodies.as_model(function, calls[key], functions, self.proto.ir_version))
            body = Editor(model, self._shape_source, self._log, self.runs)
            body._basis = self._basis
            changes = self.change_count
            yield body
            body._note_calls(calls)
            if self.change_count != changes:
                bodies.write_back(body.proto, function)
                self._model.keep_files_of(model)
                for used in body.proto.functions:
                    self.define(used)
                for entry in function.opset_import:
                    self.import_domain(plain_domain(entry.domain), entry.version)

    def _note_calls(self, calls: dict[bodies.FunctionKey, list[list[Tensor]]]) -> None:
        for graph in self.graphs() if calls else ():
            for node in graph.nodes():
                if bodies.called(node) in calls:
                    calls[bodies.called(node)].append(list(map(graph.tensor, node.input)))

    @property
    def change_count(self) -> int:
        """How many changes have been reported."""
        return self._log.changes.total()

    def changed(self, what: str, times: int = 1) -> None:
        """Report a change. Equal words are counted together."""
        if times:
            self._log.changes[what] += times

    def left(self, subject: NodeProto | str, reason: str) -> None:
        """Report a node or a value that was considered and left alone."""
        self._log.left_alone[reason][subject if isinstance(subject, str) else self.name_of(subject)] = None

    def kept(self, layer: int, what: str, left: int, of: int) -> None:
        """Report how many of something, such as "heads", a layer still has. The first layer is 1."""
        self._log.kept.append(Kept(layer, what, left, of))

    def compare_decoded(self, of_original: Decode, of_result: Decode) -> None:
        """For a transform with `changes_ends` whose outputs are new: both must give equal arrays under their names."""
        self._log.decoding = of_original, of_result

    def name_of(self, node: NodeProto) -> str:
        """What reports call a node: its name or, if it has none of its own, that of its first output."""
        if node.name and node.name not in self._repeated_names:
            return node.name
        return next(filter(None, node.output), node.op_type)

    def array(self, tensor: AnyTensor) -> Array:
        """The contents of a stored tensor, dense, wherever they lie."""
        return self._model.array(tensor)

    def elements(self, tensor: TensorProto, start: int, stop: int) -> Array:
        """A run of a stored tensor's elements, flat. Of a large one, no more than that is read."""
        return self._model.elements(tensor, start, stop)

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
        self._log.add(candidate._log)
        self.refresh()

    def refresh(self) -> None:
        """Bring look-ups and shapes up to date, after `proto` was edited directly."""
        self.main = GraphEditor(self, self.proto.graph, None)
        for cached in "_shapes", "_taken", "_repeated_names", "_defaults":
            vars(self).pop(cached, None)

    def doubt_declarations(self) -> None:
        """Refresh, and from now on take nothing from the file but the inputs' types and fixed sizes.

        Axes of one name may then differ, value_info may be false, and an input's default may be anything.
        """
        self._basis = "graph"
        self.refresh()

    def assume_usual_sizes(self) -> None:
        """Refresh, and from now on take it that no axis is empty, and that open sizes which meet are equal.

        That shows which axes are the same ones. Do not write such a size into the model.
        """
        self._basis = "usual sizes"
        self.refresh()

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

    def import_domain(self, domain: str, version: int) -> None:
        """Import the ops of a domain at this version, unless the model imports some version already."""
        if domain not in opset_versions(self.proto.opset_import):
            self.proto.opset_import.add(domain=domain, version=version)

    def set_metadata(self, key: str, value: str) -> None:
        """Add an entry to the model's metadata, or replace the one with this key."""
        entries = self.proto.metadata_props
        entry = next((entry for entry in entries if entry.key == key), None) or entries.add(key=key)
        entry.value = value

    def define(self, function: FunctionProto) -> None:
        """Give the model a local function, unless it has one of that name."""
        if all((each.domain, each.name) != (function.domain, function.name) for each in self.proto.functions):
            self.require_ir_version(_FUNCTIONS_IR_VERSION)
            self.proto.functions.append(function)

    def declare_shapes(self) -> int:
        """Write the user's sizes into the inputs, and what follows into outputs and value_info.

        Returns how many declarations changed.
        """
        return self._shape_source(self._model, "given sizes").declare()

    @cached_property
    def _shapes(self) -> KnownShapes:
        return self._shape_source(self._model, self._basis)

    @cached_property
    def _defaults(self) -> set[str]:
        """The inputs whose defaults the shapes rest on."""
        are_trusted = self._basis != "graph" and self.proto.ir_version >= 4
        return self.main._inputs & self.main._stored.keys() if are_trusted else set()

    @cached_property
    def _repeated_names(self) -> set[str]:
        uses = Counter(node.name for graph in graphs_in(self.proto.graph) for node in graph.node)
        return {name for name, count in uses.items() if count > 1}

    @cached_property
    def _taken(self) -> Counter[str]:
        names: list[str] = []
        for graph in graphs_in(self.proto.graph):
            named: tuple[Any, ...] = (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *graph.node)
            names += [item.name for item in named] + [tensor.values.name for tensor in graph.sparse_initializer]
            names += [name for node in graph.node for name in node.output]
        return Counter(dict.fromkeys(names, 0))


class GraphEditor(Wiring):
    """One graph, with what is known of its values."""

    def __init__(self, editor: Editor, proto: GraphProto, outer: GraphEditor | None) -> None:
        self._editor = weakref.ref(editor)  # so that a dropped candidate is freed at once, with its files
        super().__init__(proto, outer)

    @property
    def editor(self) -> Editor:
        """The editor of the whole model, which must be kept for as long as this one is used."""
        editor = self._editor()
        if editor is None:
            raise ReferenceError("The Editor of this graph has been dropped.")
        return editor

    def tensor(self, name: str) -> Tensor:
        """What is known of a value at any input sizes. One that this transform has added is worked out now."""
        shapes = self.editor._shapes
        known = shapes.tensor((self._home(name) or self).proto, name)
        if known is not None:
            return known
        pending = [(self, name)]
        started = set()
        while pending:  # not by recursion, as a transform may add a long chain
            graph, value = pending[-1]
            home = graph._home(value) or graph
            node = home._producers.get(value)
            if shapes.tensor(home.proto, value) is not None:
                pending.pop()
            elif node is not None and id(node) not in started:
                started.add(id(node))
                pending += [(home, source) for source in home.reads(node)]
            else:
                home._work_out(value, node)
        return self.tensor(name)

    def resolved(self, size: Dim) -> Dim:
        """A size in its simplest form, by all that must hold wherever this graph runs. Compare sizes in this form."""
        return size if type(size) is int else self._constraints.resolve(size)

    def at_least(self, a: Dim, b: Dim) -> bool | None:
        """Whether a >= b wherever this graph runs, or None if that depends on the sizes."""
        return a >= b if type(a) is int and type(b) is int else self._constraints.at_least(a, b)

    def stored(self, name: str) -> AnyTensor | None:
        """The initializer that a value is, unless a caller may override it."""
        home = self._home(name)
        if home is None or (name in home._inputs and self.editor.proto.ir_version >= 4):
            return None
        return home._stored.get(name)

    def constant(self, name: str) -> Array | None:
        """A value's contents if no input can change them: a weight, or a small value that follows from some."""
        if (stored := self.stored(name)) is not None:
            return self.editor.array(stored)
        home = self._home(name)
        node = self.producer(name)
        if home is None or node is None:
            return None
        if op_key(node) == ("", "Constant"):
            return self.editor.array(constant_tensor(node))
        known = self.tensor(name)
        if known.weight and known.weight.name != name and home._home(known.weight.name):
            return home.constant(known.weight.name)  # passed on unchanged, as exporters share weights
        if known.value is None or not all(isinstance(element, int | float) for element in known.value.flat):
            return None
        if home._rests_on_default(name):
            return None
        return known.value.astype(numpy_dtype(known.dtype))

    def add_constant(self, stem: str, array: Array | TensorProto) -> str:
        """Store a new tensor under a fresh name, and return the name."""
        name = self.editor.fresh(stem)
        self._store(name, array)
        return name

    def make_constant(self, node: NodeProto, contents: Sequence[Array | TensorProto]) -> None:
        """Store a node's outputs in its place, under their own names. What only it needed is removed."""
        outputs = [(name, each) for name, each in zip(node.output, contents, strict=True) if self.is_used(name)]
        returned = []
        for name, each in outputs:
            if "_shapes" in vars(self.editor):
                self.editor._shapes.forget(self.proto, name)
            # Not every runtime returns an initializer.
            if name in self._outputs and self.editor.opset >= _CONSTANT_TAKES_ANY_TYPE:
                returned.append(helper.make_node("Constant", [], [name], value=self._as_tensor(name, each)))
            else:
                self._store(name, each)
        self.replace(node, returned)

    def _store(self, name: str, contents: Array | TensorProto) -> None:
        self.editor.require_ir_version(4)
        self._add_stored(self._as_tensor(name, contents))

    def _as_tensor(self, name: str, contents: Array | TensorProto) -> TensorProto:
        if not isinstance(contents, TensorProto):
            return self.editor._model.stored(np.asarray(contents), name)
        tensor = TensorProto()
        tensor.CopyFrom(contents)
        tensor.name = name
        return tensor

    def _work_out(self, name: str, node: NodeProto | None) -> None:
        shapes = self.editor._shapes
        given = {}
        for source in self.reads(node) if node else ():
            given[source] = shapes.tensor((self._home(source) or self).proto, source) or Tensor()
        shapes.learn(self.proto, name, node or self.stored(name), given, self._constraints)

    @property
    def _constraints(self) -> SizeConstraints:
        own = self.editor._shapes.constraints(self.proto)
        return own or (self.outer or self.editor.main)._constraints

    def _rests_on_default(self, name: str) -> bool:
        """Whether a value follows from an initializer that is also an input, and so can be overridden."""
        defaults = self.editor._defaults
        pending = [name] if defaults else []
        seen = set()
        while pending:
            if (source := pending.pop()) not in seen and (node := self.producer(source)):
                pending += node.input
            seen.add(source)
        return not defaults.isdisjoint(seen)

    def _open(self, body: GraphProto) -> Self:
        return type(self)(self.editor, body, self)

    def _fresh(self, stem: str) -> str:
        return self.editor.fresh(stem)
