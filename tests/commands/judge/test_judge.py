"""The judge's rules, on outputs that are made by hand."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import answers
import onnxlens
from answers import gate, metrics
from toys import floats, model, saved


def compared(expected, actual, **arguments):
    """Each is the outputs by name, with a row for each sample."""
    return answers.compared(expected, actual, **arguments).outputs


def passes(expected, actual, task=None, **asked):
    """Scores are taken to compete, and anything else to be values."""
    named = task or [f"{name}={'classification' if name == 'logits' else 'values'}" for name in expected]
    return gate(expected, actual, task=named, min={"sqnr_db": -200, **asked}).passed


def test_a_wrong_length_lowers_the_cosine():
    (found,) = compared({"y": floats(3, 8)}, {"y": floats(3, 8) / 2})
    assert found.cosine == pytest.approx(1 - 0.5**2 / 2)


def test_one_number_has_an_error():
    (found,) = compared({"y": np.float32([[4000]])}, {"y": np.float32([[2048]])})
    assert found.cosine == pytest.approx(1 - (1952 / 4000) ** 2 / 2)


def test_one_number_near_zero_is_held_to_the_typical_size():
    wanted = np.float32([[1], [-1], [1e-6]])
    assert passes({"y": wanted}, {"y": wanted + 1e-4})


def test_scores_are_compared_about_their_mean():
    wanted, got = floats(2, 100) - 60, floats(2, 100)[::-1] - 60
    found = metrics({"logits": wanted}, {"logits": got}, task="classification")
    assert found["cosine"] < 0.2
    assert found["top1"] == 0


def test_a_near_tie_does_not_decide_the_cosine_of_two_logits():
    wanted = np.float32([[4, -4]] * 30 + [[0.02, -0.02]])
    assert passes({"logits": wanted}, {"logits": wanted + np.float32([0.05, -0.05])}, cosine=0.99)


def test_nor_does_one_that_common_noise_tips():
    wanted = np.float32([[4, -4]] * 30 + [[0.02, -0.02]])
    assert passes({"logits": wanted}, {"logits": wanted - np.float32([0.05, -0.05])}, cosine=0.99)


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
    assert metrics({"y": wanted}, {"y": got}, task="values")["small_channels"] == 0


def test_a_cache_does_not_outvote_the_logits():
    logits, cache = floats(24, 50), floats(24, 2, 8)

    def passes_with(new_cache, new_logits):
        sides = ({"present.0.key": cache, "logits": logits}, {"present.0.key": new_cache, "logits": new_logits})
        return passes(*sides, task="classification", cosine=0.99)

    assert passes_with(cache * 1.3, logits)
    assert not passes_with(cache * 0, logits)
    assert not passes_with(cache, -logits)


def test_a_mask_is_left_out_unless_it_is_lost():
    wanted = np.where(np.arange(20) < 15, floats(2, 20), np.float32(-1e9))
    assert compared({"y": wanted}, {"y": np.maximum(wanted, -65504)})[0].cosine == 1
    assert compared({"y": wanted}, {"y": np.maximum(wanted, -9)})[0].problem == "has lost its mask"


def test_nothing_to_compare_does_not_pass():
    nothing = {"y": np.full((2, 4), np.nan, np.float32)}
    assert not passes(nothing, nothing)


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


@settings(max_examples=30, deadline=None)
@given(OUTPUTS, st.sampled_from(list(DAMAGES)), st.sampled_from(["y", "logits"]), st.integers(0, 5), st.data())
def test_damage_to_an_intact_sample_never_improves_a_verdict(output, damage, name, row, data):
    wanted = made(*output)
    noisy = wanted + made(1000, *output[1:]) * np.float32(data.draw(st.sampled_from([0, 0.01, 0.3])))
    noisy[row] = wanted[row]
    damaged, part = noisy.copy(), (row, ..., slice(data.draw(st.integers(1, wanted.shape[-1]))))
    damaged[part] = DAMAGES[damage](noisy[part], data.draw(st.floats(0, 100)))
    for asked in {}, {"cosine": 0.999}, {"sqnr_db": 30}:
        before, after = (passes({name: wanted}, {name: got}, **asked) for got in (noisy, damaged))
        assert before or not after


@settings(max_examples=30, deadline=None)
@given(OUTPUTS, st.sampled_from(list(DAMAGES)), st.integers(0, 5))
def test_gross_damage_to_one_sample_of_values_fails(output, damage, row):
    wanted = made(*output)
    wanted[row] = np.copysign(abs(wanted).max(), wanted[row])
    damaged = wanted.copy()
    damaged[row] = DAMAGES[damage](wanted[row], 1)
    assert not passes({"y": wanted}, {"y": damaged})


@settings(max_examples=30, deadline=None)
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
    assert report.verification.coverage.samples == 4


def test_a_row_that_a_stack_repeats_counts_once():
    stack = {"x": rows(12)["x"].repeat(2, axis=0)}
    options = {"static": True, "min_cosine": 0.9}
    coverage = onnxlens.transform(LINEAR, "quantize", options=options, inputs=stack).verification.coverage
    assert coverage.samples == coverage.tuning_samples == 6


def test_nothing_passes_if_every_held_out_row_has_tuned():
    proto = model("(float[2,64] x) => (float[2,32] features) {features = MatMul(x, w)}", w=(64, 32))
    inputs = [{"x": np.r_[rows(1, seed)["x"], rows(1, seed + 1)["x"]]} for seed in range(9)]
    with pytest.raises(onnxlens.OnnxLensError, match="two batches with different rows"):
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
    assert metrics({"tags": wanted}, {"tags": 0 * wanted})["top1"] == 0.97
    assert "rare_labels 0%" in gate({"tags": wanted}, {"tags": 0 * wanted}, min={"top1": 0.95}).failures[0]
    nearly = wanted.copy()
    nearly[0, :3] = 0
    assert gate({"tags": wanted}, {"tags": nearly}, min={"top1": 0.95}).passed


@pytest.mark.parametrize("centres", [[290], [290, 50, 1000]])
def test_a_constant_is_no_forecast(centres):
    swings = np.float32([[3], [-3]] * 8)
    wanted = np.float32(centres) + swings
    found = metrics({"y": wanted}, {"y": wanted - swings}, task="values")
    assert found["cosine"] > 0.999
    assert found["variation"] == pytest.approx(0)
    assert not passes({"y": wanted}, {"y": wanted - swings}, cosine=0.999)
    assert passes({"y": wanted}, {"y": wanted + swings / 10})
    assert passes({"y": wanted}, {"y": wanted - swings}, variation=0)


def test_nor_is_one_that_is_always_too_warm():
    wanted = np.float32([[293], [287]] * 8)
    assert metrics({"y": wanted}, {"y": wanted + 2})["variation"] == pytest.approx(1 - 2**2 / 3**2)


@pytest.mark.parametrize("steps", [12, 24])
def test_nor_a_series_that_is_always_too_high(steps):
    wanted = np.tile(np.float32([[1016], [1010]] * 8), steps)
    assert metrics({"y": wanted}, {"y": wanted + 2})["variation"] == pytest.approx(1 - 2**2 / 3**2)


@pytest.mark.parametrize(("rate", "swing"), [(4, 0.5), (0.05, 0.01)])
def test_a_price_does_not_hide_the_rate_beside_it(rate, swing):
    swings = np.float32([[1], [-1]] * 8)
    wanted = np.float32([3e5, rate]) + swings * np.float32([6e4, swing])
    flat = wanted.copy()
    flat[:, 1] = rate
    assert metrics({"y": wanted}, {"y": flat})["variation"] == pytest.approx(0, abs=1e-3)
    assert passes({"y": wanted}, {"y": wanted * 1.001})


def test_samples_that_hardly_differ_show_no_variation():
    wanted = np.float32([[290.01], [289.99]] * 8)
    assert passes({"y": wanted}, {"y": wanted.astype(np.float16)})


def test_probabilities_near_zero_are_no_part_of_their_own():
    wanted = np.tile(np.float32([0.5, 0.5, *[1e-5] * 30]), (16, 1))
    got = np.tile(np.float32([0.5, 0.5, *[2e-5] * 30]), (16, 1))
    assert gate({"y": wanted}, {"y": got}).passed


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
    assert "keeps 0 of 20 labels" in onnxlens.check(**models, min={"cosine": 0.99}).failures[0]
    assert onnxlens.check(**models, min={"cosine": 0.99}, judge=["f"]).passed


def test_the_headline_gives_the_figure_that_decides():
    text = "(float[n,64] x) => (float[n,64] logits) {{logits = {}(x)}}"
    sample = {
        "x": np.eye(64, dtype=np.float32)[:10] * np.float32([1] * 9 + [-1])[:, None] + np.float32([0] * 63 + [0.5])
    }
    report = onnxlens.diff(model(text.format("Identity")), model(text.format("Abs")), run=True, inputs=sample)
    assert "9 of 10 labels kept" in report.title


def test_nan_may_stand_for_a_missing_value():
    text = "(float[n,64] x) => (features) {gone = IsNaN(x) filled = Where(gone, zero, x) features = MatMul(filled, w)}"
    inputs = rows(20)
    inputs["x"][::3, 5] = np.nan
    report = onnxlens.transform(model(text, w=(64, 32), zero=np.float32(0)), "quantize", inputs=inputs)
    assert report.verification.status == "verified"


def test_points_that_make_one_cloud_are_one_sample():
    proto = model("(float[points,64] x) => (y) {mean = ReduceMean(x, first) y = Sub(x, mean)}", first=[0])
    assert onnxlens.diff(proto, proto, run=True, inputs=rows(20)).outputs.coverage.samples == 1


CLASSIFIER = model("(float[n,64] x) => (float[n,32] logits) {logits = MatMul(x, w)}", w=(64, 32))


def test_a_floor_that_the_samples_cannot_show():
    sure = {
        "x": rows(120)["x"] + 3 * np.random.default_rng(0).standard_normal((64, 32), np.float32).T[np.arange(120) % 32]
    }
    with pytest.raises(onnxlens.UsageError, match=r"It takes 100 held-out answers .* give 60. Give about 200 samples"):
        onnxlens.transform(CLASSIFIER, "quantize", inputs=sure, options={"min": {"top1": "99%"}})
    assert (
        onnxlens.transform(CLASSIFIER, "quantize", inputs=sure, options={"min": {"top1": "98%"}}).verification.goal
        == "98% of labels"
    )


def test_a_few_labels_do_not_pass_without_close_numbers():
    def passes_on(count):
        scores = np.eye(25, dtype=np.float32)[:count]
        return gate({"logits": scores}, {"logits": 3 * scores}, task="classification").passed

    assert (passes_on(24), passes_on(25)) == (False, True)


POOLING = """(int64[n,s] ids, int64[n,s] mask) => (float[n,32] NAME) {h = Gather(table, ids) p = MatMul(h, w)
    m = Cast<to=1>(mask) u = Unsqueeze(m, two) kept = Mul(p, u) NAME = ReduceSum<keepdims=0>(kept, one)}"""


def encoder(name="embedding", loud=1):
    """Its padding token is `loud` times as large as the others."""
    table = floats(100, 32) * np.float32([loud] + [1] * 99)[:, None]
    return model(POOLING.replace("NAME", name), table=table, w=(32, 32), one=[1], two=[2])


def sentences(count, seed=0):
    random = np.random.default_rng(seed)
    lines = (random.integers(1, 100, (1, random.integers(3, 9))) for _ in range(count))
    return [{"ids": ids, "mask": np.ones_like(ids)} for ids in lines]


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from(["embedding", "logits", "y"]),
    st.sampled_from([1, 60]),
    st.sampled_from([{}, {"scales": "tensor"}, {"static": True}, {"bits": 4}]),
    st.sampled_from([0.9, 0.99, 0.9995]),
    st.integers(0, 9),
)
def test_what_transform_saves_check_passes(name, loud, options, cosine, seed):
    original, inputs, floor = encoder(name, loud), sentences(24, seed), {"cosine": cosine}
    try:
        result = onnxlens.transform(original, "quantize", inputs=inputs, options={**options, "min": floor}).to_proto()
    except onnxlens.VerificationError:
        return
    assert onnxlens.check(result, baseline=original, inputs=inputs, min=floor).failures == ()


def test_a_quantized_embedding_does_not_feel_its_neighbours():
    def report(**options):
        result = onnxlens.transform(encoder(loud=60), "quantize", inputs=sentences(24), options=options, verify=False)
        return onnxlens.check(
            result.to_proto(), baseline=encoder(loud=60), inputs=sentences(24), min={"cosine": 0.999}, batch=4
        )

    assert report().passed
    assert "in padded batches of 4, outputs are as they are alone" in report().verification.coverage.notes
    assert "in padded batches of 4, 'embedding' has cosine" in report(scales="tensor").failures[0]


def test_a_batch_is_timed_as_it_was_asked_for():
    report = onnxlens.diff(encoder(), encoder(), profile=True, seconds=0.1, inputs=sentences(9), batch=5)
    assert report.profile.before.input_shapes["ids"][0] == 5
    with pytest.raises(onnxlens.UsageError, match="batch is open"):
        gate({"y": floats(4, 4)}, {"y": floats(4, 4)}, batch=5)


def test_a_branch_that_no_sample_takes_is_not_converted_and_not_verified():
    branches = "then_branch = t () => (float[n,32] a) {[taken] a = MatMul(x, u)}, else_branch = e () => (float[n,32] b) {[other] b = MatMul(x, v)}"
    proto = model(
        f"(float[n,64] x, bool c) => (float[n,32] features) {{features = If(c) <{branches}>}}", u=(64, 32), v=(64, 32)
    )
    arguments = {"inputs": rows(12), "values": {"c": True}}
    assert onnxlens.transform(proto, "quantize", **arguments).applied[0].left_alone == {
        "no sample takes its branch": ("other",)
    }
    whole = onnxlens.transform(proto, "quantize", verify=False).to_proto()
    assert (
        "No sample takes the else_branch"
        in onnxlens.check(whole, baseline=proto, min={"cosine": 0.9}, **arguments).failures[0]
    )


def test_agree_is_called_once_for_each_sample(tmp_path):
    script = f"""
