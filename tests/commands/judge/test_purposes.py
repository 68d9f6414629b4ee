"""What an output is for, and where its samples and classes lie, as names and graphs show it."""

import numpy as np
import pytest

import onnxlens
from toys import floats, model, run

CLASSES = 5
FAVOURED = np.float32([0, 0, 50, 0, 0])


def compared(before, after, x):
    return onnxlens.diff(before, after, run=True, inputs={"x": x}).outputs.outputs[0]


@pytest.mark.parametrize(
    ("name", "purpose"),
    [
        ("present.0.key", "cache"),
        ("newKVCache", "cache"),
        ("representation", "scores or values"),
        ("pooled_logits", "scores"),
        ("present_logits", "scores"),
        ("pooled", "values"),
    ],
)
def test_names(name, purpose):
    proto = model("(float[n,8] x) => (y, z) {y = MatMul(x, w) z = Neg(x)}", w=(8, 20))
    proto.graph.node[0].output[0] = proto.graph.output[0].name = name
    assert compared(proto, proto, floats(4, 8)).purpose == purpose


def test_a_temperature_leaves_scores_scores():
    proto = model("(float[n,8] x) => (y) {h = MatMul(x, w) y = Div(h, k)}", w=(8, 20), k=np.float32(2))
    assert compared(proto, proto, floats(4, 8)).has_labels


def test_a_regression_that_is_scaled_back_has_no_labels():
    text = "(float[n,8] x) => (y) {h = MatMul(x, w) s = Mul(h, deviation) y = Add(s, mean)}"
    proto = model(text, w=(8, 20), deviation=(20,), mean=(20,))
    assert not compared(proto, proto, floats(4, 8)).has_labels


@pytest.mark.parametrize("code", [1, 5])
def test_ids_are_labels_in_any_type(code):
    text = f"(float[n,8] x) => (y) {{a = ArgMax<axis=1>(x) g = Gather(ids, a) y = Cast<to={code}>(g)}}"
    proto = model(text, ids=np.arange(1000, 1008))
    assert compared(proto, proto, floats(4, 8)).purpose == "labels"


def test_labels_can_be_asked_of_a_segmentation_with_no_telling_name():
    before, after = (model("(float[n,5,4,4] x) => (y) {y = Mul(x, k)}", k=np.float32(k)) for k in (1, -1))
    report = onnxlens.check(after, baseline=before, min={"top1": 0.5}, inputs={"x": floats(2, 5, 4, 4)})
    assert report.results[0].value == 0


def test_sound_is_no_labels():
    proto = model("(float[n,8] x) => (y) {y = Cast<to=5>(x)}")
    assert compared(proto, proto, 1000 * floats(4, 8)).purpose == "values"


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
    x = np.ones((100, 8), np.float32)
    x[7] = 2
    assert compared(before, after, x).cosine == pytest.approx(1 - 0.5**2 / 2)


def test_a_masks_background_does_not_outvote_what_it_finds():
    before, after = (model("(float[n,10,10] x) => (mask) {mask = Greater(x, k)}", k=np.float32(k)) for k in (0.5, 1.5))
    x = np.zeros((2, 10, 10), np.float32)
    x[0, 3, :4] = 1, 1, 1, 2
    found = compared(before, after, x)
    assert (found.decisions_kept, found.decisions) == (2, 5)  # one of four pixels, and the empty mask


def test_a_headline_shows_what_a_background_hides():
    before, after = (model("(int64[n,100] x) => (tags) {tags = Mul(x, k)}", k=k) for k in (1, 0))
    x = np.zeros((4, 100), np.int64)
    x[:, :3] = 1
    title = onnxlens.diff(before, after, run=True, inputs={"x": x}).title
    assert "388 of 400 labels kept, but 'tags' keeps only 0 of the 12 rarer labels" in title


def test_each_class_of_a_sigmoid_is_a_decision_of_its_own():
    before, after = (
        model("(float[n,4] x) => (probabilities) {a = Add(x, b) probabilities = Sigmoid(a)}", b=np.float32(bias))
        for bias in ([0, 0, 0, 0], [0, 1, -2, 0])
    )
    found = compared(before, after, np.float32([[5, 4.5, -9, -9], [5, -9, 1, -9], [-9, -9, -9, -9]]))
    assert (found.decisions_kept, found.decisions) == (4, 5)  # two that swap places, one of two, and none at all
