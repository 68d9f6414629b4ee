"""Providers that are asked, and not predicted."""

import importlib.util
import sys
from dataclasses import replace

import pytest

import onnxlens
from onnxlens.api import EpChecker, Placement, RunError
from toys import SAMPLE, model, saved

needs_qnn = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="QNN is not installed")
needs_placements = pytest.mark.skipif(
    not hasattr(sys.modules["onnxruntime"].InferenceSession, "get_provider_graph_assignment_info"),
    reason="this runtime does not tell where it places nodes",
)
DYNAMIC = model("(float[n,4] x) => (float[n,2] y) {a = MatMul(x, w) y = Tanh(a)}", w=(4, 2))
FIXED = model("(float[1,4] x) => (y) {a = MatMul(x, w) b = Sign(a) c = MatMul(b, w) y = Tanh(c)}", w=(4, 4))


def answering(partitions, on_cpu=(), **more):
    placed = Placement(provider="Npu", partitions=partitions, on_cpu=on_cpu, **more)
    return EpChecker(name="npu", summary="", live=lambda load, _: placed)


def test_an_answer_is_laid_over_our_graph():
    partitions = [[("added", "Transpose"), ("a_token_7", "MatMul")], [("c", "MatMul"), ("y", "Tanh")]]
    npu = answering(partitions, [("b", "Sign")], reasons={"b": "too steep"}, estimated_bytes={"spill": 2048})
    report = onnxlens.partition(FIXED, npu)
    (result,) = report.providers
    assert (result.nodes, result.mac_share, result.copies, result.crossing_bytes) == (5, 1, 2, 4 * 16)
    assert [(rejection.node, rejection.reason) for rejection in result.rejected] == [("b", "too steep")]
    assert "spill 2.00 KiB" in str(report)
    assert onnxlens.advise(FIXED, npu).blockers[0].if_taken.partitions == 1


def test_a_node_with_macs_that_cannot_be_found_leaves_the_share_unknown():
    (result,) = onnxlens.partition(FIXED, answering([[("fused", "Gemm"), ("c", "MatMul")]])).providers
    assert result.mac_share is None


def test_a_load_that_fails_is_reported_and_the_rest_go_on():
    def refuse(load, options):
        raise RunError("ONNX Runtime cannot load the model: no")

    npu = EpChecker(name="npu", summary="", live=refuse)
    report = onnxlens.report(FIXED, [npu, "webgpu"])
    assert [(each.verdict, each.why) for each in report.partition.providers] == [
        ("no", "does not load"),
        ("yes", "2 copies"),
    ]
    assert "cannot load the model: no" in str(report)
    assert not onnxlens.check(FIXED, ep=npu, max={"partitions": 9}).passed


def test_a_load_that_hangs_is_stopped(cli):
    code, out, _ = cli("partition", SAMPLE, "--live", "CPU", "--live-timeout", "0.001")
    assert code == 0
    assert "gave no answer in 0.001 s" in out
    assert "does not load" not in out


@needs_placements
def test_a_plugin_can_load_the_model():
    cpu = EpChecker(name="cpu", summary="", live=lambda load, _: replace(load("CPU"), estimated_bytes={"spill": 1}))
    (result,) = onnxlens.partition(FIXED, cpu).providers
    assert (result.live, result.node_share, result.node_by_node, result.copies) == (True, 1, True, 0)


def test_a_wrong_answer_names_its_checker():
    with pytest.raises(onnxlens.PluginError, match=r"npu.*where a Placement belongs"):
        onnxlens.partition(FIXED, EpChecker(name="npu", summary="", live=lambda load, _: None))


def test_a_live_provider_runs_only_when_it_is_named():
    assert "qnn" in onnxlens.Registry().ep_checkers
    assert "qnn" not in [result.name for result in onnxlens.partition(FIXED).providers]


def test_qnn_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    code, _, err = cli("partition", SAMPLE, "--ep", "qnn")
    assert code == 2
    assert 'pip install ".[qnn]"' in " ".join(err.split())


@needs_qnn
def test_qnn_takes_a_dynamic_model_once_its_shapes_are_fixed(tmp_path):
    source, target = saved(DYNAMIC, tmp_path / "m.onnx"), tmp_path / "ready.onnx"
    report = onnxlens.partition(source, "qnn")
    (qnn,) = report.providers
    assert report.conclusion == "Worth trying: qnn with fixed shapes."
    assert all("fix-shapes" in rejection.reason for rejection in qnn.rejected)
    assert qnn.if_fixed.estimated_bytes["memory reads"] > 0
    assert [step.transform for step in onnxlens.advise(source, "qnn", target).steps] == ["fix-shapes"]
    assert onnxlens.check(target, ep="qnn", max={"partitions": 1}, ep_options={"soc_model": "SM8750"}).passed


@needs_qnn
@pytest.mark.parametrize("soc", ["9999", "Snapdragon"])
def test_an_unknown_soc_is_an_error_and_not_a_refusal(soc):
    with pytest.raises(onnxlens.UsageError, match="SM8650"):
        onnxlens.partition(FIXED, "qnn", ep_options={"soc_model": soc})
