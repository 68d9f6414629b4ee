import numpy as np
import pytest
from onnx import helper

import onnxlens
from onnxlens.api import Transform, rewrite
from onnxlens_builtin.transforms.transformer.blocks import blocks
from toys import assert_close, op_types, run
from transformers_by_hand import DEPTH, HEADS, KEYS, NEURONS, WIDTH, encoder, sentences

MASKS = np.array(
    [
        [1, 1, 1, 1, 1, 1],
        [1, 1, 0, 0, 0, 0],
        [0, 0, 0, 1, 1, 1],
        [1, 0, 1, 0, 0, 1],
        [0, 0, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0],
    ]
)
FEED = {"input_ids": np.random.default_rng(0).integers(0, 50, MASKS.shape), "attention_mask": MASKS}
FORMS = [{"keys": keys, "weights": weights} for keys in KEYS for weights in ("added", "filled", "guarded")]


def blocks_of(proto, before=()):
    found = []

    def note(editor, _):
        editor.assume_usual_sizes()
        found.extend(blocks(editor.main))

    onnxlens.transform(proto, [*before, Transform(name="note", summary="", apply=note)], verify=False)
    return found


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize(("norm", "gated"), [("after", False), ("before", True)])
def test_blocks_are_found(form, norm, gated):
    found = blocks_of(encoder(**form, norm=norm, gated=gated))
    assert [(block.stream, block.norm) for block in found] == [(f"x{n}", norm) for n in range(4)]
    attention, feed_forward = found[2].layer, found[3].layer
    assert [each.projection.weight for each in attention.operands] == ["q2_w", "k2_w", "v2_w"]
    assert (attention.heads, attention.out.bias, len(attention.masks)) == (HEADS, "out2_b", 1)
    assert attention.scale == pytest.approx(DEPTH**-0.5)
    assert [each.width for each in feed_forward.up] == [NEURONS] * (1 + gated)
    assert (feed_forward.down.weight, feed_forward.is_gated) == ("out3_w", gated)


def test_blocks_are_found_after_the_rewrites_too():
    found = blocks_of(encoder(), ["simplify", "skip-padding", "join-qkv", "fuse-attention"])
    assert [block.norm for block in found] == ["after"] * 4
    assert (found[0].layer.heads, found[0].layer.query.projection.width) == (HEADS, 3 * WIDTH)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_joined_and_fused_attention_gives_the_same_at_every_position(form):
    proto = encoder(**form)
    result = onnxlens.transform(proto, ["join-qkv", "fuse-attention"]).to_proto()
    assert [op_types(result.graph).count(op) for op in ("MultiHeadAttention", "MatMul", "Softmax")] == [2, 8, 0]
    np.testing.assert_allclose(run(result, **FEED)[0], run(proto, **FEED)[0], atol=2e-5)


def test_fused_attention_gets_a_bias_for_each_score():
    """ONNX Runtime 1.19 and 1.20 give wrong answers for a batch with a smaller one."""
    result = onnxlens.transform(encoder(), "fuse-attention").to_proto()
    (bias,) = {node.input[5] for node in result.graph.node if node.domain}
    result.graph.output.add(name=bias)
    assert run(result, **FEED)[1].shape == (6, HEADS, 6, 6)


def test_attention_whose_weights_are_returned_is_not_fused():
    proto = encoder()
    proto.graph.output.append(helper.make_tensor_value_info("p0", 1, [None] * 4))
    report = onnxlens.transform(proto, "fuse-attention")
    assert op_types(report.to_proto().graph).count("MultiHeadAttention") == 1
    assert "read elsewhere" in next(iter(report.applied[0].left_alone))


