"""Sizes are refused where ONNX Runtime fails, whether they are bound before the walk or put into its conditions."""

from itertools import product

import numpy as np
import pytest

import onnxlens
from toys import decoder, evaluate, model, ort, run


def succeeds(action, error, *arguments, **named):
    try:
        action(*arguments, **named)
    except error:
        return False
    return True


def assert_refused_as_by_the_runtime(proto, sizes, feed):
    runs = succeeds(run, Exception, proto, **feed)
    assert succeeds(onnxlens.cost, onnxlens.OnnxLensError, proto, dims=sizes) == runs, sizes
    return runs


@pytest.mark.skipif(ort.__version__.startswith("1.23."), reason="it refuses a -1 beside any empty axis")
@pytest.mark.parametrize("rest", [[-1, 2], [-1]])
@pytest.mark.parametrize("kept", [1, 2])
@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_free_size_beside_an_empty_axis(rest, kept, allowzero):
    target = f"first = Shape<end={kept}>(x) s = Concat<axis=0>(first, rest)"
    proto = model(f"(float[b,n,4] x) => (y) {{{target} y = Reshape<allowzero={allowzero}>(x, s)}}", rest=rest)
    for b, n in product([0, 2], [0, 3]):
        assert_refused_as_by_the_runtime(proto, {"b": b, "n": n}, {"x": np.zeros((b, n, 4), np.float32)})


@pytest.mark.parametrize("sizes", [(1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)])
def test_attention_needs_a_query_and_a_key(sizes):
    b, q, k = sizes
    proto = model("(float[b,2,q,4] x, float[b,2,k,4] y) => (float[b,2,q,4] z) {z = Attention(x, y, y)}", opset=23)
    feed = {"x": np.zeros((b, 2, q, 4), np.float32), "y": np.zeros((b, 2, k, 4), np.float32)}
    assert_refused_as_by_the_runtime(proto, {"b": b, "q": q, "k": k}, feed)


def test_a_mask_must_cover_the_cache_and_at_least_one_token():
    proto = decoder()
    conditions = onnxlens.cost(proto).data()["basis"]["conditions"]
    # Contents are followed up to 64 elements, so these sizes lie on both sides of that.
    for batch, seq, past, spare in product([1, 3, 70], [0, 1, 40], [0, 30], [-1, 0, 1]):
        sizes = {"batch": batch, "seq": seq, "past_seq": past, "total_seq": max(past + seq + spare, 0)}
        shapes = {"x": (batch, seq, 4), "past": (batch, past, 4), "mask": (batch, sizes["total_seq"])}
        feed = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        runs = assert_refused_as_by_the_runtime(proto, sizes, feed)
        assert runs == (seq > 0 and spare >= 0)
        assert all(evaluate(condition, **sizes) for condition in conditions) == runs


def test_a_short_mask_is_refused_while_the_batch_is_open():
    with pytest.raises(onnxlens.OnnxLensError, match="cannot run"):
        onnxlens.cost(decoder(), dims={"seq": 512, "past_seq": 128, "total_seq": 256})


def test_a_mask_that_is_not_given_is_just_long_enough():
    assert onnxlens.cost(decoder(), dims={"seq": 512}).reference_sizes["total_seq"] == 128 + 512


@pytest.mark.parametrize(
    "indices",
    [
        "i = Sub(r, r)",
        "i = Mul(r, minus)",
        "i = Sub(minus, r)",
        "i = Mul(minus, column)",
        "i = Sub(column, r)",
        "d = Mul(r, minus) i = Mul(column, d)",
    ],
)
def test_computed_indices_are_bounded_exactly(indices):
    start = "n = Size(x) r = Range(zero, n, one) column = Unsqueeze(r, last)"
    text = f"(float[n] x, float[rows] t) => (y) {{{start} {indices} y = Gather(t, i)}}"
    proto = model(text, zero=0, one=1, minus=-2, last=[1])
    for rows in 1, 69, 70, 71, 137, 138, 2 * 69 * 69 - 1, 2 * 69 * 69:
        feed = {"x": np.zeros(70, np.float32), "t": np.zeros(rows, np.float32)}
        assert_refused_as_by_the_runtime(proto, {"n": 70, "rows": rows}, feed)
