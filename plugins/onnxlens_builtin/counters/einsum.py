"""Einsum, as the chain of matrix products that a runtime makes of it."""

from onnxlens.api import Dim, NodeView, product
from onnxlens_builtin.einsum import read_equation


def einsum_macs(node: NodeView) -> Dim:
    """Operands are contracted in pairs from the left, and a pair costs the product of its labels' sizes.

    A pair that shares no summed label is an elementwise or outer product, which is free, as is all
    work on one operand: a transpose, a diagonal, or the sum over a label that no other has.
    """
    equation = read_equation(node)
    macs: Dim = 0
    left = set(equation.operands[0])
    for index, right in enumerate(equation.operands[1:], 2):
        needed = set(equation.result).union(*equation.operands[index:])
        contracted = left.intersection(right) - needed
        left = left.union(right) & needed
        if contracted:
            macs += product(equation.broadcast[label] for label in left | contracted)
    return macs


COUNTERS = {"Einsum": einsum_macs}
