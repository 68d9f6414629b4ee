import json
import subprocess
import sys

import pytest

from toys import SAMPLE, model, saved


def test_the_default_report_fits_a_screen(cli):
    code, out, err = cli("cost", SAMPLE)
    lines = out.splitlines()
    assert (code, err) == (0, "")
    assert len(lines) <= 42
    assert max(map(len, lines)) <= 80
    assert "exact when height and width are multiples of 8" in " ".join(out.split())
    assert "\x1b" not in out


@pytest.mark.parametrize(
    "flags",
    [
        ["--shape", "image=2,3,32,48"],
        ["--shape", "image=2x3x32x48"],
        ["--shape", "image=2,3,H,48", "--dim", "H=32"],
        ["--dim", "batch=2", "--dim", "height=32", "--dim", "width=48"],
    ],
)
def test_ways_to_give_sizes(cli, flags):
    report = json.loads(cli("cost", SAMPLE, *flags, "--format", "json").out)
    assert (report["inputs"][0]["shape"], report["symbols"]) == ([2, 3, 32, 48], [])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--dim", "batch"], "NAME=VALUE"),
        (["--dim", "batch=two"], "whole number"),
        (["--dim", "batch=1", "--dim", "batch=2"], "both 1 and 2"),
        (["--shape", "image=1,3,-1,8"], "whole number"),
        (["--value", "image=high"], "takes numbers"),
        (["--by", "modul"], "Did you mean 'module'"),
        (["--format", "jsno"], "Did you mean 'json'"),
        (["-o", "report.docx"], "picks no format"),
        (["--sweep", "hieght=1,2"], "Did you mean 'height'"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(cli, flags, words):
    code, out, err = cli("cost", SAMPLE, *flags)
    assert (code, out) == (2, "")
    assert words in err


def test_strict_fails_on_an_uncounted_node(cli, tmp_path):
    path = saved(model("(float[1] x) => (y) {y = com.example.Odd(x)}"), tmp_path / "m.onnx")
    assert [cli("cost", path).code, cli("cost", path, "--strict").code] == [0, 1]
    assert cli("cost", SAMPLE, "--strict").code == 0


def test_the_suffix_picks_the_format(cli, tmp_path):
    assert cli("cost", SAMPLE, "-o", tmp_path / "cost.json").out == ""
    assert json.loads((tmp_path / "cost.json").read_text())["kind"] == "cost"


def test_one_bad_file_does_not_stop_the_rest(cli, tmp_path):
    code, out, err = cli("cost", tmp_path / "absent.onnx", SAMPLE, "--format", "json")
    assert (code, [entry["kind"] for entry in json.loads(out)]) == (2, ["error", "cost"])
    assert "absent.onnx does not exist" in err


def test_debug_shows_the_exception(cli):
    with pytest.raises(Exception, match="does not exist"):
        cli("cost", "absent.onnx", "--debug")


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["--help"], {"onnx", "numpy", "sympy", "onnxruntime"}),
        (["cost", str(SAMPLE), "--shape=image=1,3,64,64"], {"sympy", "onnxruntime", "rich", "jinja2"}),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(words, unwanted):
    script = f"import sys, typer; had = set(sys.modules); from onnxlens.cli.app import run; assert run({words}) == 0; print(*set(sys.modules) - had)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert unwanted.isdisjoint(done.stdout.splitlines()[-1].split())


def test_the_process_keeps_its_output_and_its_exit_code(tmp_path):
    path = saved(model("(float[1] x) => (y) {y = com.example.Odd(x)}"), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "onnxlens", "cost", path, "--strict", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert json.loads(done.stdout)["complete"] is False
    assert "--strict" in done.stderr
