"""Flags reach the library's arguments. What those do is tested with each command."""

import json
from importlib.metadata import version

import numpy as np
import onnx
import pytest

from toys import SAMPLE, model, saved


@pytest.fixture
def data(cli):
    def call(*words):
        result = cli(*words, "--format", "json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return call


@pytest.fixture
def dense(tmp_path):
    proto = model("(float[n,32] x) => (y) {a = MatMul(x, w) b = Identity(a) y = HardSigmoid(b)}", w=(32, 32))
    return saved(proto, tmp_path / "dense.onnx")


def test_version(cli):
    assert cli("--version").out == f"onnxlens {version('onnxlens')}\n"


def test_short_help(cli):
    assert cli("cost", "-h").out == cli("cost", "--help").out


def test_depth_and_top(data, tmp_path):
    proto = model("(float[1,4] x) => (y) {a = MatMul(x, w) b = MatMul(a, w) y = Relu(b)}", w=(4, 4))
    for node, name in zip(proto.graph.node, ["/a/b/0", "/a/c/1", "/d/e/2"], strict=True):
        node.name = name
    path = saved(proto, tmp_path / "m.onnx")
    assert [row["name"] for row in data("cost", path, "--depth", 1)["breakdown"]] == ["a", "d"]
    assert [row["name"] for row in data("cost", path, "--depth", 2, "--top", 1)["breakdown"]] == ["a/b", "(2 more)"]


def test_inputs(data, dense, tmp_path):
    np.savez(tmp_path / "sample.npz", x=np.ones((3, 32), np.float32))
    assert data("cost", dense, "--inputs", tmp_path / "sample.npz")["totals"]["macs"] == 3 * 32 * 32


@pytest.mark.parametrize("flag", ["--skip-optimize", "--skip_optimize"])
def test_skip_optimize(data, dense, flag):
    assert [data("partition", dense, *flags)["providers"][0]["nodes"] for flags in ([], [flag])] == [2, 3]


def test_explain(cli, dense):
    assert "Nodes that nnapi leaves" in cli("partition", dense, "--explain").out
    assert "Nodes that nnapi leaves" not in cli("partition", dense).out


def test_live_library_and_option(cli, dense, tmp_path):
    assert "absent.so cannot be loaded" in cli("partition", dense, "--live=Odd", "--live-library=absent.so").err
    assert "Add --live" in cli("partition", dense, "--live-option", "a=1").err


def test_no_advice(data):
    assert [len(data("report", SAMPLE, "--ep=nnapi", *flags)["advice"]) for flags in ([], ["--no-advice"])] == [1, 0]


def test_allow_approximate(data, tmp_path):
    path = saved(model("(float[1,4] x) => (y) {y = com.microsoft.Gelu(x)}"), tmp_path / "m.onnx")
    assert data("advise", path, "--ep=nnapi")["approximate_left"] == ["gelu-to-tanh"]
    assert data("advise", path, "--ep=nnapi", "--allow-approximate")["steps"][0]["transform"] == "gelu-to-tanh"


def test_no_verify(data, dense):
    reports = (data("transform", "expand-hard-sigmoid", dense, *flags) for flags in ([], ["--no-verify"]))
    assert [report["verification"]["status"] for report in reports] == ["verified", "not verified"]


@pytest.mark.parametrize("command", [["annotate"], ["transform", "expand-hard-sigmoid"]])
def test_external_data(data, dense, tmp_path, command):
    data(*command, dense, "-o", tmp_path / "out.onnx", "--external-data")
    assert (tmp_path / "out.onnx.data").stat().st_size == 32 * 32 * 4


def test_config(cli, dense, tmp_path):
    (tmp_path / "budgets.toml").write_text("[tool.onnxlens]\ndims = { n = 2 }\nmax = { macs = 2047 }")
    result = cli("check", dense, "--config", tmp_path / "budgets.toml")
    assert "2,048 against a limit of 2,047" in result.err
    assert result.code == 1


def test_training_outputs(data, tmp_path):
    data("transform", "fuse-layernorm", SAMPLE, "-o", tmp_path / "out.onnx", "--training-outputs")
    nodes = onnx.load(tmp_path / "out.onnx").graph.node
    assert {len(node.output) for node in nodes if node.op_type == "LayerNormalization"} == {3}


def test_tolerance_and_allow_growth(data, tmp_path):
    path = saved(model("(float[4] x) => (y) {y = Add(x, w)}", w=np.float32([1e-5, 1e-5, 1, 1])), tmp_path / "m.onnx")
    choices = [], ["--tolerance=1e-4"], ["--tolerance=1e-4", "--allow-growth"]
    left = [data("transform", "sparsify", path, *flags)["applied"][0]["left_alone"] for flags in choices]
    assert left == [{"too few zeros": ["w"]}, {"it would grow": ["w"]}, {}]


def test_name(data, tmp_path):
    path = saved(model("(float16[4] x) => (float16[4] y) {y = Neg(x)}"), tmp_path / "m.onnx")
    assert data("transform", "wrap-fp16", path, "--name", "^y")["applied"][0]["changes"] == {"output made float32": 1}
