"""The inference walk: one pass in running order gives each value a type, a shape and small contents."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from onnxlens.algebra.dims import formula, is_static
from onnxlens.algebra.types import Dim, Shape
from onnxlens.model.graph import Graph, Node, OpKey
from onnxlens.model.view import MAX_EXPANDED_NODES, ModelView
from onnxlens.shapes import control_flow, schemas
from onnxlens.shapes.binding import Sizes, bind_inputs
from onnxlens.shapes.constraints import SizeConstraints
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.rule import ShapeRule
from onnxlens.shapes.scope import Scope
from onnxlens.shapes.steps import Body, Call, Step, Trace
from onnxlens.shapes.symbols import SymbolTable
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import ModelError, OnnxLensError, SizeError, Unknown, first_line
from onnxlens.support.records import Guard

_LARGEST_SIZE = 2**63 - 1


class NodeSizeError(SizeError):
    """A SizeError that already names its node."""


@dataclass(frozen=True)
class Inference:
    """A model's shapes at some sizes, and what they assume."""

    view: ModelView
    inputs: dict[str, Tensor]
    body: Body
    constraints: SizeConstraints


def infer(view: ModelView, sizes: Sizes, rules: Mapping[OpKey, ShapeRule], trace: Trace | None = None) -> Inference:
    """Walk the model. A trace settles what depends on data."""
    constraints = SizeConstraints(SymbolTable(sizes.dims))
    inputs = bind_inputs(view.graph, sizes, constraints.table)
    body = Walker(view, rules).walk(view.graph, inputs, constraints, trace)
    if not sizes.shared:
        constraints.table.check_all_bound_exist()
    return Inference(view, inputs, body, constraints)


class Walker:
    """Applies the rules to a graph and, through control flow, to those inside it."""

    def __init__(self, view: ModelView, rules: Mapping[OpKey, ShapeRule]) -> None:
        self._view = view
        self._rules = rules
        self.varying_state: dict[int, set[int]] = defaultdict(set)
        """By a loop's index, the places in its state whose contents change from trip to trip."""
        self.nodes_left = 2 * MAX_EXPANDED_NODES  # nested loops are walked more than once

    def walk(
        self, graph: Graph, given: Mapping[str, Tensor], constraints: SizeConstraints, trace: Trace | None
    ) -> Body:
        """Walk a graph that is given these values."""
        self.nodes_left -= len(graph.nodes) + 1
        if self.nodes_left < 0:
            raise ModelError(f"The model's loops expand beyond the limit of {MAX_EXPANDED_NODES:,} nodes.")
        scope = Scope(self._view, graph, constraints, given)
        calls = trace or {}
        return Body(scope, [self._step(node, scope, calls.get(node.index)) for node in graph.nodes])

    def _step(self, node: Node, scope: Scope, seen: Call | None) -> Step:
        tensors = scope.tensors
        view = NodeView(node, [tensors[name] if name else None for name in node.inputs], scope)
        try:
            (outputs, bodies), problem = self._infer(node, view, scope, seen), None
        except Unknown as unknown:
            outputs, bodies, problem = (), (), str(unknown)
        except NodeSizeError:
            raise
        except SizeError as error:
            raise NodeSizeError(_size_message(node, view, error)) from error
        if seen:
            outputs = _as_measured(node, view, outputs, scope, seen)
        if len(outputs) != len(node.outputs) or None in [tensor.shape for tensor in outputs]:
            outputs = _completed(node, view, outputs, scope, problem)
        view.outputs = outputs
        tensors.update(zip(node.outputs, outputs, strict=True))
        return Step(node, view, bodies, problem)

    def _infer(self, node: Node, view: NodeView, scope: Scope, seen: Call | None) -> control_flow.Outcome:
        if rule := self._rules.get(node.op):
            with Guard(rule, answers=(Unknown, OnnxLensError)):
                return _standardised(node, rule.infer(view), scope), ()
        try:
            if node.op in control_flow.RULES:
                outputs, bodies = control_flow.RULES[node.op](control_flow.Flow(self, node, view, scope, seen))
            else:
                outputs, bodies = self._without_rule(node, view, scope)
            return _standardised(node, outputs, scope), bodies
        except (Unknown, OnnxLensError):
            raise
        except Exception as error:  # a malformed node costs only itself
            raise Unknown(f"it is malformed: {first_line(error)}") from error

    def _without_rule(self, node: Node, view: NodeView, scope: Scope) -> control_flow.Outcome:
        """Look inside a function if that is the only way to its cost or its shapes; otherwise ask onnx."""
        function = self._view.local_function(node.proto)
        counted = node.op in self._view.opaque
        if function is None and not counted:
            function = schemas.function_body(node, view)
        if function is None:
            return schemas.infer_outputs(node, view, self._view.opsets), ()
        graph = self._view.expand(node, function)
        body = self.walk(graph, {name: scope.tensors[name] for name in graph.captured}, scope.constraints, None)
        outputs = [body.scope.tensors[name] if name else Tensor() for name in node.outputs]
        return outputs, () if counted else (body,)


def _standardised(node: Node, outputs: Tensor | Sequence[Tensor], scope: Scope) -> list[Tensor]:
    listed = [outputs] if isinstance(outputs, Tensor) else outputs[: len(node.outputs)]
    return [_standard(tensor, scope.constraints) for tensor in listed]


def _standard(tensor: Tensor, constraints: SizeConstraints) -> Tensor:
    """What a rule returned, with formulas in standard form and impossible sizes refused."""
    shape, value = tensor.shape, tensor.value
    if shape is None:
        return tensor
    if type(shape) is not tuple or not is_static(shape):
        shape = tuple(map(constraints.size, shape))
    for size in shape:
        if type(size) is int and not 0 <= size <= _LARGEST_SIZE:
            raise SizeError(f"an output would have the shape {shape_text(shape)}")
    if value is not None and not set(map(type, value.flat)) <= {int, float, bool, type(None)}:
        elements = [e if e is None or isinstance(e, int | float) else constraints.resolve(e) for e in value.flat]
        value = np.array(elements, dtype=object).reshape(value.shape)
    if shape is tensor.shape and value is tensor.value:
        return tensor
    return Tensor(tensor.dtype, shape, value)


def _completed(
    node: Node, view: NodeView, outputs: Sequence[Tensor], scope: Scope, problem: str | None
) -> list[Tensor]:
    """Outputs that inference left open get their declared shapes, or say who hid them."""
    itself = f"{node} ({problem})" if problem else str(node)
    culprit = next((tensor.hidden_by for tensor in view.inputs if tensor and tensor.hidden_by), itself)
    completed = []
    for index, name in enumerate(node.outputs):
        tensor = outputs[index] if index < len(outputs) else Tensor()
        if not tensor.is_known:
            declared = scope.declared(name)
            if declared.is_known:
                view.assume(f"'{name}' has the shape that the file declares")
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
        if inferred.shape != shape and inferred.items is None:
            for size, real in zip(inferred.shape or (), shape, strict=False):
                with suppress(SizeError):  # the run has the last word
                    view.require_equal(size, real)
            measured[index] = Tensor(inferred.dtype or scope.declared(node.outputs[index]).dtype, shape)
    return measured


def _size_message(node: Node, view: NodeView, error: SizeError) -> str:
    shapes = ", ".join(shape_text(tensor.shape) for tensor in view.inputs if tensor)
    return f"The model cannot run at these sizes: at {node}, {error} (its inputs are {shapes}). Try other sizes."


def shape_text(shape: Shape | Sequence[Dim | None] | None) -> str:
    """Such as "[batch, 3, ?]"."""
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else formula(size) for size in shape)}]"
