"""Nodes that make one sample's answer depend on the others in its batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxlens.api import Dim, Fault, LintRule, NodeView, ReadOnlyModel, Tensor, is_float, symbol_names
from onnxlens_builtin.lint.axes import open_axes, reached_from

_CONTRACTING = """
    ArgMax ArgMin Einsum Gemm MatMul ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare
""".split()
_ALONG_AN_AXIS = "CumSum Hardmax LayerNormalization LogSoftmax LpNormalization RMSNormalization Softmax TopK".split()
_FLATTENING_BEFORE_13 = ("Hardmax", "LogSoftmax", "Softmax")


def _mixed_samples(model: ReadOnlyModel) -> Iterator[Fault]:
    """A mean over the batch may be meant, so only what comes back into an output with a row for each sample counts."""
    for name, axis in open_axes(model).items():
        is_matrix = len(model.inputs[axis.input].shape or ()) > 1  # a vector may be one sound
        if not axis.is_batch or not (is_matrix or "batch" in axis.label.lower()):
            continue
        by_sample = [output for output, tensor in model.outputs.items() if _has(tensor, name)]
        for node in model.nodes(*_CONTRACTING, *_ALONG_AN_AXIS):
            reached = reached_from(model, node) if _works_across(node, name) else set()
            if output := next((each for each in by_sample if each in reached), None):
                message = f"This {node.op_type} works across {name}, so a sample's '{output}' depends on the others."
                yield Fault(f"{message} Run one sample at a time.", node.name, axis.input, axis.position)


def _works_across(node: NodeView, batch: str) -> bool:
    """Integers are left out: the longest of a batch's lengths only decides how far all are padded."""
    if not is_float(node.dtype(0)) or not _has(node.input(0), batch):
        return False
    if node.op_type in _ALONG_AN_AXIS:
        return any(batch in symbol_names(size) for size in _sizes_worked_on(node))
    return node.outputs[0].shape is not None and not _has(node.outputs[0], batch)


def _sizes_worked_on(node: NodeView) -> Sequence[Dim]:
    shape = node.shape(0)
    if node.op_type == "CumSum":
        axes = node.contents(1)
        return [] if axes is None else [shape[int(axes.item())]]
    is_flattening = node.op_type in _FLATTENING_BEFORE_13 and node.opset < 13
    axis = node.attr("axis", 1 if is_flattening else -1)
    takes_the_rest = is_flattening or node.op_type in ("LayerNormalization", "RMSNormalization")
    return shape[axis:] if takes_the_rest else shape[axis:][:1]


def _has(tensor: Tensor, batch: str) -> bool:
    return any(batch in symbol_names(size) for size in tensor.shape or ())


RULES = [LintRule(name="mixed-samples", severity="warning", find=_mixed_samples)]
