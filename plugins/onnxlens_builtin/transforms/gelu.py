"""GELU in its tanh form, which is within 0.0005 of the exact one and needs no Erf."""

import math
from typing import Any

from onnxlens.api import Draft, Editor, Pattern, Transform, rewrite
from onnxlens_builtin.transforms.rewriting import rewrite_nodes

_LINEAR = 2 / math.sqrt(math.pi)
_CUBIC = _LINEAR * 2 * 0.044715
_WRITTEN = "GELU written in its tanh form"


def erf_gate(op: Any, x: Pattern) -> Pattern:
    """Twice the normal distribution's CDF, which a GELU multiplies x by."""
    gate: Pattern = 1 + op.Erf(x / math.sqrt(2) | x * math.sqrt(0.5))
    return gate


@rewrite(erf_gate, _WRITTEN)
def _tanh_gate(op: Draft, x: str) -> str:
    """With z = x/√2, the usual √(2/π)(x + 0.044715x³) is z(a + bz²)."""
    z = op.Mul(x, op.floats(math.sqrt(0.5)))
    square = op.Mul(op.Mul(z, z), op.floats(_CUBIC))
    return op.Add(op.Tanh(op.Mul(z, op.Add(square, op.floats(_LINEAR)))), op.floats(1))


def _write_out(op: Draft) -> str:
    x = op.input(0)
    op.Mul(op.Mul(x, op.floats(0.5)), _tanh_gate.replacement(op, x))
    return _WRITTEN


def _apply(editor: Editor, options: object) -> None:
    _tanh_gate(editor)
    rewrite_nodes(editor, "Gelu com.microsoft::Gelu", _write_out)
    for node in (node for graph in editor.graphs() for node in graph.nodes("Erf")):
        editor.left(node, "it is not part of a GELU")


TRANSFORMS = [
    Transform(
        name="gelu-to-tanh",
        summary="Approximate erf-GELU by its tanh form.",
        apply=_apply,
        rewrites=("Erf", "Gelu"),
        approximate=True,
    )
]
