"""Accuracy on samples, the layer to blame, and gates."""

import math
import tracemalloc

import numpy as np
import pytest

import onnxlens
from toys import floats, model, saved


def offset(by, output="y"):
    return model(f"(float[n,2] x) => (float[n,2] {output}) {{ {output} = Add(x, by) }}", by=np.float32(by))


SAMPLES = [{"x": np.float32([[1.25, 0]])}, {"x": np.float32([[4, 0], [-4, 0], [0, 4]])}]


def test_figures_for_the_worst_sample_and_on_average():
    (found,) = onnxlens.diff(offset([0, 0]), offset([0, 2]), run=True, inputs=SAMPLES).outputs.outputs
    cosines = 0, 1 - 4 / 16 / 2, 1 - 4 / 16 / 2, 1 - 4 / 16 / 2  # an error of 2 on lengths of 1.25 and 4
    decibels = 10 * math.log10(1.25**2 / 4), *[10 * math.log10(16 / 4)] * 3
    assert (found.cosine, found.mean_cosine) == pytest.approx((cosines[0], sum(cosines) / 4))
    assert (found.sqnr_db, found.mean_sqnr_db) == pytest.approx((decibels[0], sum(decibels) / 4))
    assert (found.top1, found.mean_top1) == (0, 3 / 4)


def test_top1_has_no_meaning_for_an_embedding():
    models = offset([0, 0], "embedding"), offset([0, 2], "embedding")
    assert onnxlens.diff(*models, run=True, inputs=SAMPLES).outputs.outputs[0].top1 is None


def test_a_nan_is_not_hidden():
    assert onnxlens.diff(offset([0, 0]), offset([0, np.nan]), run=True, inputs=SAMPLES).outputs.worst("cosine") == 0


def test_padding_is_left_out():
    text = "(float[1,3,2] x, float[1,3] mask) => (float[1,3,2] y) {y = Add(x, by)}"
    models = (model(text, by=np.float32([[0], [0], [last]])) for last in (0, 9))
    sample = {"x": floats(1, 3, 2), "mask": [[1, 1, 0]]}
    assert onnxlens.diff(*models, run=True, inputs=sample, mask="mask").outputs.worst("cosine") == 1


def test_made_up_inputs_are_called_so():
    assert "tell little" in str(onnxlens.diff(offset([0, 0]), offset([0, 2]), run=True))


def test_samples_are_streamed(tmp_path):
    def peak(count):
        tracemalloc.start()
        onnxlens.diff(wide, wide, run=True, inputs=files[:count])
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    wide = model("(float[n,100000] x) => (y) {y = Neg(x)}")
    files = [tmp_path / f"{number}.npz" for number in range(64)]
    for number, file in enumerate(files):
        np.savez(file, x=floats(1, 100_000) + number)
    assert peak(64) < peak(32) + 5 * 400_000


def chain(second):
    text = (
        "(float[4,8] x) => (float[4,8] y) {[first] a = MatMul(x, u) [second] b = MatMul(a, v) [third] y = MatMul(b, u)}"
    )
    return model(text, u=floats(8, 8), v=second * floats(8, 8))


def test_a_layer_s_own_error_is_told_from_what_it_inherits():
    report = onnxlens.diff(chain(1), chain(1.1), run=True, by="node", inputs={"x": floats(4, 8)})
    figures = {layer.node: (layer.own_sqnr_db, layer.sqnr_db, layer.weight_sqnr_db) for layer in report.layers}
    assert report.layers[0].node == "second"
    assert figures["second"] == pytest.approx((20, 20, 20), abs=1e-3)  # a tenth of the amplitude
    assert figures["third"] == pytest.approx((200, 20, 200), abs=1e-3)
    assert "--exclude second" in str(report)


@pytest.mark.parametrize(
    ("floor", "code"), [("cosine=0", 0), ("cosine=0.01", 1), ("sqnr_db=-7dB", 0), ("top1=80%", 1), ("cosine=99", 2)]
)
def test_a_gate(floor, code, tmp_path, cli):
    old, new = saved(offset([0, 0]), tmp_path / "old.onnx"), saved(offset([0, 2]), tmp_path / "new.onnx")
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.savez(tmp_path / f"samples/{number}.npz", **sample)
    flags = {"cosi": ["--task=embedding"], "sqnr": ["--task=embedding", "--min=cosine=0"], "top1": []}[floor[:4]]
    assert cli("check", new, "--baseline", old, "--inputs", tmp_path / "samples", "--min", floor, *flags).code == code
    name, least = floor.split("=")
    others = {"cosine": 'task = "embedding"', "sqnr_db": 'task = "embedding"\nmin.cosine = 0', "top1": ""}[name]
    config = f'[tool.onnxlens]\nbaseline = "old.onnx"\ninputs = "samples"\ndims = {{n = 7}}\nmin.{name} = "{least}"\nmax.macs = 1\n{others}'
    (tmp_path / "pyproject.toml").write_text(config)
    assert cli("check", new, "--config", tmp_path / "pyproject.toml").code == code


def test_a_gate_refuses_made_up_inputs():
    with pytest.raises(onnxlens.UsageError, match="made-up inputs"):
        onnxlens.check(offset([0, 2]), baseline=offset([0, 0]), min={"cosine": 0.1})


@pytest.mark.parametrize(
    ("transform", "options", "rounding_db"),
    [("to-fp16", {}, 55), ("quantize", {}, 25), ("quantize", {"static": True}, 25)],
)
def test_layers_are_matched_across_conversions(transform, options, rounding_db):
    text = "(float[4,32] x) => (float[4,32] y) {[first] a = MatMul(x, u) r = Relu(a) [second] y = MatMul(r, v)}"
    before, sample = model(text, u=(32, 32), v=(32, 32)), {"x": floats(4, 32)}
    after = onnxlens.transform(before, transform, options=options, inputs=sample, verify=False).to_proto()
    layers = {layer.node: layer for layer in onnxlens.diff(before, after, run=True, by="node", inputs=sample).layers}
    for name in "first", "second":
        assert rounding_db < layers[name].own_sqnr_db < 100
        assert rounding_db < layers[name].weight_sqnr_db < 100


def test_layers_where_a_branch_names_its_result_as_its_if_does():
    branches = "then_branch = t () => (float[999] y) {y = Neg(x)}, else_branch = e () => (float[999] y) {y = Abs(x)}"
    proto = model(f"(float[999] x, bool c) => (float[999] y) {{[choice] y = If(c) <{branches}>}}")
    report = onnxlens.diff(proto, proto, run=True, by="node", inputs={"x": floats(999), "c": np.array(True)})
    assert [(layer.node, layer.own_sqnr_db) for layer in report.layers] == [("choice", 200)]
