"""Code pages, shells, full disks and other builds of the runtime."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from onnxlens.runtime.session import rival_builds
from onnxlens_commands import shell
from toys import SAMPLE, model, saved

COMMAND = sys.executable, "-m", "onnxlens"


def test_redirected_output_is_utf8(tmp_path):
    path = saved(model("(float[2] x) => (y) {y = com.example.Odd(x)}"), tmp_path / "m.onnx")
    assert (
        "≥"
        in subprocess.check_output([*COMMAND, "cost", path], env=os.environ | {"PYTHONIOENCODING": "cp1252"}).decode()
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space left"), (">&-", "is closed")])
def test_a_report_that_cannot_be_printed_says_why(redirection, cause):
    done = subprocess.run(
        ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "cost", SAMPLE], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sh", """run ./-a.onnx 'it'"'"'s 5%' --shape=x=1,3"""),
        ("powershell", "run ./-a.onnx 'it''s 5%' '--shape=x=1,3'"),
        ("cmd", 'run ./-a.onnx "it\'s 5"^%"" "--shape=x=1,3"'),
    ],
)
def test_commands_suit_the_shell(name, expected, monkeypatch):
    monkeypatch.setattr(shell, "_shell", lambda: name)
    assert shell.command_line(["run", Path("-a.onnx"), Path("it's 5%"), "--shape=x=1,3"]) == expected


def test_builds_that_share_the_runtime_s_folder_are_found(tmp_path):
    files = {"onnxruntime": "onnxruntime", "onnxruntime_gpu": "onnxruntime", "onnxruntime_qnn": "onnxruntime_qnn"}
    for build, folder in files.items():
        (tmp_path / f"{build}-1.0.dist-info").mkdir()
        (tmp_path / f"{build}-1.0.dist-info/RECORD").write_text(f"{folder}/__init__.py,sha256=,1\n")
    assert rival_builds(tmp_path / "onnxruntime") == ["onnxruntime", "onnxruntime-gpu"]


def test_a_library_of_custom_ops_is_given_to_the_runtime(tmp_path, cli):
    (library := tmp_path / "ops.so").write_text("no library")
    assert "cannot load the custom ops" in cli("cost", SAMPLE, "--run", "--custom-ops", library).err
    assert "does not exist" in cli("cost", SAMPLE, "--custom-ops", tmp_path / "absent.so").err
