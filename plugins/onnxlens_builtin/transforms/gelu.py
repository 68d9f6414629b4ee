"""GELU in its tanh form, which is within 0.0005 of the exact one and needs no Erf."""

import math

from onnxlens_builtin.transforms.rewriting import Draft, node_rewrite, require, scalar

_LINEAR = 2 / math.sqrt(math.pi)
_CUBIC = _LINEAR * 2 * 0.044715


def _rewrite(draft: Draft) -> str:
    x = draft.node.input[0]
    if draft.node.op_type == "Erf":
        require(_is_in_gelu(draft), "it is not part of a GELU")
        _approximate_erf(draft, x)
    else:
        erf = _approximate_erf(draft, draft.add("Mul", x, draft.floats(0.5**0.5)))
        draft.add("Mul", draft.add("Mul", x, draft.floats(0.5)), draft.add("Add", erf, draft.floats(1)))
    return "GELU written in its tanh form"


def _approximate_erf(draft: Draft, z: str) -> str:
    """With z = x/√2, the usual √(2/π)(x + 0.044715x³) is z(a + bz²)."""
    square = draft.add("Mul", draft.add("Mul", z, z), draft.floats(_CUBIC))
    return draft.add("Tanh", draft.add("Mul", z, draft.add("Add", square, draft.floats(_LINEAR))))


def _is_in_gelu(draft: Draft) -> bool:
    """Whether the Erf is the one in 1 + erf(x/√2)."""
    graph, erf = draft.graph, draft.node
    before, after = graph.producer(erf.input[0]), graph.consumers(erf.output[0])
    if before is None or before.op_type not in ("Div", "Mul") or [node.op_type for node in after] != ["Add"]:
        return False
    factor, operands = (2**0.5, before.input[1:]) if before.op_type == "Div" else (0.5**0.5, before.input[:])
    scaled = any(math.isclose(scalar(graph, name) or 0, factor, rel_tol=1e-3) for name in operands)
    return scaled and not graph.is_output(erf.output[0]) and any(scalar(graph, name) == 1 for name in after[0].input)


TRANSFORMS = [
    node_rewrite(
        "gelu-to-tanh",
        "Approximate erf-GELU by its tanh form.",
        "Erf Gelu com.microsoft::Gelu",
        _rewrite,
        approximate=True,
    )
]
