"""Faults that the given samples, sizes or files do not show by themselves."""

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens_commands.timing.clock import Speedup
from toys import model, saved

POOLED = """(int64[n,length] ids, int64[n,length] mask) => (float[n,8] features) {{
    words = Gather(table, ids) size = Shape<start=1>(ids) places = Slice(positions, zero, size) sum = Add(words, places)
    weights = Cast<to=1>({}) column = Unsqueeze(weights, last) kept = Mul(sum, column) features = ReduceSum<keepdims=0>(kept, one)
}}"""
SAMPLES = [{"ids": np.arange(1, length)[None], "mask": np.ones((1, length - 1), int)} for length in (4, 7)]


def pooled(positions=100, mask="mask"):
    text = POOLED.format(mask).replace("weights =", "all = Equal(mask, mask) weights =")
    table = np.random.default_rng(0).standard_normal((120, 8), np.float32)
    return model(text, table=table[:20], positions=table[20 : 20 + positions], zero=[0], one=[1], last=[-1])


def gate(proto):
    return onnxlens.check(proto, baseline=pooled(), min={"cosine": 0.99}, inputs=SAMPLES)


def test_a_sound_model_passes_on_inputs_made_from_the_samples():
    assert gate(pooled()).passed
    assert gate(pooled()).variants == ("padded", "long")


def test_how_samples_were_read_and_how_they_were_run_share_one_section():
    inputs = [{**sample, "extra": np.zeros(1)} for sample in SAMPLES]
    report = onnxlens.check(pooled(), baseline=pooled(), min={"cosine": 0.99}, inputs=inputs)
    (samples,) = (section for section in report.sections() if section.title == "Samples")
    assert list(samples.lines) == [
        "'extra' is no input of the model, and is left out",
        "in padded batches of 8, outputs are as they are alone",
    ]


def test_a_model_that_ignores_its_mask():
    assert "in padded batches of 8" in gate(pooled(mask="all")).failures[0]


def with_ports(proto, length="length", mask="mask"):
    text = onnx.printer.to_text(proto).replace("n,length", f"n,{length}")
    return onnx.parser.parse_model(text.replace("mask", mask))


@pytest.mark.parametrize(("length", "mask"), [(6, "mask"), ("length", "valid")])
def test_a_mask_of_fixed_length_or_by_another_name(length, mask):
    good, bad = (with_ports(pooled(mask=read), length, mask) for read in ("mask", "all"))
    inputs = [{"ids": np.arange(1, 7)[None], mask: np.ones((1, 6), int)}]
    assert onnxlens.check(good, baseline=good, min={"cosine": 0.99}, inputs=inputs).passed
    assert "padded" in onnxlens.check(bad, baseline=good, min={"cosine": 0.99}, inputs=inputs).failures[0]


def test_labels_that_change_with_padding():
    def counting(counted):
        text = f"all = Max(mask, one) label = ReduceSum<keepdims=0>({counted}, one)"
        return model(f"(int64[n,length] ids, int64[n,length] mask) => (int64[n] label) {{{text}}}", one=[1])

    report = onnxlens.check(counting("all"), baseline=counting("mask"), min={"top1": 0.99}, inputs=SAMPLES)
    assert "in padded batches of 8, 'label' keeps 0 of" in report.failures[0]


def test_a_signal_whose_length_is_its_last_axis():
    def placed(rows):
        text = "size = Shape<start=2>(x) places = Slice(table, zero, size) y = Add(x, places)"
        return model(f"(float[n,2,frames] x) => (y) {{{text}}}", table=np.ones(rows, np.float32), zero=[0])

    inputs = {"x": np.ones((1, 2, 10), np.float32)}
    report = onnxlens.check(placed(20), baseline=placed(60), min={"cosine": 0.99}, inputs=inputs)
    assert "On long inputs" in report.failures[0]


def test_a_model_that_fails_one_token_before_its_baseline():
    assert "On long inputs, the model does not run" in gate(pooled(positions=99)).failures[0]


def test_accuracy_has_a_baseline_of_its_own():
    limits = {"min": {"cosine": 0.99}, "max_increase": {"parameters": 0}, "inputs": SAMPLES}
    report = onnxlens.check(pooled(), baseline=pooled(positions=99, mask="all"), accuracy_baseline=pooled(), **limits)
    assert [(result.quantity, result.passed) for result in report.results] == [("parameters", False), ("cosine", True)]


