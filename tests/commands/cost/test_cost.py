import dataclasses

import pytest
import sympy

import onnxlens
from toys import SAMPLE, evaluate, model, saved

HIDDEN = model(
    "(float[2,3] x) => (y) {a = MatMul(x, w) b = com.example.MatMul(a, w) c = Relu(b) y = MatMul(c, w)}", w=(3, 3)
)


def sample_macs(batch, height, width):
    h, w = (height + 1) // 2, (width + 1) // 2
    tokens = (h // 4) * (w // 4)
    per_token = 48 * 16 * 16 + 4 * 48 * 48 + 2 * 48 * tokens + 2 * 48 * 192
    return batch * (h * w * 16 * 27 + tokens * per_token + 48 * 10)


@pytest.mark.parametrize("sizes", [(1, 64, 64), (3, 161, 97)])
def test_the_sample_costs_what_its_layers_do(sizes):
    named = dict(zip(("batch", "height", "width"), sizes, strict=True))
    assert onnxlens.cost(SAMPLE, dims=named).macs == sample_macs(*sizes)
    assert evaluate(onnxlens.cost(SAMPLE).data()["totals"]["macs"], **named) == sample_macs(*sizes)


@pytest.mark.parametrize("by", ["op", "module", "node"])
@pytest.mark.parametrize("top", [0, 2])
def test_rows_add_up_to_the_totals(by, top):
    report = onnxlens.cost(SAMPLE, by=by, top=top)
    for name in "macs", "parameters", "weight_bytes", "memory_traffic_bytes":
        assert sympy.expand(sum(getattr(row, name) for row in report.breakdown) - getattr(report, name)) == 0


def test_rows_are_ranked_at_realistic_sizes():
    # At n = 1 the Gemm would come first.
    proto = model("(float[n] x, float[1,9] z) => (a, b) {a = MatMul(x, x) b = Gemm(z, w)}", w=(9, 9))
    report = onnxlens.cost(proto)
    assert ([row.name for row in report.breakdown], report.reference_sizes) == (["MatMul", "Gemm"], {"n": 128})


def test_modules_come_from_names_or_from_dynamo_metadata():
    proto = model("(float[3] x) => (y) {a = MatMul(x, w) y = MatMul(a, v)}", w=(3, 4), v=(4, 2))
    proto.graph.node[0].name = "/encoder/layer.0/query/MatMul"
    scopes = "['', 'encoder', 'encoder.layer.1', 'encoder.layer.1.key', 'linear_2']"
    proto.graph.node[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    rows = onnxlens.cost(proto, by="module", depth=2).breakdown
    assert [(row.name, row.macs) for row in rows] == [("encoder/layer.0", 12), ("encoder/layer.1", 8)]


def test_nodes_with_a_repeated_name_go_by_their_output():
    proto = model("(float[3] x) => (y) {[same] a = MatMul(x, w) [same] y = Relu(a)}", w=(3, 4))
    assert [row.name for row in onnxlens.cost(proto, by="node").breakdown] == ["a", "y"]


def test_an_unknown_op_is_named_with_what_it_hides():
    report = onnxlens.cost(HIDDEN)
    assert (report.macs, report.complete) == (18, False)
    assert [(entry.node, entry.op) for entry in report.uncounted] == [("b", "com.example::MatMul"), ("y", "MatMul")]
    assert "com.example::MatMul node 'b'" in report.uncounted[1].reason
    assert "≥ 18" in str(report)


def test_a_report_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        onnxlens.cost(HIDDEN).macs = 0


def test_a_sweep_has_a_row_for_each_size():
    report = onnxlens.sweep(SAMPLE, "height", [32, 65], dims={"batch": 2, "width": 48})
    assert [row.macs for row in report.rows] == [sample_macs(2, 32, 48), sample_macs(2, 65, 48)]


def test_a_sweep_refuses_a_size_that_the_model_cannot_run_at():
    proto = model("(float[n] x) => (y) {s = Shape(x) p = Slice(t, zero, s) y = MatMul(x, p)}", t=(512,), zero=[0])
    assert onnxlens.sweep(proto, "n", [512]).rows[0].macs == 512
    with pytest.raises(onnxlens.SizeError):
        onnxlens.sweep(proto, "n", [512, 513])


def test_a_size_applies_to_the_models_that_have_it_and_one_must(tmp_path):
    models = [SAMPLE, saved(HIDDEN, tmp_path / "hidden.onnx")]
    comparison = onnxlens.compare(models, dims={"batch": 1, "height": 64, "width": 64})
    assert [report.macs for report in comparison.reports] == [sample_macs(1, 64, 64), 18]
    with pytest.raises(onnxlens.UsageError, match="Did you mean 'batch'"):
        onnxlens.compare(models, dims={"bacth": 1})
