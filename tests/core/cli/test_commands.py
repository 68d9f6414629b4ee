"""Commands are entry points, ours like anyone's."""

import re
import subprocess
import sys

import pytest

import onnxlens
from toys import SAMPLE, model, saved


def test_a_package_adds_a_command_with_the_shared_flags(install, cli):
    install("acme-fits = onnxlens_acme.fits:fits")
    words = "acme-fits", SAMPLE, "--shape=image=1,3,64,64", "--format=json"
    assert cli(*words).code == 0
    assert cli(*words, "--sram=1KB").code == 1
    assert "acme-fits" in cli("--help").out.partition("Guard:")[2]
    assert "acme-fits" in cli("plugins").out


def test_a_broken_command_harms_only_itself(install, cli):
    install("broken = no_such_module:command")
    assert cli("cost", SAMPLE).err == ""
    assert "'broken' of no_such_module failed to load" in cli("broken").err
    assert "cost" in cli("--help").out


def test_ours_cannot_be_replaced(install, cli):
    install("cost = no_such_module:command")
    result = cli("cost", SAMPLE)
    assert result.code == 0
    assert "that name is taken" in result.err


def test_cost_imports_no_other_command_and_nothing_that_runs_a_model():
    program = f"import sys; from onnxlens.cli.app import run; run(['cost', {str(SAMPLE)!r}]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], encoding="utf-8")
    assert set(re.findall(r"onnxlens_commands\.(\w+)", modules)) == {"cost", "folders"}
    assert "onnxlens.runtime" not in modules
    assert "onnxlens.editing" not in modules


@pytest.mark.parametrize("name", ["cost", "profile", "diff", "check", "advise", "calibrate", "transform quantize"])
def test_every_command_that_runs_a_model_takes_the_run_flags(name, cli):
    flags = set(re.findall(r"--[\w-]+", cli(*name.split(), "--help").out))
    assert {"--threads", "--live", "--timeout"} <= flags


def test_a_run_that_never_ends_is_stopped(tmp_path, cli):
    proto = model(
        """(float[4] x) => (float[4] y) {
            h = HardSigmoid(x)
            y = Loop(, go, h) <body = b (int64 i, bool c, float[4] s) => (bool more, float[4] t) {more = Identity(c) t = Neg(s)}>
        }""",
        go=True,
    )
    result = cli("transform", "expand-hard-sigmoid", saved(proto, tmp_path / "m.onnx"), "--timeout=0.5")
    assert result.code == 2
    assert "no answer in 0.5 s" in result.err


def test_a_mistyped_argument_is_refused():
    with pytest.raises(TypeError, match="'dim'"):
        onnxlens.cost(SAMPLE, dim={"batch": 1})
