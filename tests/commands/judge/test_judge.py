"""The judge's rules, on outputs that are made by hand."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onnxlens
from onnxlens.model.load import load
from onnxlens.model.view import ModelView
from onnxlens_commands.judge.differences import Differences, Focus
from onnxlens_commands.judge.goals import Goal
from toys import floats, model, saved

USUAL = {"cosine": 0.98, "top1": 0.95}


def compared(expected, actual):
    """Each is the outputs by name, with a row for each sample."""
    ports = ", ".join(f"float[] {name}" for name in expected)
    nodes = " ".join(f"{name} = Neg(x)" for name in expected)
    graph = ModelView(load(model(f"(float[n,1] x) => ({ports}) {{{nodes}}}"))).graph
    differences = Differences(graph, Focus())
    differences.add({"x": np.zeros((len(next(iter(expected.values()))), 1))}, expected, actual)
    return differences.outputs


def overshoot(expected, actual, **asked):
    return Goal(asked, USUAL).demands(compared(expected, actual))[0].overshoot


def test_a_wrong_length_lowers_the_cosine():
    (found,) = compared({"y": floats(3, 8)}, {"y": floats(3, 8) / 2})
    assert found.cosine == pytest.approx(1 - 0.5**2 / 2)


def test_one_number_has_an_error():
    (found,) = compared({"y": np.float32([[4000]])}, {"y": np.float32([[2048]])})
    assert found.cosine == pytest.approx(1 - (1952 / 4000) ** 2 / 2)


def test_one_number_near_zero_is_held_to_the_typical_size():
    wanted = np.float32([[1], [-1], [1e-6]])
    assert overshoot({"y": wanted}, {"y": wanted + 1e-4}) < 1


def test_scores_are_compared_about_their_mean():
    wanted, got = floats(2, 100) - 60, floats(2, 100)[::-1] - 60
    (found,) = compared({"logits": wanted}, {"logits": got})
    assert found.cosine < 0.2
    assert found.decisions_kept == 0


def test_a_near_tie_does_not_decide_the_cosine_of_two_logits():
    wanted = np.float32([[4, -4]] * 30 + [[0.02, -0.02]])
    assert overshoot({"logits": wanted}, {"logits": wanted + np.float32([0.05, -0.05])}, cosine=0.99) < 1


def test_nor_does_one_that_common_noise_tips():
    wanted = np.float32([[4, -4]] * 30 + [[0.02, -0.02]])
    assert overshoot({"logits": wanted}, {"logits": wanted - np.float32([0.05, -0.05])}, cosine=0.99) < 1


def test_a_small_sample_that_alone_is_wrong_does():
    wanted, got = (np.float32([[100, 200, 300, 400]] * 30 + [[1, 2, 3, last]]) for last in (-4, 4))
    assert overshoot({"logits": wanted}, {"logits": got}, cosine=0.99) > 1


def test_a_tie_within_rounding_is_no_change():
    wanted = np.float32([[5, 5.001, 0], [5, 5.1, 0]])
    (found,) = compared({"logits": wanted}, {"logits": np.float32([[5.001, 5, 0], [5.1, 5, 0]])})
    assert (found.decisions_kept, found.decisions) == (1, 2)


def test_scores_that_are_all_equal_decide_nothing():
    (found,) = compared({"logits": np.float32([[3, 0, 0]])}, {"logits": np.zeros((1, 3), np.float32)})
    assert found.decisions_kept == 0


def test_kl():
    (found,) = compared({"logits": np.log([[0.5, 0.5]])}, {"logits": np.log([[0.9, 0.1]]) + 7})
    assert found.kl == pytest.approx(0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1))


@pytest.mark.parametrize("axis", [1, 2])
def test_scores_that_are_lost_beside_boxes(axis):
    scale = np.float32([640] * 4 + [1] * 2)
    wanted, got = (np.moveaxis(abs(floats(2, 9, 6)) * each, 2, axis) for each in (scale, scale * (scale > 1)))
    assert compared({"y": wanted}, {"y": got})[0].cosine == 0


def test_a_cache_does_not_outvote_the_logits():
    logits, cache = floats(24, 50), floats(24, 8)
    expected = {"present": cache, "logits": logits}
    assert overshoot(expected, {"present": cache * 1.3, "logits": logits}) < 1
    assert overshoot(expected, {"present": cache * 0, "logits": logits}) > 1
    assert overshoot(expected, {"present": cache, "logits": -logits}) > 1


def test_a_mask_is_left_out_unless_it_is_lost():
    wanted = np.where(np.arange(20) < 15, floats(2, 20), np.float32(-1e9))
    assert compared({"y": wanted}, {"y": np.maximum(wanted, -65504)})[0].cosine == 1
    assert compared({"y": wanted}, {"y": np.maximum(wanted, -9)})[0].problem == "has lost its mask"


def test_nothing_to_compare_does_not_pass():
    nothing = {"y": np.full((2, 4), np.nan, np.float32)}
    assert overshoot(nothing, nothing) == math.inf


DAMAGES = {
    "scaled": lambda part, size: part * (1 + size),
    "shrunk": lambda part, size: part / (1 + size),
    "shifted": lambda part, size: part + size * abs(part).max(),
    "dropped": lambda part, size: part * 0,
    "poisoned": lambda part, size: part * np.nan,
    "overflowed": lambda part, size: part * np.inf,
}
OUTPUTS = st.tuples(st.integers(0, 999), st.sampled_from([(6, 1), (6, 3), (6, 40), (6, 5, 20)]), st.integers(-6, 6))


def made(seed, shape, exponent):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32) * np.float32(10.0**exponent)


@given(
    OUTPUTS, st.sampled_from(list(DAMAGES)), st.sampled_from(["y", "logits", "scores"]), st.integers(0, 5), st.data()
)
def test_damage_to_an_intact_sample_never_improves_a_verdict(output, damage, name, row, data):
    wanted = made(*output)
    noisy = wanted + made(1000, *output[1:]) * np.float32(data.draw(st.sampled_from([0, 0.01, 0.3])))
    noisy[row] = wanted[row]
    damaged, part = noisy.copy(), (row, ..., slice(data.draw(st.integers(1, wanted.shape[-1]))))
    damaged[part] = DAMAGES[damage](noisy[part], data.draw(st.floats(0, 100)))
    for asked in {}, {"cosine": 0.999}, {"sqnr_db": 30}:
        before, after = (overshoot({name: wanted}, {name: got}, **asked) for got in (noisy, damaged))
        assert after > 1 or before <= 1


@given(OUTPUTS, st.sampled_from(list(DAMAGES)), st.integers(0, 5))
def test_gross_damage_to_one_sample_of_values_fails(output, damage, row):
    wanted = made(*output)
    wanted[row] = np.copysign(abs(wanted).max(), wanted[row])
    damaged = wanted.copy()
    damaged[row] = DAMAGES[damage](wanted[row], 1)
    assert overshoot({"y": wanted}, {"y": damaged}) > 1


@given(OUTPUTS, st.sampled_from(["y", "logits"]), st.integers(-20, 20))
def test_a_verdict_is_the_same_at_any_scale(output, name, doublings):
    wanted = made(*output[:2], 0)
    got = wanted + made(1000, output[1], -1)
    (plain,), (scaled,) = (compared({name: wanted * k}, {name: got * k}) for k in (1, np.float32(2.0**doublings)))
    assert scaled.cosine == pytest.approx(plain.cosine)
    assert scaled.decisions_kept == plain.decisions_kept


LINEAR = model("(float[n,64] x) => (float[n,32] features) {features = MatMul(x, w)}", w=(64, 32))


def rows(count, seed=0):
    return {"x": np.random.default_rng(seed).standard_normal((count, 64), np.float32)}


def test_the_rows_of_one_file_are_split_between_tuning_and_judging():
    report = onnxlens.transform(LINEAR, "quantize", options={"static": True}, inputs=rows(12))
    assert report.verification.coverage.samples == 6


@pytest.mark.parametrize("inputs", [rows(7), [rows(1)] * 12, {"x": rows(1)["x"].repeat(12, axis=0)}])
def test_too_few_different_samples_cannot_calibrate_and_judge(inputs):
    with pytest.raises(onnxlens.UsageError, match="at least 8 that differ"):
        onnxlens.transform(LINEAR, "quantize", options={"static": True}, inputs=inputs)


def test_a_copy_of_a_tuning_sample_does_not_judge():
    inputs = [rows(1, seed) for seed in range(8) for _ in range(2)]
    report = onnxlens.transform(LINEAR, "quantize", options={"static": True, "min_cosine": 0.9}, inputs=inputs)
    assert report.verification.coverage.samples == 8  # four, and their copies


def test_a_row_that_a_stack_repeats_counts_once():
    stack = {"x": rows(12)["x"].repeat(2, axis=0)}
    options = {"static": True, "min_cosine": 0.9}
    coverage = onnxlens.transform(LINEAR, "quantize", options=options, inputs=stack).verification.coverage
    assert coverage.samples == coverage.tuning_samples == 6


def test_nothing_passes_if_every_held_out_row_has_tuned():
    proto = model("(float[2,64] x) => (float[2,32] features) {features = MatMul(x, w)}", w=(64, 32))
    inputs = [{"x": np.r_[rows(1, seed)["x"], rows(1, seed + 1)["x"]]} for seed in range(9)]
    with pytest.raises(onnxlens.OnnxLensError, match="Every held-out sample repeats"):
        onnxlens.transform(proto, "quantize", options={"static": True}, inputs=inputs)


def test_a_fixed_window_may_share_its_padding_with_the_tuning_share():
    proto = model("(float[2,64] x) => (float[2,32] features) {features = MatMul(x, w)}", w=(64, 32))
    inputs = [{"x": np.r_[rows(1, seed)["x"], rows(1, 99)["x"]]} for seed in range(8)]
    coverage = onnxlens.transform(proto, "quantize", inputs=inputs).verification.coverage
    assert coverage.runs == coverage.samples == 4


def test_a_state_is_split_with_its_batch():
    text = (
        "(float[n,64] x, float[2,n,32] state) => (float[2,n,32] features) {h = MatMul(x, w) features = Add(h, state)}"
    )
    inputs = {**rows(12), "state": floats(2, 12, 32)}
    assert onnxlens.transform(model(text, w=(64, 32)), "quantize", inputs=inputs).verification.coverage.samples == 6


def test_rows_that_a_matrix_relates_are_never_taken_apart():
    text = "(float[n,64] x, float[n,n] near) => (float[n,32] features) {h = MatMul(x, w) features = MatMul(near, h)}"
    near = np.eye(2, dtype=np.float32)
    inputs = [{"x": np.r_[rows(1, seed)["x"], rows(1, 99)["x"]], "near": near} for seed in range(8)]
    assert onnxlens.transform(model(text, w=(64, 32)), "quantize", inputs=inputs).verification.coverage.runs == 4


def test_a_background_does_not_carry_the_verdict():
    wanted = np.zeros((4, 100), np.int64)
    wanted[:, :3] = 1, 2, 3
    (demand,) = Goal({}, USUAL).demands(compared({"tags": wanted}, {"tags": 0 * wanted}))
    assert demand.value == 0.97
    assert not demand.is_met
    assert "only 0 of the 12 rarer labels" in demand.finding
    nearly = wanted.copy()
    nearly[0, :3] = 0
    assert overshoot({"tags": wanted}, {"tags": nearly}) <= 1


@pytest.mark.parametrize("centres", [[290], [290, 50, 1000]])
def test_a_constant_is_no_forecast(centres):
    swings = np.float32([[3], [-3]] * 8)
    wanted = np.float32(centres) + swings
    (demand,) = Goal({"cosine": 0.999}).demands(compared({"y": wanted}, {"y": wanted - swings}))
    assert demand.value > 0.999
    assert not demand.is_met
    assert "1.0 times as much as it varies" in demand.finding
    assert overshoot({"y": wanted}, {"y": wanted + swings / 10}) < 1
    assert overshoot({"y": wanted}, {"y": wanted - swings}, cosine=0.5) < 1


def test_nor_is_one_that_is_always_too_warm():
    wanted = np.float32([[293], [287]] * 8)
    (found,) = compared({"y": wanted}, {"y": wanted + 6})
    assert found.variation_lost == pytest.approx(6**2 / 3**2)


@pytest.mark.parametrize("steps", [12, 24])
def test_nor_a_series_that_is_always_too_high(steps):
    wanted = np.tile(np.float32([[1016], [1010]] * 8), steps)
    (found,) = compared({"y": wanted}, {"y": wanted + 6})
    assert found.variation_lost == pytest.approx(6**2 / 3**2)


@pytest.mark.parametrize(("rate", "swing"), [(4, 0.5), (0.05, 0.01)])
def test_a_price_does_not_hide_the_rate_beside_it(rate, swing):
    swings = np.float32([[1], [-1]] * 8)
    wanted = np.float32([3e5, rate]) + swings * np.float32([6e4, swing])
    flat = wanted.copy()
    flat[:, 1] = rate
    (found,) = compared({"y": wanted}, {"y": flat})
    assert found.variation_lost == pytest.approx(1, 1e-3)
    assert overshoot({"y": wanted}, {"y": wanted * 1.001}) < 1


def test_boxes_are_held_to_their_size():
    wanted = np.tile(np.float32([400, 300, 30, 40, 0.5, 0.1])[:, None], (1, 1, 20))
    moved = wanted.copy()
    moved[:, 0] += 25
    (found,) = compared({"y": wanted}, {"y": moved})
    assert found.cosine == pytest.approx(1 - 25**2 / (30**2 + 40**2) / 2)


def test_samples_that_hardly_differ_show_no_variation():
    wanted = np.float32([[290.01], [289.99]] * 8)
    assert overshoot({"y": wanted}, {"y": wanted.astype(np.float16)}) < 1


def test_probabilities_near_zero_are_no_part_of_their_own():
    wanted = np.tile(np.float32([0.5, 0.5, *[1e-5] * 30]), (16, 1))
    got = np.tile(np.float32([0.5, 0.5, *[2e-5] * 30]), (16, 1))
    assert overshoot({"y": wanted}, {"y": got}) < 1


def test_a_sample_that_is_not_finite_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", **rows(1))
    np.savez(tmp_path / "b.npz", x=rows(1)["x"] * np.nan)
    with pytest.raises(onnxlens.UsageError, match=r"b\.npz has NaN"):
        onnxlens.transform(LINEAR, "quantize", inputs=tmp_path)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--rtol=0.1", "No such option"),
        ("--min=kl=0.1", "--max kl=0.1"),
        ("--max=kl=0.1", "No output has kl"),
        ("--min=top1=90%", "No output has top1"),
        ("--judge=feature", "Did you mean 'features'"),
    ],
)
def test_a_flag_that_would_do_nothing_is_an_error(flag, words, tmp_path, cli):
    np.savez(tmp_path / "a.npz", **rows(8))
    result = cli("transform", "quantize", saved(LINEAR, tmp_path / "m.onnx"), "--inputs", tmp_path / "a.npz", flag)
    assert result.code == 2
    assert words in result.err


def test_float16_is_judged_as_float16():
    text = "(float[1,4] x) => (float[1,4] y) {{h = Cast<to={}>(x) s = Mul(h, h) r = Sqrt(s) y = Cast<to=1>(r)}}"
    sample = {"x": np.full((1, 4), 300, np.float32)}
    report = onnxlens.check(model(text.format(10)), baseline=model(text.format(1)), min={"cosine": 0.9}, inputs=sample)
    assert "infinite in only one" in report.failures[0]


def test_a_gate_sees_labels_beside_the_floats_that_it_was_asked_of():
    text = "(float[n,64] x) => (int64[n] label, float[n,64] f) {{label = {}<axis=1, keepdims=0>(x) f = Relu(x)}}"
    models = {"model": model(text.format("ArgMin")), "baseline": model(text.format("ArgMax")), "inputs": rows(20)}
    assert "(0 of 20)" in onnxlens.check(**models, min={"cosine": 0.99}).failures[0]
    assert onnxlens.check(**models, min={"cosine": 0.99}, judge=["f"]).passed


def test_the_headline_gives_the_figure_that_decides():
    text = "(float[n,64] x) => (float[n,64] logits) {{logits = {}(x)}}"
    sample = {
        "x": np.eye(64, dtype=np.float32)[:10] * np.float32([1] * 9 + [-1])[:, None] + np.float32([0] * 63 + [0.5])
    }
    report = onnxlens.diff(model(text.format("Identity")), model(text.format("Abs")), run=True, inputs=sample)
    assert "9 of 10 labels kept" in report.title
