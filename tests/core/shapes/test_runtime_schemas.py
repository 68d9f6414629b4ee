"""The installed runtime's schemas, against what the rules and counters say that they understand."""

import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

import onnxlens
from onnxlens_builtin import counters, shapes
from onnxlens_builtin.runtime_ops import KNOWN
from toys import model

# These change the meaning in ways that no rule follows, so a node that uses one is reported as uncounted.
REFUSED_INPUTS = {"GroupQueryAttention": ["query_seqlens"]}


def runtime_schemas():
    """The newest schema of each op that has a rule or a counter, and that the ONNX standard does not define."""
    ours = {(each.domain, each.op_type) for each in (*shapes.onnxlens_shape_rules(), *counters.onnxlens_mac_counters())}
    schemas = sorted(get_all_operator_schema(), key=lambda schema: schema.since_version)
    return {
        (schema.domain, schema.name): schema
        for schema in schemas
        if (schema.domain, schema.name) in ours and (schema.domain.startswith("com.") or ("", schema.name) in KNOWN)
    }


SCHEMAS = runtime_schemas()


def test_the_sweep_finds_the_runtime_s_ops():
    assert len(SCHEMAS) > 80


@pytest.mark.parametrize("op", SCHEMAS, ids="::".join)
def test_every_attribute_and_input_is_read_or_declared_harmless(op):
    schema, known = SCHEMAS[op], KNOWN[op]
    assert set(schema.attributes) <= {*known.attributes.split(), *known.only}
    assert {each.name for each in schema.inputs[known.inputs :]} <= set(REFUSED_INPUTS.get(schema.name, ()))


@pytest.mark.parametrize(
    ("node", "cause"),
    [("FusedMatMul<fold=1>(x, w)", "attribute 'fold'"), ("FusedMatMul(x, w, w)", "input 2")],
)
def test_what_a_later_runtime_adds_is_not_ignored(node, cause):
    report = onnxlens.cost(model(f"(float[2,3] x) => (y) {{y = com.microsoft.{node}}}", w=(3, 5)))
    assert not report.complete
    assert cause in str(report)
