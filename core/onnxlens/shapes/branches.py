"""Shapes through If."""

from __future__ import annotations

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.constraints import Assumption
from onnxlens.shapes.flow import Flow, Outcome, same_value, scalar
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.steps import Body
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import SizeError

DEARER_BRANCH = "costs as much as its dearer branch"

_BRANCHES = ("then_branch", "else_branch")
_TYPICAL_SIZE = 64


def if_(flow: Flow) -> Outcome:
    """One branch if the condition is known, each where it runs if sizes decide, and either if data does."""
    condition = _condition(flow)
    if isinstance(condition, int):
        name = _BRANCHES[not condition]
        body = flow.walk(name, (), flow.constraints, next(iter(flow.runs(name) or ()), None))
        return body.outputs, (body,)
    bodies = _runnable_branches(flow)
    if len(bodies) == 1:
        return _only(flow, *bodies.popitem(), condition)
    then, otherwise = bodies.values()
    if condition is not None and flow.constraints.table.may_assume and _differ_in_rank(then, otherwise):
        name = _BRANCHES[not _choice(flow, condition)]
        return _only(flow, name, bodies[name], condition)
    flow.constraints.adopt_common(then.scope.constraints, otherwise.scope.constraints)
    if condition is None:
        _note_open_choice(flow)
    else:
        then = then._replace(repeats=condition)
        otherwise = otherwise._replace(repeats=dims.simplify(1 - condition))
    for body, name in zip((then, otherwise), _BRANCHES, strict=True):
        flow.constraints.quote(body.scope.constraints, f"in the {name} of '{flow.node.name}'", body.repeats)
    pairs = zip(then.outputs, otherwise.outputs, strict=True)
    return [_either(flow.view, *pair, condition) for pair in pairs], (then, otherwise)


def _condition(flow: Flow) -> Dim | None:
    if flow.seen:
        return bool(flow.runs(_BRANCHES[0]))
    known = scalar(flow.view.input(0))
    if known is None and (contents := flow.view.contents(0)) is not None:
        return bool(contents.item())
    return known


def _runnable_branches(flow: Flow) -> dict[str, Body]:
    bodies = {}
    errors = []
    for name in _BRANCHES:
        try:
            bodies[name] = flow.walk(name, (), flow.constraints.fork(), None)
        except SizeError as error:
            errors.append(error)
    if not bodies:
        raise errors[0]
    return bodies


def _only(flow: Flow, name: str, body: Body, condition: Dim | None) -> Outcome:
    """Take one branch for granted."""
    flow.constraints.adopt(body.scope.constraints)
    if condition is None:
        text = f"{flow.node} takes the one branch that can run at these sizes"
        flow.constraints.record(Assumption(text, flow.node.name))
        return body.outputs, (body,)
    zero = dims.simplify(1 - condition) if name == _BRANCHES[0] else condition
    if flow.constraints.resolve(zero) != 0:
        flow.constraints.record(Assumption(f"{flow.node} takes its {name}", flow.node.name, "choice", zero))
    return body.outputs, (body,)


def _differ_in_rank(a: Body, b: Body) -> bool:
    shapes = ((x.shape, y.shape) for x, y in zip(a.outputs, b.outputs, strict=True))
    return any(x is not None and y is not None and len(x) != len(y) for x, y in shapes)


def _choice(flow: Flow, condition: Dim) -> bool:
    """No formula spans two ranks, as after PyTorch's squeeze. The walk tries the other branch if this one fails."""
    typical = dims.substitute(condition, dict.fromkeys(dims.symbol_names(condition), _TYPICAL_SIZE))
    return flow.walker.choices.setdefault(flow.node.index, bool(typical))


def _note_open_choice(flow: Flow) -> None:
    sources = flow.scope.provenance.sources(flow.node.inputs)
    flow.constraints.table.settings |= dict.fromkeys(sorted(sources or ()))
    text = f"{flow.node} {DEARER_BRANCH}"
    flow.constraints.record(Assumption(text, flow.node.name, "stated" if sources == frozenset() else "data"))


def _either(view: NodeView, a: Tensor, b: Tensor, condition: Dim | None) -> Tensor:
    def axis(x: Dim, y: Dim) -> Dim:
        if x == y:
            return x
        return view.new_size(dims.maximum(x, y)) if condition is None else y + dims.product((condition, x - y))

    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Tensor(a.dtype or b.dtype, hidden_by=a.hidden_by or b.hidden_by)
    return Tensor(a.dtype, tuple(map(axis, a.shape, b.shape)), a.value if same_value(a, b) else None)
