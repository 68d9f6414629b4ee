"""The order of the search, its stages, its time and its reasons."""

import signal
import threading
from itertools import count, cycle
from types import SimpleNamespace

import numpy as np
import pytest

import onnxlens
from onnxlens.api import Draft, Recipe
from onnxlens.given import Given
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.optimize import stopwatch
from onnxlens_commands.optimize.attempts import Deployment, attempts
from onnxlens_commands.optimize.contest import Contest
from onnxlens_commands.timing import deadline
from onnxlens_commands.timing.clock import Speedup
from scripted import WIDTH, network, samples, with_plugin
from toys import model, op_types, saved
from transformers_by_hand import encoder, sentences


def outcomes(report):
    return {each.name: each.outcome for each in report.candidates}


def transforms(report):
    return [step.transform for step in report.steps]


def scaled_input(factor):
    def apply(editor, _):
        graph = editor.main
        draft = Draft(graph, graph.nodes()[0])
        scaled = draft.Sum(draft.Mul("x", np.float32(factor)))
        draft.insert()
        graph.set_inputs(draft.node, [scaled, draft.input(1)])
        editor.changed("input scaled")

    return apply


def test_a_vendors_fusion_is_followed_by_int8(speeds):
    speeds["Sum"] = 0.5
    report = onnxlens.optimize(
        network(), inputs=samples(16), registry=with_plugin("fuse", scaled_input(1), Recipe("fused"))
    )
    assert transforms(report) == ["simplify", "fuse", "quantize"]
    assert report.speedup.median == pytest.approx(1 + 0.5 + 4 * 0.25)
    assert outcomes(report)["int8"] == "slower than the chosen"
    assert outcomes(report)["fused"] == "a step towards the chosen"


def test_the_exact_one_is_judged_if_the_last_timing_unseats_the_winner(speeds, monkeypatch):
    time_precisely = Contest.time_precisely

    def slowed(contest, entry):
        time_precisely(contest, entry)
        entry.speedup = Speedup.of([0.5] * 9)

    monkeypatch.setattr(Contest, "time_precisely", slowed)
    report = onnxlens.optimize(network(), inputs=samples(16))
    assert transforms(report) == ["simplify"]
    assert report.verification.coverage.samples == 8
    assert report.verification.answers is not None


def test_an_exact_recipe_that_gains_nothing_is_not_kept(speeds):
    report = onnxlens.optimize(
        network(), inputs=samples(16), registry=with_plugin("fuse", scaled_input(1), Recipe("fused"))
    )
    assert transforms(report) == ["simplify", "quantize"]


@pytest.mark.parametrize("fields", [{}, {"approximate": True}])
def test_an_exact_recipe_is_held_to_rounding(fields, speeds):
    speeds["Sum"] = 5
    registry = with_plugin("fuse", scaled_input(1.001), Recipe("fused", stage="exact"), **fields)
    report = onnxlens.optimize(network(), inputs=samples(16), registry=registry)
    assert transforms(report) == ["simplify", "quantize"]
    assert "meant to be exact" in next(each.detail for each in report.candidates if each.name == "fused")


def test_padding_is_skipped_only_under_a_batch(speeds):
    speeds["NonZero"] = 1
    given = {"inputs": sentences(16), "min": {"cosine": 0.9}}
    assert "skip-padding" not in transforms(onnxlens.optimize(encoder(), batch=1, **given))
    report = onnxlens.optimize(encoder(), batch=4, **given)
    assert transforms(report)[-2:] == ["skip-padding", "quantize"]
    assert any("Padded positions" in note for note in report.notes)


