"""Many models under one gate, and a diff against a saved report."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import onnxlens
from toys import ROOT, floats, model, saved

CONFIG = """
[tool.onnxlens]
dims = { batch = 2 }
baseline = "baselines/deep/{stem}.json"
max_increase = { macs = "5%" }

[tool.onnxlens.models."nets/b.onnx"]
dims = { batch = 10 }

[tool.onnxlens.models."nets/*.onnx"]
dims = { batch = 3 }
max = { macs = 400 }

[tool.onnxlens.models."audio.onnx"]
shapes = { x = [5, 4] }
ep = "webgpu"
max_increase = { copies = 0 }
"""


def dense(path, width, rows="batch"):
    proto = model(f"(float[{rows},4] x) => (y) {{y = MatMul(x, w)}}", w=(4, width))
    proto.graph.node[0].name = "/head/MatMul"
    return saved(proto, path)


@pytest.fixture
def project(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("nets").mkdir()
    Path("pyproject.toml").write_text(CONFIG)
    dense("nets/a.onnx", 8), dense("nets/b.onnx", 8), dense("audio.onnx", 2, "frames")
    assert "3 baselines written" in cli("check", "--update-baselines").out


def macs(report):
    return {outcome.model: outcome.check.cost.macs for outcome in report.models if outcome.check}


def test_each_model_has_its_own_settings_over_the_shared_ones(project, cli, monkeypatch):
    assert macs(onnxlens.check_project()) == {"nets/b.onnx": 10 * 32, "nets/a.onnx": 3 * 32, "audio.onnx": 5 * 8}
    monkeypatch.chdir("nets")
    code, out, _ = cli("check", "--format", "markdown")
    assert code == 0
    assert out.count("| Model |") == 1
    assert "| b.onnx | macs | 320 | 400 |" in out
    assert json.loads(cli("check", "b.onnx", "--format", "json").out)["sizes"] == {"batch": 10}


def test_growth_fails_that_model_alone_until_its_baseline_is_updated(project, cli):
    dense("nets/a.onnx", 9)
    code, _, err = cli("check")
    assert code == 1
    assert err.startswith("error: nets/a.onnx: macs increase is over budget: 108 against a limit of 100")
    assert cli("check", "nets/b.onnx", "audio.onnx").code == 0
    assert "1 baseline written" in cli("check", "nets/a.onnx", "--update-baselines").out
    assert cli("check").code == 0


def test_what_is_missing_fails_by_name_and_the_rest_go_on(project, cli):
    Path("audio.onnx").unlink()
    Path("baselines/deep/a.json").unlink()
    report = onnxlens.check_project()
    assert [failure.split(":")[0] for failure in report.failures] == ["nets/a.onnx", "audio.onnx"]
    assert "--update-baselines" in report.failures[0]
    assert macs(report) == {"nets/b.onnx": 320}
    assert cli("check").code == 1


def test_a_glob_that_matches_nothing_fails(project):
    Path("pyproject.toml").write_text(CONFIG + '[tool.onnxlens.models."gone/*.onnx"]')
    assert onnxlens.check_project().failures == ("gone/*.onnx: No file has this name, or matches it.",)


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("batch = 10", "btach = 10", 1, "Did you mean 'batch'"),
        ("batch = 2", "btach = 2", 2, "Did you mean 'batch'"),
        ('"audio.onnx"', "audio.onnx", 2, "needs quotes"),
        ("ep =", "eps =", 2, "line 16"),
    ],
)
def test_mistakes_are_named(project, cli, old, new, code, words):
    Path("pyproject.toml").write_text(CONFIG.replace(old, new))
    result = cli("check")
    assert result.code == code
    assert words in result.err


def test_updating_destroys_nothing(project, cli):
    Path("baselines/deep/a.json").write_text('// labels\n{"name": "my package"}')
    Path("baselines/deep/b.json").write_text("<<<<<<< HEAD\n" + Path("baselines/deep/b.json").read_text())
    assert cli("check", "--update-baselines").code == 1
    assert "my package" in Path("baselines/deep/a.json").read_text()
    assert cli("check", "nets/b.onnx").code == 0
    Path("pyproject.toml").write_text(CONFIG.replace("{stem}", "all"))
    assert "3 models have the baseline" in cli("check", "audio.onnx", "--update-baselines").err
    assert not Path("baselines/deep/all.json").exists()


def test_a_model_may_have_its_own_samples_and_device(project):
    np.savez("a.npz", x=floats(2, 4))
    Path("board.toml").write_text("macs_per_second = 64\nbytes_per_second = 1e30")
    own = (
        'inputs = "{stem}.npz"\nbaseline = "nets/b.onnx"\nmin.cosine = 0.99\ndevice = "board.toml"\nmax.latency = "2s"'
    )
    Path("pyproject.toml").write_text(f'[tool.onnxlens.models."nets/a.onnx"]\n{own}')
    report = onnxlens.check_project()
    assert [result.value for result in report.models[0].check.results] == pytest.approx([1, 1])
    assert "latency (estimated)" in str(report)
    assert "cosine of y (measured)" in str(report)


def test_close_figures_get_more_digits_and_lower_bounds_their_sign(tmp_path):
    path = dense(tmp_path / "m.onnx", 1000, 100_000)
    assert "400,000,000  399,999,999" in str(onnxlens.check(path, max={"macs": 399_999_999}))
    partial = model("(float[1,4] x) => (y) {a = MatMul(x, w) y = com.example.Odd(a)}", w=(4, 4))
    assert "≥ 16" in str(onnxlens.check(partial, max={"macs": 99}))


def test_diff_takes_a_saved_report(project, cli):
    report = onnxlens.diff("baselines/deep/b.json", dense("new.onnx", 9))
    assert (report.sizes, report.totals["macs"], report.totals["parameters"]) == ({"batch": 10}, (320, 360), (32, 36))
    assert report.module_macs == {"head": (320, 360)}
    assert onnxlens.diff("baselines/deep/audio.json", "audio.onnx").totals["macs"] == (40, 40)
    cli("cost", "nets/a.onnx", "-o", "open.json")
    assert onnxlens.diff("open.json", "new.onnx", dims={"batch": 7}).totals["macs"] == (7 * 32, 7 * 36)
    assert "saved at batch=10" in cli("diff", "baselines/deep/b.json", "new.onnx", "--dim", "batch=1").err
    assert "need the old model" in cli("diff", "open.json", "new.onnx", "--run").err
    assert "Name it first" in cli("diff", "new.onnx", "open.json").err


def test_diff_takes_the_saved_shapes_of_axes_that_have_no_name(project, cli):
    cli("cost", dense("m.onnx", 8, "?"), "--shape", "x=9,4", "-o", "m.json")
    assert onnxlens.diff("m.json", "m.onnx").totals["macs"] == (9 * 32, 9 * 32)


def test_a_mistyped_shared_size_fails_named_models_too(project, cli):
    Path("pyproject.toml").write_text(CONFIG.replace("dims = { batch = 2 }", "shapes = { X = [64, 4] }"))
    assert [cli("check", *names).code for names in (["audio.onnx"], ["audio.onnx", "nets/a.onnx"])] == [2, 2]
    Path("pyproject.toml").write_text(CONFIG)
    assert cli("check", "audio.onnx").code == 0  # only the others have a batch


def test_a_model_that_leaves_the_gate_is_warned_of(project, cli):
    Path("nets/a.onnx").rename("a.onnx")
    assert "No listed model has the baseline baselines/deep/a.json" in cli("check").err
    assert "no entry for this model" in cli("check", "a.onnx").err


def test_an_open_file_has_its_entry(project):
    with Path("nets/b.onnx").open("rb") as file:
        assert onnxlens.check(file, config="pyproject.toml").cost.macs == 320


def test_a_baseline_serves_only_the_question_that_it_answered(project, cli):
    """At open sizes the old model has copies, for a Sign of its shape. With them fixed it has none."""
    text = "(float[n,4] x) => (y) {{s = Shape(x) f = Cast<to=1>(s) a = Relu(f) t = Sign(a) u = ReduceSum(t) m = Mul(x, u) b = {}(m) y = MatMul(b, w)}}"
    saved(model(text.format("Relu"), w=(4, 4)), "m.onnx")
    flags = [
        "check",
        "m.onnx",
        "--config",
        os.devnull,
        "--ep=webgpu",
        "--max-increase=copies=0",
        "--baseline=b/{stem}.json",
    ]
    assert cli(*flags, "--update-baselines").code == 0
    assert "only for the file" in cli(*flags, "--dim=n=1").err
    assert "enable_int64=False" in cli(*flags, "--ep-option=enable_int64=1").err
    assert cli(*flags, "--dim=n=1", "--partitions-as-is", "--update-baselines").code == 0
    saved(model(text.format("Sign"), w=(4, 4)), "m.onnx")
    assert "2 against a limit of 0" in cli(*flags, "--dim=n=1").err


def test_a_latency_baseline_knows_the_devices_rates(project, cli):
    Path("pi.toml").write_text("macs_per_second = 100\nbytes_per_second = 1e30")
    flags = ["check", "audio.onnx", "--device=pi.toml", "--max-increase=latency=5%"]
    assert [cli(*flags, "--update-baselines").code, cli(*flags).code] == [0, 0]
    Path("pi.toml").write_text("macs_per_second = 400\nbytes_per_second = 1e30")
    assert "other rates" in cli(*flags).err


def test_a_provider_that_takes_none_of_the_work_fails(project):
    proto = model("(uint8[1,4] x) => (y) {a = MatMulInteger(x, q) y = Cast<to=1>(a)}", q=np.ones((4, 4), np.uint8))
    assert "none of the MACs" in onnxlens.check(proto, ep="webgpu", max={"partitions": 1}).failures[0]


@pytest.mark.parametrize("name", ["pyproject.toml", "baselines/deep/a.json"])
def test_a_report_replaces_no_file_that_the_settings_name(project, cli, name):
    before = Path(name).read_bytes()
    assert "which this command reads" in cli("check", "-o", name, "--format=json").err
    assert Path(name).read_bytes() == before


def test_cost_and_accuracy_share_one_table_of_80_columns(tmp_path):
    folder = (ROOT / "docs/examples/reviews").as_posix()
    (tmp_path / "c.toml").write_text(f"""
        [tool.onnxlens.models."{folder}/model.onnx"]
        baseline = "{folder}/model.onnx"
        inputs = "{folder}/test.tsv"
        batch = 1
        max.model_bytes = "100MiB"
        max_increase.macs = "5%"
        max_drop.accuracy = "1%"
    """)
    headings = [line.split() for line in str(onnxlens.check_project(config=tmp_path / "c.toml")).splitlines()]
    assert ["Budget", "Value", "Limit", "Baseline", "Increase", "Allowed", "Result"] in headings
