import numpy as np
import pytest

import onnxlens
from onnxlens.given import Given
from onnxlens_commands.judge.answers import Answers, Score
from onnxlens_commands.judge.goals import Demand
from onnxlens_commands.judge.shares import Shares
from onnxlens_commands.judge.tuning.ladder import Ladder
from onnxlens_commands.judge.verification import Verification
from scripted import network, samples
from toys import model, op_types, run
from transformers_by_hand import encoder, sentences, spare

LEAST_QUANTIZED = "onnxlens_builtin.transforms.quantize.layers._LEAST_ELEMENTS"


def judged(points, loss=1, samples=100, name="accuracy"):
    """With a limit of one point."""
    score = Score(name=name, outputs=("y",), before=0.9, value=0.9 - points / 100)
    smooth = Score(name="kl", outputs=("y",), value=0, is_headline=True, loss=loss)
    answers = Answers(tasks=(), samples=samples, scores=(smooth,))
    return Verification(
        status="verified" if points <= 1 else "failed", answers=answers, _demands=(Demand(score, 0.01),)
    )


def climbed(drop, loss=lambda keep: 100 - keep):
    """The levels that were tried and those that held."""
    ladder, tried, held = Ladder(), [], []
    for keep in ladder:
        tried.append(keep)
        held += [keep] * ladder.holds(judged(drop(keep), loss(keep)))
    return tried, held


def test_no_level_is_tried_beyond_one_that_fails_though_it_would_pass_by_luck():
    assert climbed(lambda keep: 1.4 if keep == 39 else 0) == ([80, 62, 49, 39, 44], [80, 62, 49, 44])


def test_steps_get_shorter_near_the_limit():
    assert climbed(lambda keep: (100 - keep) / 55) == ([80, 62, 55, 49, 44], [80, 62, 55, 49])


def test_a_level_whose_smooth_loss_belies_its_score_does_not_hold():
    """0.9 points for a loss of 1 and none for a loss of 2 make 0.6 for the second. With a loss of 9, 1.7 in 12 is 1.3."""
    drops, losses = {80: 0.9, 70: 0, 62: 0.8}, {80: 1, 70: 2, 62: 9}
    assert climbed(drops.get, losses.get) == ([80, 70, 62], [80, 70])


@pytest.mark.parametrize(
    ("other", "holds"),
    [(judged(2.5, samples=50), True), (judged(2.5, samples=100), False), (judged(9, name="top1"), True)],
)
def test_other_held_out_samples_count_by_their_number_if_they_show_the_same_limit(other, holds):
    """No drop on 100, and 2.5 points on 50, make 0.83 of a point. With 100, they make 1.25."""
    assert Ladder().holds(judged(0), other) is holds


@pytest.fixture
def by_size(speeds, monkeypatch):
    """A model is as much faster as its products are smaller. Int8 and skipping padding each double that."""

    def session(timed, setup):
        sizes = [np.prod(each.dims) for each in timed.proto.graph.initializer if len(each.dims) == 2]
        scripted, ops = speeds.session(timed, setup), op_types(timed.proto.graph)
        scripted._factor = 2 ** (("MatMulInteger" in ops) + ("NonZero" in ops)) * 1e4 / sum(sizes)
        return scripted

    monkeypatch.setattr("onnxlens_commands.optimize.stopwatch.Session", session)
    monkeypatch.setattr(LEAST_QUANTIZED, 16)


@pytest.fixture
def report(by_size):
    return onnxlens.optimize(spare(encoder()), inputs=sentences(200), prune=True, seconds=200)


def test_the_boldest_level_that_holds_is_quantized_and_chosen(report):
    assert [step.transform for step in report.steps][:2] == ["simplify", "prune"]
    assert report.steps[-1].transform == "quantize"
    levels = [each for each in report.data()["candidates"] if each["keep"]]
    assert (levels[0]["name"], levels[0]["outcome"]) == ("int8", "not pruned")
    assert [each["keep"] for each in levels[:-1]] == [1, 0.8, 0.62, 0.49, 0.39]
    assert [each["outcome"] for each in levels[1:]] == ["passed"] * 4 + ["chosen"]
    assert "joined QKV" not in [each["name"] for each in report.data()["candidates"] if each["outcome"] == "not tried"]
    assert [(each.left, each.of) for each in report.kept if each.what == "heads"] == [(1, 2)] * 2

    again = onnxlens.transform(spare(encoder()), report.steps, inputs=sentences(200), verify=False)
    feed = sentences(1)[0]
    np.testing.assert_array_equal(run(again.to_proto(), **feed)[0], run(report.to_proto(), **feed)[0])

    page = report.render("html")
    assert page.count('<g class="label') == len(levels)
    for words in "It is fitted to your samples", "built anew", "What each layer kept", ">limit ":
        assert words in page