def test_layers_that_share_their_weights_still_do():
    proto = encoder()
    for node in proto.graph.node:
        node.input[:] = [name.replace("2_", "0_") if name[1:] in ("2_w", "2_b") else name for name in node.input]
    result = onnxlens.transform(proto, "join-qkv").to_proto()
    assert [list(each.dims) for each in result.graph.initializer].count([WIDTH, 3 * WIDTH]) == 1


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("end", ["tokens", "first", "mean"])
@pytest.mark.parametrize("before", [[], ["simplify", "join-qkv", "fuse-attention"]], ids=["as it is", "fused"])
def test_skipping_padding_changes_no_real_position(form, end, before):
    proto = encoder(**form, end=end, norm="before" if end == "mean" else "after", gated=end == "mean")
    report = onnxlens.transform(proto, [*before, "skip-padding"], verify=False)
    assert report.applied[-1].changes
    for rows in slice(None), *(slice(row, row + 1) for row in range(len(MASKS))):
        feed = {name: array[rows] for name, array in FEED.items()}
        counted = feed["attention_mask"] == 1 if end == "tokens" else ...
        got, expected = (run(each, **feed)[0] for each in (report.to_proto(), proto))
        np.testing.assert_allclose(got[counted], expected[counted], atol=2e-5)


def test_products_get_only_the_real_tokens_and_the_first_of_each_row():
    result = onnxlens.transform(encoder(), "skip-padding", inputs=sentences(3)).to_proto()
    result.graph.output.add(name=next(node for node in result.graph.node if "up3_w" in node.input).output[0])
    assert run(result, **FEED)[1].shape == (MASKS.sum() + 3, NEURONS)
    assert {node.domain for node in result.graph.node} == {""}


def test_padded_positions_hold_nothing_of_another_sample():
    result = onnxlens.transform(encoder(), "skip-padding").to_proto()
    other = {**FEED, "input_ids": FEED["input_ids"].copy()}
    other["input_ids"][[1, 3]] = 7
    np.testing.assert_allclose(run(result, **other)[0][[2, 4]], run(result, **FEED)[0][[2, 4]], atol=2e-5)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ({"weights": "unmasked"}, "attends to padding"),
        ({"weights": "weak"}, "attends to padding"),
        ({"end": "mean of all"}, "ReduceMean 'features': it mixes tokens"),
        ({"end": "convolution"}, "Conv 'features'"),
        ({"end": "third"}, "neither the first nor the last"),
    ],
)
def test_a_model_in_which_padding_reaches_a_real_position_is_refused(form, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        onnxlens.transform(encoder(**form), "skip-padding", verify=False)


@pytest.mark.parametrize("pooling", ["mean", "last", "max"])
def test_padding_is_skipped_before_our_own_pooling(pooling):
    pooled = onnxlens.transform(encoder(), "add-postprocessing", options={"pooling": pooling}).to_proto()
    assert onnxlens.transform(pooled, "skip-padding").verification.status == "verified"


def test_padding_is_not_skipped_twice():
    assert not onnxlens.transform(encoder(), ["skip-padding", "skip-padding"]).applied[1].changes


@pytest.mark.parametrize("changes_padding", [False, True])
def test_a_rewrite_that_forgets_the_mask_fails_on_samples_without_padding(changes_padding):
    forget = rewrite(lambda op, x: op.Softmax(x + ..., axis=-1))(lambda op, x: op.Softmax(x))
    transform = Transform(name="forget", summary="", apply=forget, changes_padding=changes_padding)
    with pytest.raises(onnxlens.VerificationError, match="on padding"):
        onnxlens.transform(encoder(), transform, inputs=sentences(3))


def test_the_mask_of_another_sequence_says_nothing_of_the_queries():
    proto = encoder()
    proto.graph.input.append(helper.make_tensor_value_info("questions", 1, ["n", "t", WIDTH]))
    next(node for node in proto.graph.node if "q0_w" in node.input).input[0] = "questions"
    with pytest.raises(onnxlens.UsageError, match="not the same tokens"):
        onnxlens.transform(proto, "skip-padding", verify=False)


def test_a_stored_mask_may_leave_a_token_nothing_but_padding_to_attend_to():
    proto = encoder(weights="not itself")
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[1].dim_value = 6
    with pytest.raises(onnxlens.UsageError, match="attends to padding"):
        onnxlens.transform(proto, "skip-padding", verify=False)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (2, 0)])
def test_padding_is_skipped_at_the_smallest_sizes_too(shape):
    proto = encoder()
    for node in proto.graph.node:
        if node.op_type == "Reshape" and node.input[1].startswith("size"):
            node.attribute.append(helper.make_attribute("allowzero", 1))
    feed = dict.fromkeys(FEED, np.ones(shape, np.int64))
    result = onnxlens.transform(proto, "skip-padding").to_proto()
    assert_close(run(result, **feed)[0], run(proto, **feed)[0])
