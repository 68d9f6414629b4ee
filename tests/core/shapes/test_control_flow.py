"""If, Loop, Scan and functions."""

import numpy as np
import onnx
import pytest
import sympy

import onnxlens
from toys import model

BRANCHES = model(
    """(float[2,3] x, bool c) => (y) {
        y = If<then_branch = t () => (float[2,5] a) {a = MatMul(x, small)},
               else_branch = e () => (float[2,7] b) {b = MatMul(x, large)}>(c)
    }""",
    small=(3, 5),
    large=(3, 7),
)


def loop(body, limit="n", **weights):
    return model(
        f"""(float[2,3] x, int64 n) => (y) {{
            y = Loop<body = b (int64 i, bool go, float[?,3] s) => (bool more, float[?,3] t) {{ {body} }}>
                ({limit}, yes, x)
        }}""",
        w=(3, 3),
        yes=True,
        **weights,
    )


STEADY = "more = Identity(go) t = MatMul(s, w)"
GROWING = "more = Identity(go) m = MatMul(s, w) t = Concat<axis=0>(m, x)"


def test_an_open_if_costs_its_dearer_branch_and_says_so():
    report = onnxlens.cost(BRANCHES, by="node", top=0)
    assert report.macs == sum(row.macs for row in report.breakdown) == 2 * 3 * 7
    assert report.parameters == 15 + 21
    assert "dearer branch" in report.assumptions[0]
    assert report.outputs[0].shape == (2, sympy.Symbol(report.symbols[0].name))


def test_a_decided_if_costs_its_branch():
    report = onnxlens.cost(BRANCHES, values={"c": True})
    assert (report.macs, report.assumptions, report.outputs[0].shape) == (2 * 3 * 5, (), (2, 5))


def test_what_one_branch_needs_is_not_asked_of_the_other():
    proto = model(
        """(float[2,k] x, bool c) => (y) {
            y = If<then_branch = t () => (a) {a = MatMul(x, w)}, else_branch = e () => (b) {b = Relu(x)}>(c)
        }""",
        w=(3, 5),
    )
    assert "k == 3 in the then_branch of 'y'" in onnxlens.cost(proto).assumptions
    assert onnxlens.cost(proto, dims={"k": 4}).macs == 0


def test_a_loop_multiplies_by_its_trips():
    assert onnxlens.cost(loop(STEADY), values={"n": 10**6}).macs == 18 * 10**6
    report = onnxlens.cost(loop(STEADY))
    assert report.macs == 18 * sympy.Symbol(report.symbols[0].name)


def test_a_loop_stops_when_its_condition_says():
    proto = loop("more = Less(i, three) t = MatMul(s, w)", three=np.int64(3))
    assert onnxlens.cost(proto, values={"n": 100}).macs == 18 * 4


def test_a_limit_is_not_the_trip_count_when_data_can_stop_the_loop():
    proto = loop("t = MatMul(s, w) m = ReduceMax<keepdims=0>(t) more = Less(m, one)", one=np.float32(1))
    assert onnxlens.cost(proto, values={"n": 100}).symbols[0].origin == "data"


def test_growing_state_is_followed_trip_by_trip_or_left_uncounted():
    assert onnxlens.cost(loop(GROWING), values={"n": 3}).macs == (2 + 4 + 6) * 9
    (uncounted,) = onnxlens.cost(loop(GROWING)).uncounted
    assert "changes shape" in uncounted.reason


def test_scan_runs_once_for_each_slice():
    proto = model(
        """(float[3] h, float[3,T] x) => (last, all) {
            last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], body = b (float[3] s, float[3] v) => (t, o) {
                a = Add(s, v) t = MatMul(a, w) o = Identity(t)
            }>(h, x)
        }""",
        w=(3, 3),
    )
    report, length = onnxlens.cost(proto), sympy.Symbol("T")
    assert (report.macs, report.outputs[1].shape) == (9 * length, (length, 3))


