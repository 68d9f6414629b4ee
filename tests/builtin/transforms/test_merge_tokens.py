import numpy as np
import pytest
from onnx import helper

import onnxlens
from toys import assert_close, run
from transformers_by_hand import WIDTH, encoder, sentences, vision


def pictures(count, kinds=3, patches=60):
    """Each has a class token, and only a few kinds of patch, in unequal numbers."""
    random = np.random.default_rng(0)
    tokens = random.standard_normal((count, 1 + kinds, WIDTH), np.float32)
    return tokens[:, [0, *random.permutation(1 + np.arange(patches) ** 2 % 7 % kinds)]]


def merged(proto, keep="60%"):
    return onnxlens.transform(proto, "merge-tokens", options={"keep": keep}, inputs={"x0": pictures(1)}, verify=False)


@pytest.mark.parametrize("end", ["first", "mean of all"])
def test_merging_equal_patches_changes_nothing(end):
    """So a merged token must count as often as its patches, in attention and in the mean."""
    report, x = merged(vision(end)), pictures(3, kinds=1)
    assert report.applied[0].kept[-1].left < 15
    assert_close(run(report.to_proto(), x0=x)[0], run(vision(end), x0=x)[0], 1e-4)


def test_the_most_attended_are_kept_and_the_others_join_the_nearest_key():
    proto = vision(layers=2)
    result, x = merged(proto, "80%").to_proto(), np.random.default_rng(1).standard_normal((1, 21, WIDTH), np.float32)
    after = next(node.input[0] for node in result.graph.node if node.output == ["z0"])
    for each, names in (proto, ["y0", "k0", "p0"]), (result, [after]):
        each.graph.output.extend(helper.make_tensor_value_info(name, 1, None) for name in names)
    _, (stream,), (keys,), (weights,) = run(proto, x0=x)
    _, (got,) = run(result, x0=x)
    kept = 1 + np.argsort(-weights[:, 0, 1:].sum(0))[: len(got) - 1]
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    homes = (keys[1:] @ keys[kept].T).argmax(1)
    assert len(got) == 1 + 14  # a quarter of the MACs come before the merge, and 0.25 + 0.75 × 14 / 20 ≤ 0.8 + a patch
    assert_close(got, np.array([stream[0], *(stream[1:][homes == place].mean(0) for place in range(len(kept)))]))


@pytest.mark.parametrize("patches", [1, 2, 33])
def test_batches_and_sizes_stay_open(patches):
    result = merged(vision()).to_proto()
    x = np.random.default_rng(2).standard_normal((3, 1 + patches, WIDTH), np.float32)
    assert result.graph.input == vision().graph.input
    assert_close(run(result, x0=x)[0], np.concatenate([run(result, x0=row[None])[0] for row in x]), 1e-4)


def test_the_search_goes_as_far_as_the_answers_allow():
    inputs = [{"x0": each[None]} for each in pictures(30, kinds=1)]
    report = onnxlens.transform(vision(), "merge-tokens", options={"min_cosine": 0.9}, inputs=inputs)
    assert report.verification.status == "verified"
    assert report.applied[0].kept[-1].left == 2


@pytest.mark.parametrize("end", ["tokens", "third"])
def test_an_answer_that_needs_each_token_is_refused(end):
    with pytest.raises(onnxlens.UsageError, match="needs each of them"):
        merged(vision(end))


def test_text_is_left_alone():
    report = onnxlens.transform(encoder(end="first"), "merge-tokens", inputs=sentences(20))
    assert report.applied[0].left_alone == {"its attention has a mask or a bias": ("the whole model",)}
    assert report.verification.status == "unchanged"
