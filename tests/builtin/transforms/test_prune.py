import itertools

import numpy as np
import pytest

import onnxlens
from onnxlens.api import Transform
from onnxlens_builtin.transforms.shrinking.least_squares import Sums, removals
from onnxlens_builtin.transforms.shrinking.plain import plain_blocks
from onnxlens_builtin.transforms.shrinking.units import Units, Weights
from scripted import network, samples
from toys import assert_close, run
from transformers_by_hand import DEPTH, KEYS, NEURONS, WIDTH, encoder, sentences, spare, weights_of, with_weights

MASKS = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
FEED = {"input_ids": np.random.default_rng(0).integers(0, 50, MASKS.shape), "attention_mask": MASKS}
FORMS = [{"keys": keys, "weights": weights} for keys in KEYS for weights in ("added", "filled", "guarded", "by head")]
SHAPES = [{}, {"norm": "before", "gated": True}, {"end": "first"}]


def keeping(proto, heads, neurons):
    """Without any refit."""

    def apply(editor, _):
        blocks, refused = plain_blocks(editor)
        assert (len(blocks), refused) == (4, {})
        copy = editor.copy()
        for layer in (Units(editor.main, block) for block in blocks):
            units = np.array(heads if layer.what == "heads" else neurons)
            layer.keep(copy.main, units, Weights(layer.weights.matrix[layer.columns(units)], layer.weights.bias))
        editor.adopt(copy)

    return onnxlens.transform(proto, Transform(name="keep", summary="", apply=apply), verify=False).to_proto()


def pruned(proto, inputs=None, **options):
    return onnxlens.transform(proto, "prune", options=options, inputs=inputs or sentences(200), verify=not options)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_keeping_every_unit_changes_nothing(form, shape):
    proto = encoder(**form, **shape)
    assert_close(run(keeping(proto, [0, 1], range(NEURONS)), **FEED)[0], run(proto, **FEED)[0])


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_removing_a_unit_equals_zeroing_it(form, shape):
    proto, neurons = encoder(**form, **shape), [1, 4, 5, 20]
    weights = weights_of(proto)
    for n in 0, 2:
        weights[f"out{n}_w"][:DEPTH] = 0
        weights[f"out{n + 1}_w"][np.delete(np.arange(NEURONS), neurons)] = 0
    assert_close(run(keeping(proto, [1], neurons), **FEED)[0], run(with_weights(proto, **weights), **FEED)[0])


def test_all_of_it_is_the_model_itself():
    assert pruned(encoder(), keep="100%").to_proto() == encoder()


def moments(inputs, weights, targets=None, has_bias=True):
    sums = Sums(has_bias)
    for rows in np.array_split(np.arange(len(inputs)), 7):
        sums.add(inputs[rows], weights[rows], None if targets is None else targets[rows])
    return sums.moments()


@pytest.mark.parametrize("has_bias", [True, False])
def test_a_refit_is_weighted_least_squares_drawn_to_the_trained_weights(has_bias):
    random = np.random.default_rng(0)
    inputs, targets, trained = (random.normal(1, size=shape).astype("f") for shape in [(5000, 6), (5000, 3), (6, 3)])
    weights = random.uniform(size=5000).round(1)
    found = moments(inputs, weights, targets, has_bias)
    roots, pull = np.sqrt(weights / weights.sum())[:, None], np.sqrt(found.damping)
    rows = np.r_[np.c_[inputs, np.full(5000, has_bias)] * roots, pull * np.eye(6, 7)]
    expected = np.linalg.lstsq(rows, np.r_[targets * roots, pull * trained], rcond=None)[0]
    assert_close(np.vstack(found.towards_targets(trained)), expected.astype("f"), 1e-3)


def test_a_neuron_takes_over_from_its_twin_and_the_bias_from_a_constant():
    first = np.random.default_rng(0).standard_normal((500, 1), np.float32)
    trained = Weights(np.float32([[1], [2], [3]]), np.float32([10]))
    fitted = moments(np.c_[first, first, np.full_like(first, 5)], np.ones(500)).without_others(np.array([0]), trained)
    assert fitted.matrix.item() == pytest.approx(1 + 2, rel=0.03)
    assert fitted.bias.item() == pytest.approx(10 + 5 * 3, abs=0.01)


@pytest.mark.parametrize("size", [1, 2])
def test_each_removal_is_the_one_that_a_refit_makes_up_for_best(size):
    random = np.random.default_rng(1)
    inputs = random.standard_normal((200, 6 * size)) @ random.standard_normal((6 * size, 6 * size))
    matrix = random.standard_normal((6 * size, 3))

    def error(units):
        columns = [unit * size + place for unit in units for place in range(size)]
        return np.linalg.lstsq(inputs[:, columns], inputs @ matrix, rcond=None)[1].sum()

    left, total = range(6), 0
    for removal in removals(inputs.T @ inputs, matrix, size, 1):
        left = min(itertools.combinations(left, len(left) - 1), key=error)
        total += removal.error
        assert tuple(removal.units) == left
        assert total == pytest.approx(error(left))
    assert len(left) == 1


