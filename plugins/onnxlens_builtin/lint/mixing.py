"""Nodes that make one sample's answer depend on the others in its batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from onnxlens.api import Dim, Fault, LintRule, NodeView, ReadOnlyModel, is_float, symbol_names
from onnxlens_builtin.lint.axes import Axis, open_axes, reached_from
from onnxlens_builtin.op_tables import REDUCTIONS

_DROPPING = f"ArgMax ArgMin Einsum Gather Gemm {REDUCTIONS}".split()
"""These have worked across an axis if their result lacks it."""
_RECURRENT = "GRU", "LSTM", "RNN"
_ONE_LETTER_LENGTHS = "L", "S", "T"


def _from_axis(node: NodeView, default: int = -1) -> Sequence[Dim]:
    return node.shape(0)[node.attr("axis", default) :]


def _at_axis(node: NodeView) -> Sequence[Dim]:
    return _from_axis(node)[:1]


def _of_softmax(node: NodeView) -> Sequence[Dim]:
    return _from_axis(node, 1) if node.opset < 13 else _at_axis(node)


def _at(node: NodeView, axes: Iterable[int]) -> Sequence[Dim]:
    return [node.shape(0)[axis] for axis in axes]


def _summed_along(node: NodeView) -> Sequence[Dim]:
    axes = node.contents(1)
    return [] if axes is None else _at(node, axes.flat)


_SIZES_WORKED_ON: Mapping[str, Callable[[NodeView], Sequence[Dim]]] = {
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), _of_softmax),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _from_axis),
    **dict.fromkeys(("LpNormalization", "TopK"), _at_axis),
    **dict.fromkeys(_RECURRENT, lambda node: _at(node, [node.attr("layout", 0)])),
    "CumSum": _summed_along,
    "InstanceNormalization": lambda node: node.shape(0)[2:],
    "MatMul": lambda node: node.shape(0)[-1:],
    "MeanVarianceNormalization": lambda node: _at(node, node.attr("axes", (0, 2, 3))),
}


def _mixed_samples(model: ReadOnlyModel) -> Iterator[Fault]:
    """A mean over the batch may be meant, so only what comes back into an output with a row for each sample counts."""
    axes = open_axes(model)
    named = {name: axis for name, axis in axes.items() if "batch" in axis.label.lower()}
    guessed = {name: axis for name, axis in axes.items() if _may_be_a_batch(model, axis)}
    for name, axis in (named or guessed).items():
        by_sample = [output for output, tensor in model.outputs.items() if _has(tensor.shape, name)]
        for node in model.nodes(*_DROPPING, *_SIZES_WORKED_ON):
            if not named and node.op_type in ("Gather", "MatMul", *_RECURRENT):  # as they do on sequences and graphs
                continue
            reached = reached_from(model, node) if _works_across(node, name) else set()
            if output := next((each for each in by_sample if each in reached), None):
                yield Fault(_message(node, name, output), node.name, axis.input, axis.position)


def _message(node: NodeView, batch: str, output: str) -> str:
    if node.op_type == "Gather":  # often a loop over the batch that was traced, and skips the samples past its end
        harm = f"picks fixed rows of {batch}, so a sample's '{output}' depends on its place"
    else:
        harm = f"works across {batch}, so a sample's '{output}' depends on the others"
    return f"This {node.op_type} {harm}. Run one sample at a time."


def _may_be_a_batch(model: ReadOnlyModel, axis: Axis) -> bool:
    is_matrix = len(model.inputs[axis.input].shape or ()) > 1  # a vector may be one sound
    return axis.is_batch and is_matrix and axis.label.upper() not in _ONE_LETTER_LENGTHS


def _works_across(node: NodeView, batch: str) -> bool:
    """Integers are left out: the longest of a batch's lengths only decides how far all are padded."""
    if not is_float(node.dtype(0)) or not _has(node.input(0).shape, batch):
        return False
    if node.op_type in _SIZES_WORKED_ON:
        return _has(_SIZES_WORKED_ON[node.op_type](node), batch)
    picks_by_data = node.op_type == "Gather" and node.contents(1) is None
    result = node.outputs[0].shape
    return result is not None and not _has(result, batch) and not picks_by_data


def _has(sizes: Sequence[Dim] | None, batch: str) -> bool:
    return any(batch in symbol_names(size) for size in sizes or ())


RULES = [LintRule(name="mixed-samples", severity="warning", find=_mixed_samples)]