FUNCTIONS = """
    <domain: "local", opset_import: ["" : 18]>
    Inner <step: ints = [2]> (a) => (b) {
        k = Constant<value = float[1,1,3] {1,2,3}>() b = Conv<strides: ints = @step>(a, k)
    }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Outer <by> (a) => (b) {b = local.Inner<step: ints = @by>(a)}
"""


def test_functions_pass_attributes_on_and_keep_their_defaults():
    report = onnxlens.cost(
        model("(float[1,1,11] x) => (y, z) {y = local.Outer(x) z = local.Outer<by=[4]>(x)}" + FUNCTIONS)
    )
    assert report.macs == 5 * 3 + 3 * 3
    assert (dict(report.op_counts), report.parameters) == ({"local::Outer": 2}, 3)


@pytest.mark.skipif(not onnx.defs.has("FlexAttention", "ai.onnx.preview"), reason="needs a newer onnx")
def test_a_schema_function_without_a_counter_is_looked_into():
    proto = model("(float[1,2,3,4] q, float[1,2,5,4] k) => (y) {y = ai.onnx.preview.FlexAttention(q, k, k)}", 26)
    proto.opset_import.add(domain="ai.onnx.preview", version=1)
    report = onnxlens.cost(proto)
    assert (report.macs, report.complete) == (2 * 3 * 5 * (4 + 4), True)


@pytest.mark.parametrize(
    ("proto", "values", "macs"),
    [(BRANCHES, {"c": True}, 2 * 3 * 5), (loop(GROWING, "m2", m2=np.int64(3)), {}, (2 + 4 + 6) * 9)],
)
def test_a_run_agrees_with_inference(proto, values, macs):
    assert onnxlens.cost(proto, values=values, run=True).macs == macs


def test_a_loop_that_never_runs_asks_nothing_of_the_sizes():
    proto = model(
        """(float[n,3] x, int64 trips) => (y) {
            y = Loop<body = b (int64 i, bool go, float[?,3] s) => (bool more, float[?,3] t) {
                more = Identity(go) first = Squeeze(x, zero) t = Add(s, first)
            }>(trips, "", x)
        }""",
        zero=[0],
    )
    assert onnxlens.cost(proto, dims={"n": 5}, values={"trips": 0}).complete
    assert onnxlens.cost(proto).assumptions == ("n == 1 in the body of 'y'",)


def test_a_sweep_takes_the_branch_that_each_size_decides():
    proto = model(
        """(float[n,8] x) => (y) {
            s = Shape<end=1>(x) c = Greater(s, four)
            y = If<then_branch = t () => (a) {a = MatMul(x, w)}, else_branch = e () => (b) {b = Relu(x)}>(c)
        }""",
        four=[4],
        w=(8, 8),
    )
    assert [row.macs for row in onnxlens.sweep(proto, "n", [2, 5]).rows] == [0, 5 * 64]


def test_a_subgraph_that_is_not_walked_is_not_free():
    proto = model(
        "(float[4] x) => (float[4] y) {y = com.example.Odd<body = b () => (a) {a = MatMul(x, w)}>(x)}", w=(4, 9)
    )
    report = onnxlens.cost(proto)
    assert {"peak_activation_bytes", "memory_traffic_bytes"} <= set(report.lower_bounds)
    assert [(row.name, row.parameters) for row in report.breakdown] == [("com.example::Odd", 36)]


def test_deeply_nested_loops_with_counters_are_not_expanded():
    body = "t0 = MatMul(s0, w) c0 = Add(k0, one)"
    for n in range(25):
        head = f"b (int64 i{n}, bool g{n}, float[2,2] s{n}, int64 k{n}) => (bool g{n}, t{n}, c{n})"
        body = f't{n + 1}, c{n + 1} = Loop<body = {head} {{ {body} }}>(three, "", s{n + 1}, one)'
    proto = model(f"(float[2,2] s25) => (t25) {{ {body} }}", w=(2, 2), one=np.int64(1), three=np.int64(3))
    assert onnxlens.cost(proto).macs == 8 * 3**25