def test_twins_are_not_removed_together_and_what_is_left_is_a_multiple_of_the_step():
    inputs = np.random.default_rng(2).standard_normal((300, 5))[:, [0, 0, 1, 2, 3, 4]]
    matrix = np.array([[9.0], [9], [1], [5], [6], [7]])
    gram = inputs.T @ inputs + 1e-3 * np.eye(6)
    first, _ = removals(gram, matrix, 1, 2)
    assert first.units.tolist() in ([0, 3, 4, 5], [1, 3, 4, 5])
    assert [len(each.units) for each in removals(gram, matrix, 1, 4)] == [4]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_search_removes_what_does_nothing(shape):
    proto = spare(encoder(**shape))
    report = pruned(proto)
    assert report.verification.status == "verified"
    assert report.after.macs < 0.5 * report.before.macs
    assert [(each.layer, each.left) for each in report.applied[0].kept if each.what == "heads"] == [(1, 1), (2, 1)]
    assert report.to_proto().graph.input == proto.graph.input
    assert report.to_proto().graph.output == proto.graph.output


def test_a_level_by_hand_keeps_that_share_of_the_products():
    result = weights_of(pruned(encoder(), keep="60%").to_proto())
    macs = sum(array.size for name, array in result.items() if "_w" in name)
    whole, head = 2 * (4 * WIDTH + 2 * NEURONS) * WIDTH, 4 * WIDTH * DEPTH
    assert 0.6 * whole - head < macs <= 0.6 * whole


def test_padding_is_not_fitted_to():
    def padded(filler):
        pad = {"input_ids": filler, "attention_mask": 0}
        return [{name: np.pad(each[name], [(0, 0), (0, 20)], constant_values=pad[name]) for name in pad} for each in sentences(40)]  # fmt: skip

    results = [pruned(encoder(), padded(filler), keep="60%").to_proto() for filler in (0, 7)]
    np.testing.assert_allclose(*(run(each, **FEED)[0] for each in results), atol=1e-3)


def test_a_block_that_shows_its_inner_values_or_is_excluded_is_left_with_the_reason():
    proto = encoder()
    for name in "p0", "h1":
        proto.graph.output.add(name=name).type.tensor_type.elem_type = 1
    applied = onnxlens.transform(
        proto, "prune", options={"keep": 0.5, "exclude": ["q2_p"]}, inputs=sentences(40), judge="last_hidden_state", verify=False
    ).applied[0]  # fmt: skip
    assert applied.left_alone == {
        "its scores are also read elsewhere": ("out0_p",),
        "the model returns one of its inner values": ("out1_p",),
        "excluded": ("out2_p",),
    }
    assert [(each.layer, each.what) for each in applied.kept] == [(2, "neurons")]


def test_a_model_without_blocks_is_not_even_simplified():
    report = pruned(network(), samples(20), keep="50%")
    assert report.to_proto() == network()
    (reason,) = report.applied[0].left_alone
    assert reason.startswith("no transformer block was found in its main graph")
    assert not report.cautions


def test_nothing_is_written_if_even_the_safest_level_fails(tmp_path):
    with pytest.raises(onnxlens.VerificationError, match=r"cosine ≥ 0\.99999 was not met"):
        onnxlens.transform(
            encoder(), "prune", tmp_path / "m.onnx", options={"min_cosine": 0.99999}, inputs=sentences(60)
        )
    assert not list(tmp_path.iterdir())


def test_the_report_warns_of_the_fit_and_the_index_and_shows_the_layers():
    text = " ".join(pruned(spare(encoder())).render("text").split())
    assert "It is fitted to your samples" in text
    assert "An index that the original built must be built anew" in text
    assert "What each layer kept Layer Heads Neurons 1 1 of 2" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"options": {"keep": "50"}}, "up to 100%"),
        ({"options": {"keep": "half"}}, "up to 100%"),
        ({"options": {"keep": 0}}, "above 0"),
        ({"options": {"keep": "50%"}, "verify": False}, "real samples"),
        ({"inputs": sentences(20), "verify": False}, "--keep 50%"),
    ],
)
def test_what_it_lacks_is_named(arguments, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        onnxlens.transform(encoder(), "prune", **arguments)


def test_a_safe_level_removes_something_though_simplify_saves_as_much():
    kept = pruned(encoder(end="first"), keep="90%").applied[0].kept
    assert any(each.left < each.of for each in kept)