def test_test_samples_give_the_verdict_and_the_report_says_how_far_a_score_may_have_dropped(by_size):
    proto, feeds = spare(encoder(end="first")), sentences(400)
    labelled = [{**feed, "label": run(proto, **feed)[0].argmax(-1)} for feed in feeds]
    report = onnxlens.optimize(proto, inputs=labelled[:250], test_inputs=labelled[250:], prune=True, task="classification", max_drop={"accuracy": "5%"})  # fmt: skip
    score = report.data()["answers"]["metrics"]["accuracy"]
    assert (score["before"], score["samples"]) == (1, 150)
    _, how_far, on_inputs = report.cautions
    assert f"dropped by up to {round(100 * score['drop_high'], 2):g} points" in how_far
    assert "On the 125 samples of --inputs that it was not fitted to: accuracy 100" in on_inputs
    assert ">limit 95.0%<" in report.render("html")


def test_it_is_never_done_unasked_but_suggested(by_size):
    report = onnxlens.optimize(spare(encoder()), inputs=sentences(40))
    assert "prune" not in [step.transform for step in report.steps]
    assert not any("pruned" in each.name for each in report.candidates)
    assert sum("--prune" in note for note in report.notes) == 1
    assert not report.cautions


@pytest.mark.parametrize(("prune", "notes"), [(False, []), (True, ["Nothing was pruned, as it is no transformer."])])  # fmt: skip
def test_a_model_without_blocks_is_quantized_as_ever(speeds, prune, notes):
    report = onnxlens.optimize(network(), inputs=samples(40), prune=prune)
    assert report.steps[-1].transform == "quantize"
    assert [note for note in report.notes if "prune" in note] == notes


def test_the_whole_model_is_kept_if_no_level_holds(by_size):
    report = onnxlens.optimize(encoder(), inputs=sentences(60), prune=True, min={"cosine": 0.9995})
    assert not (report.kept or report.cautions)
    assert any("no level that was tried keeps within the limits" in note for note in report.notes)


def test_padding_is_skipped_in_batches(by_size):
    report = onnxlens.optimize(spare(encoder()), inputs=sentences(100), prune=True, batch=4)
    assert [step.transform for step in report.steps][-3:] == ["prune", "skip-padding", "quantize"]


@pytest.mark.parametrize(("count", "sizes"), [(100, (12, 38, 50)), (300, (37, 91, 172)), (2000, (128, 1248, 624))])
def test_samples_that_fit_steer_and_judge_are_apart(count, sizes):
    shares = Shares(Given.of({"inputs": samples(count)}).open(network()).runnable)
    shares.have_tuned = shares.have_fitted = True
    parts = [{case.digests[0] for case in part} for part in (shares.steering, shares.fitting, shares.judging)]
    assert tuple(map(len, parts)) == sizes
    assert len(set.union(*parts)) == count


def test_a_row_that_two_fixed_batches_share_does_not_both_fit_and_judge():
    proto = model("(float[4,2] x) => (float[4,2] y) { y = Relu(x) }")
    random = np.random.default_rng(0)
    rows = random.standard_normal((2000, 2), np.float32)
    shares = Shares(Given.of({"inputs": [{"x": random.choice(rows, 4)} for _ in range(600)]}).open(proto).runnable)
    shares.have_tuned = shares.have_fitted = True
    judged = {case.digests[row] for case in shares.judging for row in case.counted}
    assert len(judged) > 200
    assert judged.isdisjoint(digest for case in shares.fitting for digest in case.digests)


def test_ctrl_c_saves_the_boldest_level_so_far(by_size):
    def interrupt(what, *_):
        if what.startswith("pruned to 39%"):
            raise KeyboardInterrupt

    feeds = sentences(100)
    report = onnxlens.optimize(
        spare(encoder()), inputs=feeds[:60], test_inputs=feeds[60:], prune=True, progress=interrupt
    )
    assert dict(report.steps)["prune"] == {"keep": "49%"}
    assert report.cautions[-1].startswith("On the 30 samples of --inputs")


def test_a_safer_level_is_chosen_if_it_is_clearly_faster(by_size, monkeypatch):
    monkeypatch.setattr(LEAST_QUANTIZED, 256)  # which leaves the levels below 62% in float32
    report = onnxlens.optimize(spare(encoder()), inputs=sentences(100), prune=True)
    assert dict(report.steps)["prune"] == {"keep": "62%"}
