"""A script runs apart from the command, whatever it does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import onnxlens
from toys import model, saved, wait_until

START = "import os, subprocess, sys, time, numpy as np\none = lambda: np.random.rand(1, 4).astype('f')\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(model("(float[n,4] x) => (float[n,4] y) { i = Identity(x) y = Relu(i) }"), "m.onnx")


def script(text):
    """Its own text starts at line 3."""
    Path("s.py").write_text(START + text)
    return "s.py"


def test_its_change_of_folder_moves_no_output():
    Path("data").mkdir()
    onnxlens.transform("m.onnx", "simplify", "out.onnx", inputs=script("os.chdir('data')\ndef samples(): yield one()"))
    assert [path.as_posix() for path in Path().rglob("out.onnx")] == ["out.onnx"]


def test_it_may_read_the_model_that_is_saved_in_place():
    inputs = script("open('m.onnx', 'rb').close()\ndef samples(): yield one()")
    assert onnxlens.transform("m.onnx", "simplify", "m.onnx", inputs=inputs).output == "m.onnx"


def test_what_it_and_its_children_print_goes_to_stderr():
    script("print('a')\ndef samples():\n os.write(1, b'b\\n'); os.system('echo c; cat'); yield one()")
    words = sys.executable, "-m", "onnxlens", "cost", "m.onnx", "--inputs=s.py", "--format=json"
    done = subprocess.run(words, capture_output=True, text=True)
    assert json.loads(done.stdout)["kind"] == "cost"
    assert done.stderr.split() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def samples():\n yield one()\n yield None\n yield one()", "s.py, line 5, gave nothing for sample 2"),
        ("def samples():\n yield one()\n np.ones(-1)", "s.py, line 5, failed with ValueError"),
        ("\nimport nothing_of_this_name", "s.py, line 4, failed with ModuleNotFoundError"),
        ("def samples():\n sys.exit(0)", "s.py, line 4, failed with SystemExit"),
        ("def samples(:", r"failed with SyntaxError: .*line 3"),
        ("def samples():\n yield one()\n os._exit(0)", "s.py crashed with status 0"),
    ],
)
def test_its_errors_give_their_line(text, message):
    with pytest.raises(onnxlens.OnnxLensError, match=message):
        onnxlens.cost("m.onnx", inputs=script(text))


@pytest.mark.skipif(os.name != "posix", reason="It needs process groups")
def test_one_that_hangs_is_stopped_with_its_children(cli):
    script("open('pid', 'w').write(str(subprocess.Popen(['sleep', '999']).pid))\ndef samples(): time.sleep(999)")
    result = cli("report", "m.onnx", "--inputs=s.py", "--timeout=2")
    assert "s.py gave no answer in 2 s" in result.err
    child = int(Path("pid").read_text())
    wait_until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE)


def test_one_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr("onnxlens_builtin.samples.script._TIMEOUTS_IN_ALL", 0.01)
    with pytest.raises(onnxlens.UsageError, match="had not ended"):
        onnxlens.cost("m.onnx", inputs=script("def samples():\n while True: yield one()"))


def test_it_gets_to_tidy_up():
    onnxlens.cost(
        "m.onnx", inputs=script("import atexit\natexit.register(os.mkdir, 'done')\ndef samples(): yield one()")
    )
    assert Path("done").is_dir()


READING = {
    "in agree": "def agree(a, b):\n    return len(open('labels' + '.json').read()) / 3",
    "by a child": "import subprocess\nsubprocess.run(['cat', 'labels.json'])",
}


@pytest.mark.parametrize("code", READING.values(), ids=READING)
def test_a_file_that_a_script_reads_out_of_sight_is_kept(code, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = saved(model("(float[2] x) => (float[2] y) { y = Relu(x) }"), "m.onnx")
    (tmp_path / "labels.json").write_text("[1]")
    (tmp_path / "s.py").write_text(f"def samples():\n    yield [1.0, 2.0]\n{code}\n")
    result = cli("diff", path, path, "--run", "--inputs=s.py", "-o", "labels.json")
    assert "which this command reads" in result.err
    assert (tmp_path / "labels.json").read_text() == "[1]"
