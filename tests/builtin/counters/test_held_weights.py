"""Weights that are packed, or held in attributes, and the ops of ai.onnx.ml."""

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.testing import assert_counter, assert_shape_rule
from toys import model, saved

MS, ML = "com.microsoft", "ai.onnx.ml"
STUMP = """
    nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0], nodes_values=[0.5,0.0,0.0],
    nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0]
"""
LEAVES = "{0}_treeids=[0,0], {0}_nodeids=[1,2], {0}_ids=[0,1], {0}_weights=[1.0,1.0]"
SIX = "[1.0,2.0,3.0,4.0,5.0,6.0]"
CLASSICAL = [
    (
        "float[n,2]",
        f"y, p = {ML}.LinearClassifier<coefficients={SIX}, intercepts=[0.0,0.0,0.0], classlabels_ints=[0,1,2]>(x)",
    ),
    (
        "float[n,2]",
        f'y, p = {ML}.LinearClassifier<coefficients=[1.0,2.0], intercepts=[0.0], classlabels_strings=["a","b"]>(x)',
    ),
    ("float[n,2]", f"y = {ML}.LinearRegressor<coefficients={SIX}, targets=3>(x)"),
    (
        "float[n,2]",
        f"y = {ML}.SVMRegressor<coefficients=[1.0,1.0,1.0], support_vectors={SIX}, n_supports=3, rho=[0.0], kernel_params=[1.0,0.0,1.0]>(x)",
    ),
    (
        "float[n,2]",
        f"""y, p = {ML}.SVMClassifier<coefficients={SIX}, support_vectors={SIX}, vectors_per_class=[1,1,1],
        rho=[0.0,0.0,0.0], kernel_params=[1.0,0.0,1.0], classlabels_ints=[0,1,2]>(x)""",
    ),
    (
        "float[n,2]",
        f"y, p = {ML}.TreeEnsembleClassifier<{STUMP}, {LEAVES.format('class')}, classlabels_int64s=[0,1]>(x)",
    ),
    ("float[n,2]", f"y = {ML}.TreeEnsembleRegressor<{STUMP}, {LEAVES.format('target')}, n_targets=2>(x)"),
    ("double[n,2]", f"y = {ML}.Scaler<offset=[0.0,0.0], scale=[1.0,1.0]>(x)"),
    ("int64[n,2]", f'y = {ML}.Normalizer<norm="L1">(x)'),
    ("float[n,2]", f"y = {ML}.Binarizer(x)"),
    ("float[n,2]", f"y = {ML}.Imputer<imputed_value_floats=[0.0]>(x)"),
    ("int64[n,2]", f"y = {ML}.OneHotEncoder<cats_int64s=[0,1,2]>(x)"),
    ("int64[n]", f"y = {ML}.LabelEncoder<keys_int64s=[0], values_floats=[1.0]>(x)"),
    ("int64[n]", f'y = {ML}.CategoryMapper<cats_int64s=[0], cats_strings=["a"]>(x)'),
    ("float[n,2]", f"y = {ML}.FeatureVectorizer<inputdimensions=[2,2]>(x, x)"),
    ("float[n,2]", f"i = Constant<value_ints=[1,0,1]>() y = {ML}.ArrayFeatureExtractor(x, i)"),
]


def classical(port, node):
    proto = model(f"({port} x) => (y) {{ {node} }}")
    proto.opset_import.add(domain=ML, version=3)
    return proto


@pytest.mark.parametrize(("port", "node"), CLASSICAL)
def test_classical_ops_have_the_runtime_s_shapes(port, node):
    assert_shape_rule(proto := classical(port, node), dims={"n": 5})
    assert onnxlens.cost(proto).complete


def test_a_linear_model_counts_its_coefficients():
    report = onnxlens.cost(classical(*CLASSICAL[0]), dims={"n": 5})
    assert (report.macs, report.parameters, report.weight_bytes) == (5 * 6, 6 + 3, 4 * 9)


def test_a_tree_counts_its_tables():
    report = onnxlens.cost(classical(*CLASSICAL[6]))
    assert report.macs == 0
    assert report.parameters >= 3 + 2  # thresholds and leaves
    assert report.weight_bytes >= 4 * (3 + 2) + 8 * (5 * 3 + 3 * 2)


def test_an_uncounted_op_may_hide_weights():
    report = onnxlens.cost(model(f"(float[2] x) => (y) {{y = com.example.Forest<table={SIX}>(x)}}"))
    assert {"parameters", "weight_bytes"} <= set(report.lower_bounds)


def test_a_compiled_context_is_uncounted_and_its_file_is_in_the_size(tmp_path):
    call = f'{MS}.EPContext<embed_mode=0, ep_cache_context="context.bin">(x)'
    path = saved(model(f"(float[2] x) => (float[2] y) {{y = {call}}}"), tmp_path / "model.onnx")
    (tmp_path / "context.bin").write_bytes(bytes(5000))
    report = onnxlens.cost(path)
    assert "compiled for a provider" in report.uncounted[0].reason
    assert {"macs", "parameters"} <= set(report.lower_bounds)
    assert onnxlens.check(path, max={"model_bytes": 1}).results[0].value == 5000 + path.stat().st_size


def test_experts_cost_those_that_are_chosen():
    proto = model(
        f'(float[n,16] x, float[n,4] r) => (y) {{y = {MS}.MoE<k=2, activation_type="relu">(x, r, up, "", down)}}',
        up=(4, 32, 16),
        down=(4, 16, 32),
    )
    assert_shape_rule(proto, dims={"n": 5})
    assert_counter(proto, 5 * 2 * (2 * 16 * 32), dims={"n": 5})


def test_packed_experts_count_by_logical_element():
    proto = model(
        f'(float[5,16] x, float[5,4] r) => (y) {{y = {MS}.QMoE<k=2, expert_weight_bits=4>(x, r, up, s, "", down, t)}}',
        up=np.ones((4, 32, 8), np.uint8),
        down=np.ones((4, 16, 16), np.uint8),
        s=(4, 32),
        t=(4, 16),
    )
    report = onnxlens.cost(proto)
    assert (report.macs, report.parameters) == (5 * 2 * (2 * 16 * 32), 4 * (2 * 16 * 32 + 32 + 16))


def test_a_packed_matrix_that_is_not_transposed_swaps_its_sides():
    proto = model(
        f"(float[n,7] x) => (y) {{y = {MS}.MatMulBnb4<K=32, N=7, block_size=32, quant_type=1, transB=0>(x, k, s)}}",
        k=np.ones(112, np.uint8),
        s=(7,),
    )
    assert_shape_rule(proto, dims={"n": 5})
    assert_counter(proto, 5 * 7 * 32, dims={"n": 5})


@pytest.mark.skipif(not onnx.defs.has("Unpack"), reason="these ops are newer than this onnx")
@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Unpack<bits=4>(packed, count)", {"packed": np.ones((2, 16), np.uint8), "count": 32}),
        ('DequantizePacked<format="gguf:q4_0", shape=[2,32]>(packed)', {"packed": np.ones(36, np.uint8)}),
    ],
)
def test_weights_that_a_node_unpacks_count_by_logical_element(node, weights):
    assert onnxlens.cost(model(f"() => (y) {{y = {node}}}", opset=29, **weights)).parameters == 64
