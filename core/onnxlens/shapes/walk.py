"""The inference walk: one pass in running order gives each value a type, a shape and small contents."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnxlens.algebra.dims import formula
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.graph import Node, OpKey
from onnxlens.model.view import MAX_EXPANDED_NODES, ModelView
from onnxlens.shapes import branches, loops, schemas
from onnxlens.shapes.binding import Sizes, bind_inputs, overridden
from onnxlens.shapes.constraints import Assumption, SizeConstraints
from onnxlens.shapes.flow import Flow, Outcome
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.repeats import Answers
from onnxlens.shapes.rule import ShapeRule
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.steps import Body, Call, Step, Trace
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import ModelError, OnnxLensError, SizeError, Unknown, first_line
from onnxlens.support.records import Guard

CONTROL_FLOW: dict[OpKey, Callable[[Flow], Outcome]] = {
    ("", "If"): branches.if_,
    ("", "Loop"): loops.loop,
    ("", "Scan"): loops.scan,
}

_MAX_RETRIES = 24
_LARGEST_SIZE = 2**63 - 1
_NO_FORMULAS = {int, float, bool, type(None)}


class NodeSizeError(SizeError):
    """A SizeError that already names its node."""

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node


class Inference(NamedTuple):
    """A model's shapes at some sizes, and what they assume."""

    view: ModelView
    inputs: dict[str, Tensor]
    body: Body
    constraints: SizeConstraints
    rules: Mapping[OpKey, ShapeRule]


def infer(view: ModelView, sizes: Sizes, rules: Mapping[OpKey, ShapeRule], trace: Trace | None = None) -> Inference:
    """Walk the model. A trace settles what depends on data.

    If the walk fails, what it took for granted may be at fault. Other branches are tried, keeping any that gets
    further, and last a walk that assumes nothing. Only its failure shows that the model cannot run.
    """
    choices: dict[int, bool] = {}
    reached = -1
    untried = list[int]()
    for _ in range(_MAX_RETRIES if sizes.may_assume else 0):
        walker = Walker(view, rules, choices)
        with suppress(NodeSizeError):
            return walker.whole(sizes, trace)
        if walker.reached > reached:
            best = walker.choices
            reached = walker.reached
            untried = list(walker.choices)
        if not untried:
            break
        changed = untried.pop()
        choices = {**best, changed: not best[changed]}
    return Walker(view, rules, {}).whole(replace(sizes, may_assume=False), trace)


class Walker:
    """Applies the rules to a graph and, through control flow, to those inside it."""

    def __init__(self, view: ModelView, rules: Mapping[OpKey, ShapeRule], choices: dict[int, bool]) -> None:
        self._view = view
        self._rules = rules
        self.choices = choices
        """By an If's index, the condition that is taken for granted."""
        self.reached = 0
        """The highest index of a node that has been walked."""
        self.varying_state: dict[int, set[int]] = defaultdict(set)
        """By a loop's index, the places in its state whose contents change from trip to trip."""
        self.nodes_left = 2 * MAX_EXPANDED_NODES  # nested loops are walked more than once

    def whole(self, sizes: Sizes, trace: Trace | None) -> Inference:
        """Bind the inputs, and walk the main graph."""
        graph = self._view.graph
        constraints = SizeConstraints(SymbolTable(sizes.dims, sizes.may_assume))
        inputs = bind_inputs(graph, sizes, constraints.table)
        scope = Scope(self._view, graph, constraints, inputs)
        changed = overridden(graph, inputs)
        scope.tensors |= inputs
        scope.provenance.given = sizes.values
        scope.trusts_declared_shapes = sizes.trusts_file and not changed
        for name, declared in changed.items():
            text = f"'{name}' is made {shape_text(inputs[name].shape)}; the file accepts only {declared}"
            constraints.record(Assumption(text, "", "data"))
        try:
            body = self.walk(scope, trace)
        except NodeSizeError as error:
            fixed = " and ".join(f"'{name}' at {declared}" for name, declared in changed.items())
            advice = (
                f"The graph was exported for {fixed}. Export it again at the new size."
                if changed
                else "Try other sizes; `onnxlens lint` finds those that the graph fixes."
            )
            raise NodeSizeError(f"{error} {advice}", error.node) from error
        if not sizes.shared:
            constraints.table.check_all_bound_exist()
        return Inference(self._view, inputs, body, constraints, self._rules)

    def walk(self, scope: Scope, trace: Trace | None) -> Body:
        """Walk a graph whose inputs are in its scope."""
        self.nodes_left -= len(scope.graph.nodes) + 1
        if self.nodes_left < 0:
            raise ModelError(f"The model's loops expand beyond the limit of {MAX_EXPANDED_NODES:,} nodes.")
        calls = trace or {}
        answers = Answers()
        return Body(scope, [self._step(node, scope, calls.get(node.index), answers) for node in scope.graph.nodes])

    def _step(self, node: Node, scope: Scope, seen: Call | None, answers: Answers) -> Step:
        tensors = scope.tensors
        view = NodeView(node, [tensors[name] if name else None for name in node.inputs], scope)
        try:
            outputs, bodies = self._infer(node, view, scope, seen, answers)
            problem = None
        except Unknown as unknown:
            outputs = ()
            bodies = ()
            problem = str(unknown)
        except NodeSizeError:
            raise
        except SizeError as error:
            raise NodeSizeError(_size_message(node, view, error), node.name) from error
        if seen:
            outputs = _as_measured(node, view, outputs, scope, seen)
        if len(outputs) != len(node.outputs) or None in [tensor.shape for tensor in outputs]:
            outputs = _completed(view, outputs, problem)
        view.outputs = outputs
        self.reached = max(self.reached, node.index)
        tensors.update(zip(node.outputs, outputs, strict=True))
        return Step(node, view, bodies, problem)

    def _infer(self, node: Node, view: NodeView, scope: Scope, seen: Call | None, answers: Answers) -> Outcome:
        rule = self._rules.get(node.op)
        if rule and node.subgraphs:
            runs = view._repeat = loops.SubgraphRuns(Flow(self, node, view, scope, seen))
            return _by_rule(rule, view), tuple(runs.bodies)
        if rule:
            may_repeat = rule._is_builtin and not seen  # an outside rule may keep a state of its own
            return answers.get(view, partial(_by_rule, rule)) if may_repeat else _by_rule(rule, view), ()
        try:
            if node.op in CONTROL_FLOW:
                outputs, bodies = CONTROL_FLOW[node.op](Flow(self, node, view, scope, seen))
            else:
                outputs, bodies = self._without_rule(node, view, scope)
            return _standardised(view, outputs), bodies
        except (Unknown, OnnxLensError):
            raise
        except Exception as error:  # a malformed node costs only itself
            raise Unknown(f"it is malformed: {first_line(error)}") from error

    def _without_rule(self, node: Node, view: NodeView, scope: Scope) -> Outcome:
        """Look inside a function if that is the only way to its cost or its shapes; otherwise ask onnx."""
        function = self._view.local_function(node.proto)
        counted = node.op in self._view.opaque
        if function is None and not counted:
            function = schemas.function_body(node, view)
        if function is None:
            return schemas.infer_outputs(node, view, self._view.opsets), ()
        graph = self._view.expand(node, function)
        given = {name: scope.tensors[name] for name in graph.captured}
        body = self.walk(Scope(self._view, graph, scope.constraints, given, scope), None)
        outputs = [body.scope.tensors[name] if name else Tensor() for name in node.outputs]
        return outputs, () if counted else (body,)


