"""The sizes at which figures are shown: reference sizes, a sweep's, and those that override a fixed axis."""

import pytest

import onnxlens
from toys import decoder, floats, model, run, saved

# The mask is as long as the cache and the new tokens together.
DECODER = model(
    """(float[new,4] x, float[past,4] cache, float[total] mask) => (y) {
        keys = Concat<axis=0>(cache, x) turned = Transpose(keys) scores = MatMul(x, turned) y = Add(scores, mask)
    }"""
)
CONV = "(float[1,3,8,8] x) => (y) {c = Conv<pads=[1,1,1,1]>(x, k) %s}"


def test_a_sweep_moves_the_sizes_that_follow_from_the_swept_one():
    report = onnxlens.sweep(DECODER, "past", [512, 2048], dims={"new": 1})
    assert [row.macs for row in report.rows] == [4 * 513, 4 * 2049]


def test_a_sweep_states_what_it_holds_fixed(cli, tmp_path):
    report = onnxlens.sweep(DECODER, "past", [512])
    new = report.rows[0].reference_sizes["new"]
    assert report.data()["rows"][0]["reference_totals"]["macs"] == new * 4 * (512 + new)
    assert f"new={new}" in cli("cost", saved(DECODER, tmp_path / "m.onnx"), "--sweep", "past=512").out.replace(
        " = ", "="
    )


def test_a_second_sweep_is_refused(cli, tmp_path):
    result = cli("cost", saved(DECODER, tmp_path / "m.onnx"), "--sweep", "past=1,2", "--sweep", "new=1,2")
    assert (result.code, result.out) == (2, "")
    assert "--sweep" in result.err


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("y = Conv<strides=[160]>(x, k)", {"k": (2, 1, 400)}),
        ("y = Reshape(x, frames)", {"frames": [1, -1, 7]}),
        ('y = Pad<mode="reflect">(x, pads)', {"pads": [0, 0, 256, 0, 0, 256]}),
    ],
    ids=["a long window", "whole frames", "a reflection"],
)
def test_reference_sizes_can_run(text, weights):
    proto = model(f"(float[1,1,samples] x) => (y) {{ {text} }}", **weights)
    (y,) = run(proto, x=floats(1, 1, onnxlens.cost(proto).reference_sizes["samples"]))
    assert y.size


def test_without_sizes_that_can_run_only_formulas_are_shown():
    """Only a multiple of 10007 fits, which is beyond the search."""
    proto = model("(float[n] x) => (y) {rows = Reshape(x, size) y = MatMul(rows, w)}", size=[-1, 10007], w=(10007, 2))
    report = onnxlens.cost(proto)
    assert (report.reference_sizes, report.macs.subs("n", 10007)) == ({}, 2 * 10007)
    assert "No sizes were found at which the model runs" in str(report)


def test_a_shape_may_override_a_fixed_axis():
    report = onnxlens.cost(model(CONV % "y = Relu(c)", k=(5, 3, 3, 3)), shapes={"x": [1, 3, 20, 20]})
    assert report.macs == 5 * 20 * 20 * 27


def test_the_node_that_hard_codes_an_overridden_size_is_named():
    proto = model(CONV % "flat = Reshape(c, size) y = Relu(flat)", k=(5, 3, 3, 3), size=[1, 320])
    with pytest.raises(onnxlens.SizeError, match="'flat'"):
        onnxlens.cost(proto, shapes={"x": [1, 3, 20, 20]})


def test_axes_labelled_none_are_not_taken_to_be_equal():
    proto = model("(float[None,None] x) => (y) {y = Relu(x)}")
    assert len(set(onnxlens.cost(proto).inputs[0].shape)) == 2
    assert onnxlens.cost(proto, shapes={"x": [2, 3]}).outputs[0].shape == (2, 3)


def test_an_unknown_dim_is_an_error_even_where_nothing_is_open():
    with pytest.raises(onnxlens.UsageError, match="nonsense"):
        onnxlens.transform(model(CONV % "y = Relu(c)", k=(5, 3, 3, 3)), "fix-shapes", dims={"nonsense": 3})


def test_an_input_that_picks_a_branch_is_named_as_the_cure():
    proto = model(
        """(float[2,3] x, bool use_cache) => (y) {
            y = If<then_branch = t () => (a) {a = MatMul(x, w)}, else_branch = e () => (b) {b = Relu(x)}>(use_cache)
        }""",
        w=(3, 3),
    )
    assert "--value use_cache=" in str(onnxlens.cost(proto))


def test_a_squeeze_without_axes_leaves_the_batch_at_one():
    report = onnxlens.cost(model("(float[batch,8] x) => (y) { s = Gemm(x, w) y = Squeeze(s) }", w=(8, 1)))
    assert report.reference_sizes == {"batch": 1}


def test_a_mask_for_one_token_and_no_cache_has_one_entry():
    assert onnxlens.cost(decoder(), dims={"seq": 1, "past_seq": 0}).reference_sizes["total_seq"] == 1