@pytest.mark.parametrize(("width", "first"), [(2, "static int8"), (40, "convolutions only"), (4000, "int8")])
def test_the_likeliest_recipe_comes_first(width, first):
    """The convolution has 8 × 8 × 9 × 16 × 16 MACs, and the product 8 × 16 × 16 for each column."""
    text = "(float[1,8,16,16] x) => (y) { c = Conv<pads=[1,1,1,1]>(x, k)  y = MatMul(c, w) }"
    proto = model(text, k=(8, 8, 3, 3), w=(16, width // 2))
    found = attempts(Given.of({}).open(proto), "speed", Deployment(), None)
    assert next(each.label for each in found if each.stage == "numbers") == first


def stopping_at(words, stop):
    def progress(what, *_):
        if what.startswith(words):
            stop()

    return progress


@pytest.fixture
def clock(monkeypatch):
    """It stands still until it is set."""
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(deadline, "perf_counter", lambda: now.seconds)
    return now


@pytest.mark.parametrize(
    ("moment", "steps", "words"),
    [
        ("reading samples", [], "no conversion was completed"),
        ("int8: observing", ["simplify"], "no conversion was completed"),
        ("validating int8", ["simplify"], "not judged in time"),
        ("int8, shared scales", ["simplify", "quantize"], "time ran out"),
    ],
)
def test_whenever_the_time_runs_out_a_verified_result_is_saved(moment, steps, words, speeds, clock, tmp_path):
    progress = stopping_at(moment, lambda: setattr(clock, "seconds", 1000))
    report = onnxlens.optimize(network(), tmp_path / "out.onnx", inputs=samples(16), progress=progress)
    assert transforms(report) == steps
    assert report.verification.status == ("verified" if steps else "unchanged")
    assert words in report.notes[0]
    assert "time ran out" in report.render("html")
    assert (tmp_path / "out.onnx").exists()


def interrupt():
    raise KeyboardInterrupt


def test_ctrl_c_saves_what_has_been_verified(speeds, tmp_path):
    progress = stopping_at("int8, shared scales", interrupt)
    report = onnxlens.optimize(network(), tmp_path / "out.onnx", inputs=samples(16), progress=progress)
    assert transforms(report) == ["simplify", "quantize"]
    assert "interrupted" in report.notes[-1]
    assert outcomes(report)["static int8"] == "not tried"


def test_ctrl_c_before_any_result_writes_nothing(speeds, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        onnxlens.optimize(
            network(), tmp_path / "out.onnx", inputs=samples(16), progress=stopping_at("simpl", interrupt)
        )
    assert not (tmp_path / "out.onnx").exists()


def test_a_model_that_was_not_retargeted_in_time_is_not_saved(speeds):
    with pytest.raises(onnxlens.UsageError, match="before the model was retargeted"):
        onnxlens.optimize(network(), inputs=samples(16), ort_version="1.16", seconds=1e-6)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no alarm")
def test_work_that_reports_no_progress_is_stopped_too():
    limit = deadline.Deadline(0.01, lambda *_: None)
    with limit.keeping(0):
        threading.Event().wait(60)
        pytest.fail("It was not stopped.")
    assert limit.has_cut_short
    assert signal.getsignal(signal.SIGALRM) == signal.SIG_DFL


def test_a_transform_keeps_to_its_seconds(clock, tmp_path):
    given = {"inputs": samples(32), "options": {"min": {"cosine": 0.998}}, "seconds": 100}
    source, target = saved(network(fragile=True), tmp_path / "m.onnx"), tmp_path / "out.onnx"
    progress = stopping_at("ranking layers", lambda: setattr(clock, "seconds", 1000))
    with pytest.raises(onnxlens.UsageError, match="100 s were too few"):
        onnxlens.transform(source, "quantize", target, progress=progress, **given)
    assert not target.exists()
    assert onnxlens.transform(source, "quantize", target, **given).notes == ()


def test_a_search_that_is_cut_short_gives_its_best_so_far(clock, monkeypatch):
    monkeypatch.setattr(Judge, "verdict_seconds", 50)
    trials = []

    def stop_at_the_second_trial():
        trials.append(None)
        clock.seconds = 60 * (len(trials) > 1)

    proto = network(fragile=True)
    proto.graph.initializer[3].CopyFrom(
        model("() => () {}", w3=np.diag([300, *[1] * (WIDTH - 1)]).astype("f")).graph.initializer[0]
    )
    given = {"inputs": samples(32), "options": {"min": {"sqnr_db": 40}}, "seconds": 100}
    report = onnxlens.transform(proto, "quantize", progress=stopping_at("leaving", stop_at_the_second_trial), **given)
    assert report.verification.status == "verified"
    assert "time ran out" in report.notes[-1]


def test_layers_that_lose_time_are_left_alone(speeds, monkeypatch):
    """The profile is scripted as the runtime would give it, and all that follows from it is real."""
    speeds["layer2_MatMulInteger"] = -0.75

    def kernels(view, *_):
        for node in view.graph.nodes:
            if node.op[1] in ("MatMul", "MatMulInteger"):
                seconds = 1 if node.op[1] == "MatMul" else 3 if node.name.startswith("layer2") else 0.5
                yield SimpleNamespace(main_node=node.name, nodes=[node.name], seconds=seconds)

    monkeypatch.setattr(stopwatch, "profiled", lambda *_: [None])
    monkeypatch.setattr(stopwatch, "kernel_times", kernels)
    report = onnxlens.optimize(network(), inputs=samples(16))
    assert report.steps[-1].options["exclude"] == ["layer2"]
    assert report.speedup.median == pytest.approx(1 + 3 * 0.25)


def test_the_profiler_gives_each_layer_the_time_of_its_new_nodes():
    given = {"inputs": samples(16)}
    converted = Given.of(given).open(onnxlens.transform(network(), "quantize", **given).to_proto())
    layers = [f"layer{number}" for number in range(4)]
    with Judge(converted, Focus(), lambda *_: None) as judge:
        seconds = stopwatch.Stopwatch(judge).layer_seconds(converted, layers)
    assert all(seconds[name] > 0 for name in layers)


def test_a_lucky_timing_does_not_win(speeds, monkeypatch):
    speeds["Sum"] = 0.8
    honest, sessions = speeds.session, []

    def session(timed, setup):
        sessions.append("Sum" in op_types(timed.proto.graph))
        speeds["Sum"] = 1.5 if sum(sessions) == 1 else 0.8
        return honest(timed, setup)

    monkeypatch.setattr(stopwatch, "Session", session)
    registry = with_plugin("lucky", scaled_input(1.001), Recipe("lucky"), approximate=True)
    report = onnxlens.optimize(network(), inputs=samples(16), registry=registry)
    assert transforms(report)[-1] == "quantize"
    assert next(each.speedup.median for each in report.candidates if each.name == "lucky") == pytest.approx(1.8)


def test_noise_is_not_taken_for_a_gain_or_for_the_lack_of_one(speeds, monkeypatch):
    speeds["MatMulInteger"] = 0.1
    speeds.noise = cycle([1, 3, 0.4, 1, 2.2, 0.5, 1.1])
    monkeypatch.setattr(stopwatch, "perf_counter", count(step=1000).__next__)  # so that there is time for few turns
    report = onnxlens.optimize(network(), inputs=samples(16))
    assert "too noisy to tell" in report.notes[0]
    assert "same speed" not in report.title


def test_a_wide_interval_is_not_the_same_speed():
    assert str(Speedup(1.0, 0.6, 1.8)) == "too noisy to tell"
    assert str(Speedup(1.0, 0.98, 1.02)) == "same speed"


@pytest.mark.parametrize(("share", "words"), [(1, "2 threads of"), (0.5, "too busy to time 2")])
def test_a_busy_machine_is_timed_on_one_thread(share, words, speeds):
    speeds.share_of_a_core = share
    report = onnxlens.optimize(network(), inputs=samples(16), threads=2)
    assert words in report.machine
    assert ("by CPU time" in report.machine) == (share < 1)


def test_the_title_and_the_row_give_one_speed_up(speeds):
    speeds.noise = cycle([1, 1.01, 0.99, 1.02, 0.97])
    report = onnxlens.optimize(network(), inputs=samples(16), seconds=30)
    chosen = next(each for each in report.candidates if each.outcome == "chosen")
    assert chosen.speedup == report.speedup
    assert f"{chosen.speedup.median:.2f}× faster" in report.title


def test_a_faster_one_that_lost_on_size_says_so_and_a_tie_shows_its_figures(speeds):
    report = onnxlens.optimize(network(), inputs=samples(16), goal="size", min={"cosine": 0.9})
    assert outcomes(report)["int8"] == "larger than the chosen"
    report = onnxlens.optimize(network(), inputs=samples(16), goal="size", min={"cosine": 0.999})
    ties = [each for each in report.candidates if each.outcome == "a tie, with a larger error"]
    assert ties
    assert all("and the chosen one's is" in each.detail for each in ties)


@pytest.mark.parametrize(("fusion", "product"), [(0.15, 0.05), (0.021, 0.0135)])
def test_a_late_fusion_that_catches_up_with_int8_is_followed_by_it(fusion, product, speeds):
    speeds.update(Sum=fusion, MatMulInteger=product)
    registry = with_plugin("fuse", scaled_input(1), Recipe("fused", promise=lambda macs: 0))
    report = onnxlens.optimize(network(), inputs=samples(16), registry=registry)
    assert report.speedup.median == pytest.approx(1 + fusion + 4 * product)


def test_a_retarget_that_changes_no_node_is_kept(speeds):
    function = '<domain: "local", opset_import: ["" : 17]> Unused (a) => (b) { b = Relu(a) }'
    proto = model(
        f"(float[n,{WIDTH}] x) => (features) {{ features = MatMul(x, w) }} {function}", 17, 10, w=(WIDTH, WIDTH)
    )
    assert onnxlens.optimize(proto, inputs=samples(16), ort_version="1.16").to_proto().ir_version == 9