def _by_rule(rule: ShapeRule, view: NodeView) -> list[Tensor]:
    with Guard(rule, answers=(Unknown, OnnxLensError)):
        return _standardised(view, rule.infer(view))


def _standardised(view: NodeView, outputs: Tensor | Sequence[Tensor]) -> list[Tensor]:
    listed = [outputs] if isinstance(outputs, Tensor) else outputs[: view.output_count]
    return [_standard(tensor, view._scope.constraints) for tensor in listed]


def _standard(tensor: Tensor, constraints: SizeConstraints) -> Tensor:
    """What a rule returned, with formulas in standard form and impossible sizes refused."""
    shape, value = tensor.shape, tensor.value
    if shape is None:
        return tensor
    sizes = tuple(map(constraints.size, shape))
    for size in sizes:
        if type(size) is int and not 0 <= size <= _LARGEST_SIZE:
            raise SizeError(f"an output would have the shape {shape_text(sizes)}")
    if value is not None and not _NO_FORMULAS.issuperset(map(type, value.flat)):
        elements = [e if e is None or isinstance(e, int | float) else constraints.resolve(e) for e in value.flat]
        value = np.array(elements, dtype=object).reshape(value.shape)
    if value is tensor.value and type(shape) is tuple and all(map(operator.is_, sizes, shape)):
        return tensor
    return Tensor(tensor.dtype, sizes, value, summary=tensor.summary)


def _completed(view: NodeView, outputs: Sequence[Tensor], problem: str | None) -> list[Tensor]:
    """Outputs that inference left open get their declared shapes, or say who hid them."""
    node, scope = view._node, view._scope
    itself = f"{node} ({problem})" if problem else str(node)
    culprit = next((tensor.hidden_by for tensor in view.inputs if tensor and tensor.hidden_by), itself)
    completed = []
    for index, name in enumerate(node.outputs):
        tensor = outputs[index] if index < len(outputs) else Tensor()
        if not tensor.is_known:
            declared = scope.declared(name)
            if declared.is_known:
                scope.constraints.record(Assumption(f"'{name}' has the shape that the file declares", node.name))
            hidden_by = None if declared.is_known else tensor.hidden_by or culprit
            tensor = Tensor(tensor.dtype or declared.dtype, declared.shape, hidden_by=hidden_by)
        completed.append(tensor)
    return completed


def _as_measured(node: Node, view: NodeView, outputs: Sequence[Tensor], scope: Scope, seen: Call) -> Sequence[Tensor]:
    named = [index for index, name in enumerate(node.outputs) if name]
    if len(named) != len(seen.shapes):
        return outputs
    measured = [*outputs, *[Tensor()] * (len(node.outputs) - len(outputs))]
    for index, shape in zip(named, seen.shapes, strict=True):
        inferred = measured[index]
        if inferred.shape != shape and inferred.items is None and inferred.repeated is None:
            for size, real in zip(inferred.shape or (), shape, strict=False):
                with suppress(SizeError):  # the run has the last word
                    view.require_equal(size, real)
            measured[index] = Tensor(inferred.dtype or scope.declared(node.outputs[index]).dtype, shape)
    return measured


def _size_message(node: Node, view: NodeView, error: SizeError) -> str:
    shapes = ", ".join(shape_text(tensor.shape) for tensor in view.inputs if tensor)
    return f"The model cannot run at these sizes: at {node}, {error} (its inputs are {shapes})."


def shape_text(shape: Shape | Sequence[Dim | None] | None) -> str:
    """Such as "[batch, 3, ?]"."""
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else formula(size) for size in shape)}]"
