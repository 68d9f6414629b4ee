"""Speeds are scripted, so that no test depends on the machine. Accuracy is real."""

import json
import shlex
from types import ModuleType

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.api import Recipe, Transform, hookimpl
from onnxlens_builtin.formatters.html.tradeoff import tradeoff
from onnxlens_commands.judge.verification import Verification
from onnxlens_commands.optimize.contest import Contest, Entry
from onnxlens_commands.optimize.report import least_share
from onnxlens_commands.optimize.stopwatch import Stopwatch
from onnxlens_commands.timing.clock import Speedup
from toys import SAMPLE, cosine, model, op_types, run, saved

WIDTH = 64


def samples(count, seed=0):
    return [{"x": row} for row in np.random.default_rng(seed).standard_normal((count, 1, WIDTH), np.float32)]


def stack(feeds):
    return {"x": np.concatenate([feed["x"] for feed in feeds])}


def network(fragile=False):
    """With `fragile`, one large weight in each column of layer1 leaves the others few steps."""
    random = np.random.default_rng(3)
    weights = {f"w{n}": np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32) for n in range(4)}
    if fragile:
        weights["w0"][:, 0] = 0
        weights["w1"][0] = 300
    text = " ".join(f"[layer{n}] v{n + 1} = MatMul({f'v{n}' if n else 'x'}, w{n})" for n in range(4))
    return model(f"(float[n,{WIDTH}] x) => (float[n,{WIDTH}] features) {{ {text} features = Identity(v4) }}", **weights)


@pytest.fixture
def speeds(monkeypatch):
    """By op, how much each node of it adds to the speed-up."""
    worth = {"MatMulInteger": 0.25}

    def speedup(self, candidate, seconds):
        factor = 1 + sum(worth.get(op, 0) for op in op_types(candidate.proto.graph))
        return Speedup(factor, factor * 0.99, factor * 1.01)

    monkeypatch.setattr(Stopwatch, "speedup", speedup)
    monkeypatch.setattr(Stopwatch, "layer_seconds", lambda *_: {})
    return worth


def worst_cosine(before, after):
    return min(cosine(run(before, **each)[0], run(after, **each)[0]) for each in samples(40, seed=9))


def test_the_fastest_that_meets_the_floor_wins(speeds):
    report = onnxlens.optimize(network(), inputs=samples(32), min={"cosine": 0.998})
    assert [step.transform for step in report.steps] == ["simplify", "quantize"]
    assert report.speedup.median == 2
    assert worst_cosine(network(), report.to_proto()) > 0.998
    assert report.data()["held_out"]["samples"] == 16


def test_a_harmful_layer_is_left_and_the_steps_give_the_same_file(speeds, tmp_path, cli):
    source, target = saved(network(fragile=True), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    np.save(tmp_path / "x.npy", np.stack([each["x"] for each in samples(32)]))
    report = onnxlens.optimize(source, target, inputs=tmp_path / "x.npy", min={"cosine": 0.998})
    assert report.steps[-1].options["exclude"] == ["layer1"]
    assert "below the floor" in [each.outcome for each in report.candidates]
    assert worst_cosine(source, target) > 0.998
    written = target.read_bytes()
    target.unlink()
    assert [cli(*shlex.split(command)[1:]).code for command in report.commands] == [0, 0]
    assert target.read_bytes() == written


def replayed(report, cli):
    return [cli(*shlex.split(command)[1:]).code for command in report.commands]


def test_the_commands_give_the_same_file_from_some_of_the_samples(speeds, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(Stopwatch, "latency", lambda _: 1.0)
    source, target = saved(network(), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    np.save(tmp_path / "x.npy", np.stack([each["x"] for each in samples(70)]))
    report = onnxlens.optimize(source, target, inputs=tmp_path / "x.npy", seconds=300)
    assert report.max_samples == 2 * 12  # a share may take 4% of the time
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
    [(-0.1, {}, "no conversion makes it faster"), (0.25, {"sqnr_db": 90}, "fell below the floors")],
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
    vendor = ModuleType("vendor")
    transform = Transform(name="clip", summary="", apply=clip_input, recipes=[Recipe("clipped input")])
    vendor.onnxlens_transforms = hookimpl(lambda: [transform])
    given = {"inputs": samples(16), "registry": onnxlens.Registry([vendor])}
    assert onnxlens.optimize(network(), **given).steps[-1].transform == "clip"
    louder = [{"x": 10 * each["x"]} for each in samples(5, seed=1)]
    report = onnxlens.optimize(network(), test_inputs=[*louder, *samples(16)], **given)
    assert report.steps[-1].transform == "quantize"
    assert report.candidates[0].outcome == "failed the verdict"
    assert report.data()["held_out"]["samples"] == 5


def test_a_far_faster_model_without_a_margin_gets_the_first_look():
    def entry(factor, overshoot):
        speedup = Speedup(factor, factor * 0.99, factor * 1.01)
        return Entry("", None, speedup, Verification(status="verified"), overshoot, attempt=factor > 1)

    contest = Contest(None, None, "speed", None, None, entry(1, 0))
    contest.entries += [entry(2, 0.5), entry(2.2, 0.9), entry(5, 1.1)]
    assert contest.boldest().speedup.median == 2
    contest.entries.append(entry(4, 0.9))
    assert contest.boldest().speedup.median == 4
    assert contest.best().speedup.median == 2


def test_a_stack_is_timed_by_one_row(speeds):
    assert onnxlens.optimize(network(), inputs=stack(samples(16))).input_shapes == {"x": (1, WIDTH)}


def test_a_random_model_draws_the_same_numbers_in_every_trial(speeds):
    text = f"(float[n,{WIDTH}] x) => (features) {{r = RandomNormalLike(x) a = Add(x, r) features = MatMul(a, w)}}"
    report = onnxlens.optimize(model(text, w=(WIDTH, WIDTH)), inputs=samples(16))
    assert report.steps[-1].transform == "quantize"


def test_out_of_time_it_gives_the_best_so_far(speeds):
    report = onnxlens.optimize(network(), inputs=samples(16), seconds=1e-6)
    assert [step.transform for step in report.steps] == ["simplify"]
    assert "time ran out" in report.notes[-1]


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
    assert page.count("<circle") == len(report.candidates)
    assert "limit 0.998<" in page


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
    monkeypatch.delattr(Contest, "run")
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
