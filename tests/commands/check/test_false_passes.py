"""A gate must not pass on figures that are for something else."""

import json
import os
import subprocess
import sys

import pytest

import onnxlens
from toys import model, saved

GROWTH = {"macs": "5%"}


def dense(width, port="float[?,4] x"):
    return model(f"({port}) => (y) {{y = MatMul({port.split()[-1]}, w)}}", w=(4, width))


def baseline(proto, folder, as_first_released=False, **sizes):
    data = onnxlens.cost(proto, **sizes).data()
    if as_first_released:
        del data["basis"]
    (folder / "baseline.json").write_text(json.dumps(data))
    return folder / "baseline.json"


@pytest.mark.parametrize("as_first_released", [False, True])
@pytest.mark.parametrize("port", ["float[?,4] x", "float[n,4] x", "float[n,4] renamed", "float[1,4] x"])
def test_a_baseline_at_another_size_is_refused(port, as_first_released, tmp_path):
    old, shapes = baseline(dense(2), tmp_path, as_first_released, shapes={"x": [8, 4]}), {port.split()[-1]: [1, 4]}
    with pytest.raises(onnxlens.UsageError, match=r"'x' as \[8, 4\], and the model is checked at \[1, 4\]"):
        onnxlens.check(dense(8, port), baseline=old, max_increase=GROWTH, shapes=shapes)
    assert not onnxlens.check(dense(8, port), baseline=old, max_increase={"parameters": "5%"}, shapes=shapes).passed


def test_a_model_whose_fixed_size_changed_is_compared(tmp_path):
    old = baseline(dense(2, "float[8,4] x"), tmp_path)
    (result,) = onnxlens.check(dense(2, "float[4,4] x"), baseline=old, max_increase=GROWTH).results
    assert (result.baseline, result.value) == (8 * 4 * 2, 4 * 4 * 2)


def test_an_open_baseline_follows_a_renamed_input(tmp_path):
    report = onnxlens.check(
        dense(8, "float[n,4] z"), baseline=baseline(dense(2), tmp_path), max_increase=GROWTH, dims={"n": 3}
    )
    assert report.results[0].baseline == 3 * 4 * 2


TOWERS = model("(float[n,4] a, float[m,4] b) => (s, y) {s = Add(a, b) y = MatMul(b, w)}", w=(4, 4))


def test_a_baseline_is_used_only_where_its_assumptions_hold(tmp_path):
    old = baseline(TOWERS, tmp_path)
    assert onnxlens.check(TOWERS, baseline=old, max_increase=GROWTH, dims={"n": 9, "m": 9}).passed
    with pytest.raises(onnxlens.UsageError, match="holds only where"):
        onnxlens.check(TOWERS, baseline=old, max_increase=GROWTH, dims={"n": 9, "m": 1})


@pytest.mark.parametrize(
    ("assumption", "holds"),
    [
        ("m == n", False),
        ("n <= 8", False),
        ("2 <= n <= 9", True),
        ("n >= m and m >= 2", False),
        ("n + 1 is a multiple of 5", True),
        ("n is a multiple of 2", False),
        ("m is 1 or n", True),
        ("n is 1 or m", False),
        ("m == n in the then_branch of 'choice'", False),
        ("scaling a size by 13/10 is not upset by float32 rounding", True),
    ],
)
def test_the_first_release_s_assumptions_are_read_from_their_words(assumption, holds, tmp_path, cli):
    old = baseline(TOWERS, tmp_path, as_first_released=True)
    old.write_text(json.dumps(json.loads(old.read_text()) | {"assumptions": [assumption]}))
    path = saved(TOWERS, tmp_path / "m.onnx")
    result = cli("check", path, "--baseline", old, "--max-increase=macs=5%", "--dim=n=9", "--dim=m=1")
    assert result.code == (0 if holds else 2)
    assert ("untested" in result.out) == ("float32" in assumption)


@pytest.mark.parametrize("saved_with", [{}, {"dear": True}])
def test_a_cheap_branch_is_not_held_against_a_dear_one(saved_with, tmp_path):
    proto = model(
        """(float[2,4] x, bool dear) => (y) {
            y = If<then_branch = t () => (a) {a = MatMul(x, w)}, else_branch = e () => (b) {b = Relu(x)}>(dear)
        }""",
        w=(4, 4),
    )
    old = baseline(proto, tmp_path, values=saved_with)
    with pytest.raises(onnxlens.UsageError, match="The baseline"):
        onnxlens.check(proto, baseline=old, max_increase=GROWTH, values={"dear": False})


def test_tables_of_one_name_each_get_their_result(tmp_path):
    tables = [tmp_path / folder / "npu.toml" for folder in "ab"]
    for table, op in zip(tables, ["Relu", "MatMul"], strict=True):
        table.parent.mkdir()
        table.write_text(f"[ops]\n{op} = {{}}\n")
    report = onnxlens.check(dense(2, "float[1,4] x"), max={"partitions": 1}, ep=tables)
    assert [result.passed for result in report.results] == [False, True]


def test_partitions_say_what_was_judged_and_show_both(tmp_path, cli):
    words = "check", saved(dense(2), tmp_path / "m.onnx"), "--shape=x=1,4", "--ep=nnapi", "--max=partitions=1"
    (config := tmp_path / "pyproject.toml").write_text("[tool.onnxlens]\npartitions-as-is = true\n")
    fixed = cli(*words)
    assert fixed.code == 0
    assert "1 with these sizes fixed, 0 in the file as it is" in fixed.out
    assert cli(*words, "--partitions-as-is").code == cli(*words, "--config", config).code == 1
    assert cli(*words, "--config", config, "--partitions-if-fixed").code == 0


@pytest.mark.parametrize(("limit", "code"), [("1G", 0), ("1", 1)])
def test_a_reader_that_has_left_does_not_change_the_verdict(limit, code, tmp_path):
    path, (reading, writing) = saved(dense(2, "float[1,4] x"), tmp_path / "m.onnx"), os.pipe()
    os.close(reading)
    words = sys.executable, "-m", "onnxlens", "check", path, f"--max=macs={limit}"
    assert subprocess.run(words, stdout=writing, stderr=subprocess.DEVNULL).returncode == code
    os.close(writing)
