"""Which task an output is judged as, and where its samples and classes lie."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxlens
from answers import described, gate, metrics, samples_of, table_model
from toys import floats, model, run

CLASSES = 5
FAVOURED = np.float32([0, 0, 50, 0, 0])
ROWS = floats(40, 8)


def compared(before, after, x, **arguments):
    return onnxlens.diff(before, after, run=True, inputs={"x": x}, **arguments).outputs.outputs[0]


def task_of(source, inputs, **arguments):
    answers = onnxlens.check(source, baseline=source, inputs=inputs, **{"min": {"cosine": 0}, **arguments}).data()[
        "answers"
    ]
    return answers["task"], answers["task_from"]


@pytest.mark.parametrize(
    ("name", "last_op", "arguments", "expected"),
    [
        ("features", "Softmax", {"task": "values"}, ("values", "--task")),
        ("features", "Softmax", {}, ("embedding", "its name")),
        ("person_present", "Softmax", {}, ("classification", "the graph")),
        ("y", "Sigmoid", {}, ("multi-label", "the graph")),
        ("y", "Neg", {"min": {"top1": 0.5}}, ("classification", "the limit on top1")),
        ("y", "Neg", {"min": {"neighbours": 0.5}}, ("embedding", "the limit on neighbours")),
        ("hidden_features", "Neg", {}, ("classification, multi-label, values", "its shape alone")),
        ("logits", "Neg", {}, ("classification, multi-label", "its shape alone")),
    ],
)
def test_the_first_that_speaks_decides(name, last_op, arguments, expected):
    outputs = {name: floats(60, 8)}
    assert task_of(table_model(outputs, last_op), samples_of(outputs), **arguments) == expected


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "classification"),
        (
            {"architectures": ["BertForSequenceClassification"], "problem_type": "multi_label_classification"},
            "multi-label",
        ),
        ({"architectures": ["BertForSequenceClassification"], "problem_type": "regression"}, "values"),
    ],
)
def test_a_config_file(config, task, tmp_path):
    path = described(table_model({"logits": ROWS}), tmp_path, **config)
    assert task_of(path, samples_of({"logits": ROWS})) == (task, "config.json")


@settings(max_examples=15, deadline=None)
@given(st.sampled_from(["state_scores", "hidden_risk", "past_due", "my_embedding", "box_logit"]), st.floats(0, 0.3))
def test_an_unconventional_name_changes_no_verdict(name, noise):
    noisy = ROWS + np.float32(noise) * ROWS[::-1]
    assert gate({name: ROWS}, {name: noisy}).passed == gate({"y": ROWS}, {"y": noisy}).passed


def test_a_refusal_names_the_task_that_failed_and_the_others():
    before = np.tile(np.float32([9, 0.1, -0.1]), (30, 1))
    after = before * np.float32([1, -1, -1])
    assert (
        "as multi-label, since nothing says what it is. If it is not, give --task classification."
        in gate({"logits": before}, {"logits": after}).failures[0]
    )
    assert gate({"logits": before}, {"logits": after}, task="classification").passed


def test_a_task_that_cannot_read_the_output():
    with pytest.raises(onnxlens.UsageError, match="answer-span cannot read 'y'"):
        gate({"y": ROWS}, {"y": ROWS}, task={"y": "answer-span"})


def test_a_span_is_lost_with_either_end():
    starts, ends = np.eye(12, dtype=np.float32)[[[2] * 50, [8] * 50]]
    before = {"start_logits": starts, "end_logits": ends}
    after = {name: array.copy() for name, array in before.items()}
    after["start_logits"][:2, 3] = after["end_logits"][2:5, 9] = 2
    after["start_logits"][9, 11] = 1.5  # no end follows it
    assert metrics(before, after)["spans"] == 45 / 50


def test_a_reranker_is_held_to_its_order_alone():
    scores = floats(40, 1)
    assert gate({"y": scores}, {"y": np.exp(scores) + 3}, task="ranking").passed
    assert not gate({"y": scores}, {"y": scores + floats(40, 1)[::-1] / 2}, task="ranking").passed


@pytest.mark.parametrize(("after", "lost"), [([1, 0, 10, 20], 1), ([0, 1, 20, 10], 10)])
def test_a_swap_costs_the_order_as_much_as_its_scores_were_apart(after, lost):
    scores = ({"y": np.float32(each)[:, None]} for each in ([0, 1, 10, 20], after))
    gaps = 1 + 10 + 20 + 9 + 19 + 10
    assert metrics(*scores, task="ranking")["order"] == pytest.approx((gaps - 2 * lost) / gaps)


def test_one_huge_score_does_not_hide_that_the_rest_are_reversed():
    rest = np.linspace(0, 1e-4, 99)
    before, after = ({"y": np.float32([1, *each])[:, None]} for each in (rest, rest[::-1]))
    report = gate(before, after, task="ranking")
    assert not report.passed
    assert "ranks" in report.failures[0]


def test_an_embedding_is_pooled_as_its_folder_says(tmp_path):
    states = floats(4, 30, 8)
    damaged = states.copy()
    damaged[:, 0] *= -1
    before, after = ({"last_hidden_state": each} for each in (states, damaged))
    assert metrics(before, after, judge=["last_hidden_state[1]"])["cosine"] == 1
    assert metrics(before, after, judge=["last_hidden_state[0]"])["cosine"] == pytest.approx(-1)
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    found = onnxlens.diff(
        described(table_model(before), tmp_path), table_model(after), run=True, inputs=samples_of(before)
    )
    assert found.outputs.answers.metrics["cosine"].value == pytest.approx(-1)


def test_vectors_that_are_all_alike_must_keep_their_neighbours():
    vectors = 30 + floats(100, 16)
    report = gate({"embedding": vectors}, {"embedding": vectors[::-1]})
    assert report.verification.answers.metrics["cosine"].value > 0.99
    assert "neighbours" in report.failures[0]


def test_a_sample_that_is_all_padding_takes_no_neighbours_from_the_others():
    proto = model("(float[n,s,8] x, int64[n,s] attention_mask) => (last_hidden_state) {last_hidden_state = Neg(x)}")
    mask = np.ones((60, 3), np.int64)
    mask[7] = 0
    report = onnxlens.diff(proto, proto, run=True, inputs={"x": floats(60, 3, 8), "attention_mask": mask})
    assert report.outputs.answers.metrics["neighbours"].value == 1


def test_a_sample_that_is_all_padding_has_no_span():
    body = "start_logits = Neg(x) end_logits = Abs(x)"
    proto = model(f"(float[n,s] x, int64[n,s] attention_mask) => (start_logits, end_logits) {{ {body} }}")
    mask = np.ones((20, 5), np.int64)
    mask[7] = 0
    report = onnxlens.diff(proto, proto, run=True, inputs={"x": floats(20, 5), "attention_mask": mask})
    assert str(report.outputs.answers.metrics["spans"]) == "19 of 19 spans kept"


@pytest.mark.parametrize("code", [1, 5])
def test_ids_are_labels_in_any_type(code):
    text = f"(float[n,8] x) => (y) {{a = ArgMax<axis=1>(x) g = Gather(ids, a) y = Cast<to={code}>(g)}}"
    assert task_of(model(text, ids=np.arange(1000, 1008)), {"x": ROWS}) == ("classification", "the graph")


def test_labels_can_be_asked_of_a_segmentation_with_no_telling_name():
    before, after = (model("(float[n,5,4,4] x) => (y) {y = Mul(x, k)}", k=np.float32(k)) for k in (1, -1))
    report = onnxlens.check(after, baseline=before, min={"top1": 0.5}, inputs={"x": floats(2, 5, 4, 4)})
    assert report.results[0].value == 0


def test_sound_is_no_labels():
    assert task_of(model("(float[n,8] x) => (y) {y = Cast<to=5>(x)}"), {"x": 1000 * ROWS})[0] == "values"


@pytest.mark.parametrize(
    ("body", "shape", "weight", "axis"),
    [
        ("logits = Conv(x, w, b)", (6, 8, 30), (CLASSES, 8, 1), 1),
        ("logits = Conv(x, w, b)", (40, 8, 1, 1), (CLASSES, 8, 1, 1), 1),
        ("c = Conv(x, w, b) logits = Transpose<perm=[0,2,3,1]>(c)", (6, 8, 7, 7), (CLASSES, 8, 1, 1), -1),
        ("h = MatMul(x, w) logits = Add(h, b)", (6, 7, 7, 8), (8, CLASSES), -1),
        ("h = MatMul(x, w) a = Add(h, b) logits = Transpose<perm=[0,2,1]>(a)", (6, 30, 8), (8, CLASSES), 1),
    ],
)
def test_classes_lie_where_the_last_layer_put_them(body, shape, weight, axis):
    text = f"(float{list(shape)} x) => (logits) {{{body}}}"
    before, after = (model(text, w=weight, b=bias) for bias in (0 * FAVOURED, FAVOURED))
    x = floats(*shape)
    kept = run(before, x=x)[0].argmax(axis) == 2
    assert compared(before, after, x).mean_top1 == pytest.approx(kept.mean(), abs=0.01)


def test_one_logit_for_each_sample_is_no_row_of_classes():
    before, after = (
        model("(float[n,1] x) => (logits) {s = Squeeze(x) logits = Add(s, b)}", b=np.float32(b)) for b in (0, 9)
    )
    found = compared(before, after, np.float32([[-1], [2], [-3], [4]]))
    assert (found.decisions_kept, found.decisions) == (2, 4)


def test_a_batch_may_be_an_outputs_second_axis():
    text = "(float[n,8] x) => (features) {m = Min(x, k) features = Unsqueeze(m, first)}"
    before, after = (model(text, k=np.float32(most), first=[0]) for most in (9, 1))
    x = np.linspace(0.5, 1, 800, dtype=np.float32).reshape(100, 8)
    x[7] = 2
    assert compared(before, after, x).cosine == pytest.approx(1 - 0.5**2 / 2)


def test_a_masks_background_does_not_outvote_what_it_finds():
    before, after = (model("(float[n,10,10] x) => (mask) {mask = Greater(x, k)}", k=np.float32(k)) for k in (0.5, 1.5))
    x = np.zeros((2, 10, 10), np.float32)
    x[0, 3, :4] = 1, 1, 1, 2
    report = onnxlens.check(after, baseline=before, inputs={"x": x}, min={"top1": 0.9})
    assert report.verification.answers.metrics["miou"].value == pytest.approx((1 / 4 + 196 / 199) / 2)
    assert not report.passed


def test_a_headline_shows_what_a_background_hides():
    before, after = (model("(int64[n,100] x) => (tags) {tags = Mul(x, k)}", k=k) for k in (1, 0))
    x = np.zeros((4, 100), np.int64)
    x[:, :3] = np.arange(1, 5)[:, None]
    title = onnxlens.diff(before, after, run=True, inputs={"x": x}).title
    assert "labels kept, but rare_labels 0%" in title


def test_each_class_of_a_sigmoid_is_a_decision_of_its_own():
    before, after = (
        model("(float[n,4] x) => (probabilities) {a = Add(x, b) probabilities = Sigmoid(a)}", b=np.float32(bias))
        for bias in ([0, 0, 0, 0], [0, 1, -2, 0])
    )
    x = np.float32([[5, 4.5, -9, -9], [5, -9, 1, -9], [-9, -9, -9, -9]])
    assert "3 of 4 tags kept" in onnxlens.diff(before, after, run=True, inputs={"x": x}).title


def test_a_regressor_whose_answers_cross_zero():
    wanted = floats(1000, 1)
    assert gate({"y": wanted}, {"y": wanted + wanted[::-1] / 60}).passed


def test_an_output_that_is_empty_for_some_samples():
    proto = model(
        "(float[1,8] x) => (y) {big = Greater(x, k) flat = Squeeze(big) y = Compress<axis=1>(x, flat)}", k=np.float32(1)
    )
    assert onnxlens.check(proto, baseline=proto, inputs={"x": ROWS}, min={"cosine": 0.99}).passed
