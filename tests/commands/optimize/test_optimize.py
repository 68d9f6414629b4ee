"""Speeds are scripted, so that no test depends on the machine. Accuracy is real."""

import json
import math
import re
import shlex
from itertools import combinations

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.api import Recipe
from onnxlens_builtin.formatters.html.tradeoff import tradeoff
from onnxlens_commands.optimize.campaign import Campaign
from onnxlens_commands.optimize.report import least_share
from onnxlens_commands.transform import affording
from scripted import WIDTH, network, samples, stack, with_plugin
from toys import SAMPLE, cosine, model, op_types, run, saved


def worst_cosine(before, after):
    return min(cosine(run(before, **each)[0], run(after, **each)[0]) for each in samples(40, seed=9))


def test_the_fastest_that_meets_the_floor_wins(speeds):
    report = onnxlens.optimize(network(), inputs=samples(32), min={"cosine": 0.998})
    assert [step.transform for step in report.steps] == ["simplify", "quantize"]
    assert report.speedup.median == pytest.approx(2)
    assert worst_cosine(network(), report.to_proto()) > 0.998
    assert report.data()["held_out"]["samples"] == 16


def test_a_harmful_layer_is_left_and_the_steps_give_the_same_file(speeds, tmp_path, cli):
    source, target = saved(network(fragile=True), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    np.save(tmp_path / "x.npy", np.stack([each["x"] for each in samples(32)]))
    report = onnxlens.optimize(source, target, inputs=tmp_path / "x.npy", min={"cosine": 0.998})
    assert report.steps[-1].options["exclude"] == ["layer1"]
    assert "missed a limit" in [each.outcome for each in report.candidates]
    assert worst_cosine(source, target) > 0.998
    written = target.read_bytes()
    target.unlink()
    assert [cli(*shlex.split(command)[1:]).code for command in report.commands] == [0, 0]
    assert target.read_bytes() == written


def replayed(report, cli):
    return [cli(*shlex.split(command)[1:]).code for command in report.commands]


def test_the_commands_give_the_same_file_from_some_of_the_samples(speeds, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(affording, "sample_seconds", lambda *_: 1.0)
    source, target = saved(network(), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    np.save(tmp_path / "x.npy", np.stack([each["x"] for each in samples(70)]))
    report = onnxlens.optimize(source, target, inputs=tmp_path / "x.npy", seconds=300)
    assert report.max_samples == 24  # a pass over them may take 8% of the time
    written = target.read_bytes()
    (bystander := tmp_path / "out.simplify.onnx").write_text("mine")
    report = onnxlens.optimize(source, target, inputs=tmp_path / "x.npy", seconds=300)
    assert replayed(report, cli) == [0, 0]
    assert target.read_bytes() == written
    assert bystander.read_text() == "mine"
    (tmp_path / "x.npy").unlink()
    assert replayed(report, cli) == [0, 2]
    assert target.read_bytes() == written


def test_no_command_starts_from_an_original_that_was_replaced(speeds, tmp_path):
    source = saved(network(), tmp_path / "m.onnx")
    report = onnxlens.optimize(source, source, inputs=samples(16))
    assert report.steps
    assert report.commands == ()


@pytest.mark.parametrize(
    ("gain", "floors", "words"),
    [(-0.1, {}, "no conversion that was tried makes it 5% faster"), (0.25, {"sqnr_db": 90}, "missed a limit")],
)
def test_the_exact_model_is_saved_where_nothing_lossy_helps(gain, floors, words, speeds):
    speeds["MatMulInteger"] = gain
    report = onnxlens.optimize(network(), inputs=samples(16), min=floors)
    assert op_types(report.to_proto().graph) == ["MatMul"] * 4
    assert words in report.notes[0]


def test_the_smallest_wins_unless_it_is_slower(speeds):
    def chosen():
        return op_types(
            onnxlens.optimize(network(), inputs=samples(16), goal="size", min={"cosine": 0.9}).to_proto().graph
        )

    assert "MatMulNBits" in chosen()
    speeds["MatMulNBits"] = -0.1
    assert "MatMulNBits" not in chosen()


def clip_input(editor, options):
    graph = editor.main
    first = graph.nodes()[0]
    limits = [graph.add_constant("limit", np.float32(limit)) for limit in (-6, 6)]
    graph.insert(0, [onnx.helper.make_node("Clip", ["x", *limits], ["clipped"])])
    graph.set_inputs(first, ["clipped", first.input[1]])
    editor.changed("input clipped")


def test_a_plugins_recipe_takes_part_and_test_inputs_can_refuse_it(speeds):
    speeds["Clip"] = 5
    registry = with_plugin("clip", clip_input, Recipe("clipped input", stage="numbers"))
    given = {"inputs": samples(16), "registry": registry}
    assert onnxlens.optimize(network(), **given).steps[-1].transform == "clip"
    louder = [{"x": 10 * each["x"]} for each in samples(5, seed=1)]
    report = onnxlens.optimize(network(), test_inputs=[*louder, *samples(16)], **given)
    assert report.steps[-1].transform == "quantize"
    assert report.candidates[0].outcome == "failed validation"
    assert report.data()["held_out"]["samples"] == 5


def test_a_stack_is_timed_by_one_row(speeds):
    assert onnxlens.optimize(network(), inputs=stack(samples(16))).input_shapes == {"x": (1, WIDTH)}


def test_a_random_model_draws_the_same_numbers_in_every_trial(speeds):
    text = f"(float[n,{WIDTH}] x) => (features) {{r = RandomNormalLike(x) a = Add(x, r) features = MatMul(a, w)}}"
    report = onnxlens.optimize(model(text, w=(WIDTH, WIDTH)), inputs=samples(16))
    assert report.steps[-1].transform == "quantize"


def test_real_timings(tmp_path, cli):
    np.save(tmp_path / "x.npy", np.stack([each["x"] for each in samples(16)]))
    words = "optimize", saved(network(), tmp_path / "m.onnx"), "--inputs", tmp_path / "x.npy", "--seconds=20"
    result = cli(*words, "--format=json", "-o", tmp_path / "out.onnx")
    speedup = json.loads(result.out)["speedup"]
    assert 0 < speedup["low"] <= speedup["median"] <= speedup["high"]
    onnx.checker.check_model(tmp_path / "out.onnx")


def test_the_headline_shows_though_the_report_goes_to_a_file(speeds, cli, tmp_path):
    np.save(tmp_path / "x.npy", stack(samples(16))["x"])
    source = saved(network(), tmp_path / "m.onnx")
    result = cli("optimize", source, "--inputs", tmp_path / "x.npy", "--report", tmp_path / "r.html")
    assert "smaller" in result.err.splitlines()[0]


def test_the_page_plots_every_candidate_and_the_floor(speeds):
    report = onnxlens.optimize(network(), inputs=samples(16), min={"cosine": 0.998})
    page = report.render("html")
    assert page.count('class="label') == len(report.candidates)
    assert re.findall(r'<tr class="marked">.*?>([^<]*)</td></tr>', page, re.DOTALL) == ["chosen"]
    assert "limit 0.998<" in page


def test_the_plot_puts_an_exact_model_at_no_drop():
    figures = {"is_exact": True}, {"accuracy": {"accuracy_drop": 0.0}}, {"accuracy": {"accuracy_drop": -0.01}}
    candidates = [{"name": "", "outcome": "", "speedup": {"median": 2}, **each} for each in figures]
    exact, same, better = tradeoff(
        {"goal": "speed", "floors": {"accuracy_drop": 0.01}, "candidates": candidates}
    ).points
    assert better.spot.y < exact.spot.y == same.spot.y


def test_the_plot_shows_the_floor_that_decides():
    figures = {"cosine": 0.999, "top1": 1.0}, {"cosine": 0.99, "top1": 0.9}
    candidates = [{"name": "", "outcome": "", "speedup": {"median": 2}, "accuracy": each} for each in figures]
    plot = tradeoff({"goal": "speed", "floors": {"cosine": 0.98, "top1": 0.95}, "candidates": candidates})
    assert plot.floor.text == "limit 95.0%"
    assert [tick.text for tick in plot.x_ticks] == ["1×", "1.2×", "1.4×", "1.6×", "1.8×", "2×"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": None}, "--inputs"),
        ({"inputs": samples(4) * 4}, "at least 8 that differ"),
        ({"goal": "sped"}, "Did you mean 'speed'"),
        ({"seconds": 0}, "above zero"),
        ({"min": {"top1": "99%"}}, "No output has top1"),
        ({"test_inputs": samples(16)}, "among --inputs too"),
        ({"test_inputs": stack(samples(16)[::2])}, "among --inputs too"),
    ],
)
def test_bad_requests_write_nothing(arguments, words, speeds, tmp_path):
    with pytest.raises(onnxlens.UsageError, match=words):
        onnxlens.optimize(network(), tmp_path / "out.onnx", **{"inputs": samples(16), **arguments})
    assert not (tmp_path / "out.onnx").exists()


def test_what_few_samples_show():
    assert least_share(60, 60) == pytest.approx(0.05 ** (1 / 60))
    assert least_share(1, 10) == pytest.approx(1 - 0.95**0.1, rel=1e-5)
    assert least_share(0, 10) == 0


def test_a_fixed_batch_is_judged_by_its_new_rows_alone(speeds):
    proto = model(f"(float[2,{WIDTH}] x) => (float[2,{WIDTH}] features) {{features = MatMul(x, w)}}", w=(WIDTH, WIDTH))
    known = samples(32)
    inputs = [stack(known[start : start + 2]) for start in range(0, 32, 2)]
    tests = [stack(pair) for pair in zip(known, samples(5, seed=1), strict=False)]
    assert onnxlens.optimize(proto, inputs=inputs, test_inputs=tests).data()["held_out"]["samples"] == 5


def test_an_original_that_gives_only_nan_is_refused_before_the_search(speeds, monkeypatch):
    monkeypatch.delattr(Campaign, "run")
    proto = model(f"(float[n,{WIDTH}] x) => (y) {{z = Sub(x, x) y = Div(z, z)}}")
    with pytest.raises(onnxlens.UsageError, match="nothing to compare"):
        onnxlens.optimize(proto, inputs=samples(16))


def test_a_report_that_cannot_be_written_stops_it_before_any_work(tmp_path, cli):
    result = cli("optimize", SAMPLE, "-o", tmp_path / "fast.onnx", "--report", tmp_path / "absent/report.html")
    assert result.code == 2
    assert "there is no folder" in result.err
    assert list(tmp_path.iterdir()) == []


def test_a_result_stays_within_the_release_that_is_named(speeds):
    table = np.random.default_rng(0).standard_normal((4096, WIDTH), np.float32)
    proto = model("(int64[4] ids) => (float[4,64] y) { y = Gather(table, ids) }", 17, 8, table=table)
    feeds = [{"ids": ids} for ids in np.random.default_rng(1).integers(0, 4096, (24, 4))]
    report = onnxlens.optimize(proto, inputs=feeds, goal="size", ort_version="1.16")
    assert report.to_proto().ByteSize() < proto.ByteSize() / 2
    assert onnxlens.lint(report.to_proto(), ort_version="1.16").passed


def test_the_plot_keeps_labels_apart_and_spots_where_they_belong():
    crowd = [(2 + number / 1000, 0.99) for number in range(12)]
    candidates = [
        {"name": "", "outcome": "", "speedup": {"median": gain}, "accuracy": {"cosine": value}}
        for gain, value in [*crowd, (1, 0.9999)]
    ]
    points = tradeoff({"goal": "speed", "floors": {"cosine": 0.98}, "candidates": candidates}).points
    assert min(math.dist(a.label[:2], b.label[:2]) for a, b in combinations(points, 2)) > 16
    assert len({point.spot.y for point in points[:12]}) == 1