import numpy
def samples():
    yield {{"x": numpy.arange(640, dtype="f").reshape(10, 64)}}
def agree(before, after):
    with open({str(tmp_path / "calls")!r}, "a") as file:
        print(len(before["features"]), file=file)
    return 1
"""
    (tmp_path / "s.py").write_text(script)
    assert onnxlens.check(LINEAR, baseline=LINEAR, inputs=tmp_path / "s.py", min={"agree": 1}).passed
    assert (tmp_path / "calls").read_text().split() == ["1"] * 10


def test_the_advice_on_too_few_samples_allows_for_calibration():
    with pytest.raises(onnxlens.UsageError, match=r"Give about 100 samples \(twice as many for `quantize`"):
        onnxlens.transform(CLASSIFIER, "quantize", inputs=rows(64), options={"min": {"top1": "99%"}})


def test_renamed_positions_count_on_in_the_long_input():
    text = """(float[1,n,4] x, int64[1,n] position_ids) => (float[1,n,4] y)
        {seen = Min(position_ids, last) placed = Gather(table, seen) y = Add(x, placed)}"""
    table = np.random.default_rng(0).standard_normal((64, 4), np.float32)
    rename = {"rename": {"position_ids": "places"}}
    whole, cut = (
        onnxlens.transform(model(text, table=table, last=np.int64(last)), "interface", options=rename).to_proto()
        for last in (63, 15)
    )
    inputs = [{"x": np.full((1, 8, 4), n / 100, np.float32), "places": np.arange(8)[None]} for n in range(8)]
    assert onnxlens.check(whole, baseline=whole, inputs=inputs, min={"cosine": 0.99}).passed
    assert "long" in onnxlens.check(cut, baseline=whole, inputs=inputs, min={"cosine": 0.99}).failures[0]