def test_a_pointer_in_place_of_the_weights(tmp_path):
    proto = model("(float[1,256] x) => (y) {y = MatMul(x, w)}", w=(256, 256))
    path = saved(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").write_text("version 1\n")
    report = onnxlens.check(path, max={"model_bytes": "100KB"})
    assert report.results[0].value == path.stat().st_size + 4 * 256 * 256
    assert "m.data has only 10 bytes" in str(report)


@pytest.mark.parametrize(
    ("speedup", "passes", "is_unclear"),
    [((1, 0.95, 1.05), True, False), ((0.8, 0.7, 0.85), False, False), ((0.85, 0.7, 1), True, True)],
)
def test_a_measured_budget_fails_only_where_the_interval_shows_the_loss(speedup, passes, is_unclear, monkeypatch):
    monkeypatch.setattr("onnxlens_commands.profile.command.in_turns", lambda *_: ([[1.0], [1.0]], Speedup(*speedup)))
    proto = model("(float[4] x) => (y) {y = Neg(x)}")
    report = onnxlens.check(proto, baseline=proto, max_increase={"latency": "10%"}, profile=True)
    assert report.passed == passes
    assert ("Too noisy to tell" in str(report)) == is_unclear


def test_a_model_that_drops_the_end_of_a_long_input():
    def mean_of(most):
        text = """(int64[n,length] ids) => (float[n,20] features) {
            kept = Slice(ids, zero, most, one) words = Gather(table, kept) features = ReduceMean<keepdims=0>(words, one)}"""
        return model(text, table=np.eye(20, dtype=np.float32), zero=[0], one=[1], most=[most])

    inputs = [{"ids": np.int64([[1, 2, 3, 4]])}, {"ids": np.int64([[5, 6]])}]
    report = onnxlens.check(mean_of(256), baseline=mean_of(9999), min={"cosine": 0.99}, inputs=inputs)
    assert "on long inputs" in report.failures[0]


def test_a_floor_in_decibels_holds_on_padded_inputs():
    def leaking(share):
        text = "real = Cast<to=1>(mask) weights = Max(real, share) kept = Mul(x, weights) shifted = Add(kept, weights)"
        ports = "(float[n,length] x, int64[n,length] mask) => (float[n,1] features)"
        return model(f"{ports} {{{text} features = ReduceSum(shifted, one)}}", share=np.float32(share), one=[1])

    inputs = {"x": np.ones((1, 4), np.float32), "mask": np.ones((1, 4), int)}
    report = onnxlens.check(leaking(0.1), baseline=leaking(0), min={"sqnr_db": 40}, inputs=inputs)
    assert not report.passed
    assert report.results[0].value == pytest.approx(20 * np.log10(8 / (8 * 0.1)), abs=1e-3)


def test_a_length_that_is_fixed_on_purpose():
    inputs = [{"ids": np.arange(1, 7)[None], "mask": np.ones((1, 6), int)}]
    shapes = {"ids": (1, 6), "mask": (1, 6)}
    fixed = onnxlens.transform(pooled(), "fix-shapes", shapes=shapes).to_proto()
    limits = {"baseline": pooled(), "min": {"cosine": 0.99}, "inputs": inputs}
    assert not onnxlens.check(fixed, **limits).passed
    assert onnxlens.check(fixed, **limits, shapes=shapes).passed


def test_a_baseline_that_was_measured_on_other_data(tmp_path):
    text = "(float[8] x) => (y) {at = NonZero(x) rows = Cast<to=1>(at) t = Transpose(rows) y = MatMul(t, w)}"
    proto = model(text, w=(1, 4))
    full = {"x": np.ones(8, np.float32)}
    (tmp_path / "old.json").write_text(onnxlens.cost(proto, run=True, inputs=full).render("json"))
    limits = {"baseline": tmp_path / "old.json", "max_increase": {"macs": 0}, "run": True}
    assert onnxlens.check(proto, **limits, inputs=full).passed
    with pytest.raises(onnxlens.UsageError, match="measured on other contents of 'x'"):
        onnxlens.check(proto, **limits, inputs={"x": np.eye(8, dtype=np.float32)[0]})


def test_other_data_is_no_matter_where_it_decides_nothing(tmp_path):
    proto = model("(float[1,8] x) => (y) {y = MatMul(x, w)}", w=(8, 4))
    saved = onnxlens.cost(proto, run=True, inputs={"x": np.ones((1, 8), np.float32)})
    (tmp_path / "old.json").write_text(saved.render("json"))
    other = {"x": np.zeros((1, 8), np.float32)}
    assert onnxlens.check(
        proto, baseline=tmp_path / "old.json", max_increase={"macs": 0}, run=True, inputs=other
    ).passed
