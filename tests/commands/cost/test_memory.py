import numpy as np
import pytest

import onnxlens
from toys import evaluate, model


def test_a_value_lives_from_its_producer_to_its_last_reader():
    # At `c`: x (40), which `y` still needs, a (400), b (400) and c (400).
    proto = model(
        "(float[10] x) => (y) {a = MatMul(x, up) b = Relu(a) c = Add(a, b) d = MatMul(c, down) y = Add(d, x)}",
        up=(10, 100),
        down=(100, 10),
    )
    report = onnxlens.cost(proto)
    assert (report.peak_activation_bytes, report.peak_memory_bytes) == (1240, 1240 + 8000)
    assert (report.peak.node, report.peak.tensors) == ("c", {"a": 400, "b": 400, "c": 400, "x": 40})
    assert report.memory_traffic_bytes == 4440 + 800 + 1200 + 4440 + 120
    assert report.intensity == 4000 / 11000


@pytest.mark.parametrize("n", [0, 1, 8, 63, 64, 65, 500])
def test_the_symbolic_peak_is_right_on_both_sides_of_a_crossover(n):
    proto = model(
        """(float[n,4] x) => (y) {
            t = Transpose(x) s = MatMul(x, t) m = MatMul(s, x) h = MatMul(m, up) y = MatMul(h, down)
        }""",
        up=(4, 68),
        down=(68, 4),
    )
    formula = onnxlens.cost(proto).data()["totals"]["peak_activation_bytes"]
    assert evaluate(formula, n=n) == 4 * max(n * n + 8 * n, 72 * n)


def test_shape_reads_nothing_and_gather_reads_what_it_selects():
    proto = model("(int64[3] i) => (y, s) {y = Gather(table, i) s = Shape(y)}", table=(1000, 8))
    assert onnxlens.cost(proto).memory_traffic_bytes == (24 + 96 + 96) + 16


def test_derived_weights_are_apart_from_activations():
    proto = model(
        "(float[1,8] x) => (y) {d = DequantizeLinear(q, s) t = Transpose(d) y = MatMul(x, t)}",
        q=np.zeros((5, 8), np.int8),
        s=np.float32(1),
    )
    report = onnxlens.cost(proto)
    assert (report.derived_weight_bytes, report.peak_activation_bytes) == (160, 32 + 20)


def test_sub_byte_types_are_packed():
    assert onnxlens.cost(model("(float[7] x) => (y) {y = Cast<to=22>(x)}", 21)).peak_activation_bytes == 28 + 4


def test_a_subgraphs_peak_adds_to_what_is_live_at_its_node():
    branch = "b () => (o{0}) {{h{0} = MatMul(x, up) o{0} = MatMul(h{0}, down)}}".format
    proto = model(
        f"(float[2] x, bool c) => (y) {{y = If<then_branch = {branch(1)}, else_branch = {branch(2)}>(c)}}",
        up=(2, 50),
        down=(50, 2),
    )
    assert onnxlens.cost(proto).peak_activation_bytes == (8 + 1 + 8) + (200 + 8)


def test_an_unknown_size_makes_a_marked_lower_bound():
    report = onnxlens.cost(model("(float[4] x) => (y) {y = com.example.Odd(x)}"))
    assert {"peak_activation_bytes", "memory_traffic_bytes"} <= set(report.lower_bounds)
    assert "Peak activations  ≥ 16 B" in str(report)
