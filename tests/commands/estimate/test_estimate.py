"""Estimates from device files whose rates are written here, so that every figure is arithmetic."""

import json

import numpy as np
import pytest

import onnxlens
from onnxlens import testing
from onnxlens.api import LatencyModel, hookimpl
from onnxlens_commands.calibrate.fitting import fit_non_negative
from onnxlens_commands.estimate.device import Device
from toys import model, saved

SHEET = 'name = "sheet"\nmacs_per_second = 1e9\nbytes_per_second = 1e9\n'
CLASSES = """[classes]
product = { call = 1e-6, mac = 1e-9, weight_byte = 0, activation_byte = 0, blocked_weight_byte = 0 }
"""


def dense(width=100, last="Relu"):
    return model(f"(float[n,100] x) => (y) {{a = Gemm(x, w) y = {last}(a)}}", w=(100, width))


@pytest.fixture
def device(tmp_path):
    def written(text=SHEET + CLASSES):
        (tmp_path / "device.toml").write_text(text)
        return tmp_path / "device.toml"

    return written


def test_a_roofline_takes_the_slower_limit_of_each_node(device):
    report = onnxlens.cost(dense(), dims={"n": 100}, device=device(SHEET))
    assert report.estimate.latency_seconds == pytest.approx(1e-3 + 80e-6)
    assert "≥ 1.08 ms" in str(report)
    assert "Compute limits 92.6%" in str(report)


def test_the_graph_is_estimated_as_the_runtime_fuses_it(device):
    estimate = onnxlens.cost(dense(), dims={"n": 100}, device=device()).data()["estimate"]
    assert (estimate["fused"], estimate["unclassified"]) == (True, {})
    assert estimate["breakdown"] == [{"name": "Gemm", "seconds": pytest.approx(1e-6 + 1e-3)}]


def test_an_op_without_a_class_is_named_with_its_share(device):
    estimate = onnxlens.cost(dense(last="Sinh"), dims={"n": 100}, device=device()).estimate
    assert estimate.unclassified == {"Sinh": pytest.approx(80 / 1081)}


def test_without_its_weights_a_model_is_estimated_as_written(device, tmp_path):
    path = saved(dense(), tmp_path / "m.onnx", save_as_external_data=True, location="gone")
    (tmp_path / "gone").unlink()
    estimate = onnxlens.cost(path, dims={"n": 100}, device=device()).estimate
    assert (estimate.fused, estimate.latency_seconds) == (False, pytest.approx(1081e-6))


def test_sweeps_comparisons_and_diffs(device):
    rows = onnxlens.sweep(dense(), "n", [1, 50], device=device()).rows
    assert [row.estimate.latency_seconds for row in rows] == pytest.approx([11e-6, 501e-6])
    sizes = {"dims": {"n": 1}, "device": device()}
    for report in onnxlens.compare([dense(), dense(200)], **sizes), onnxlens.diff(dense(), dense(200), **sizes):
        assert "≈ 11.0 µs" in str(report)
        assert "≈ 21.0 µs" in str(report)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--dim=n=100 --max=latency=2ms", 0),
        ("--dim=n=100 --max=latency=900us", 1),
        ("--dim=n=100 --max=latency=2", 2),
        ("--max=latency=2ms", 2),
        ("--dim=n=100 --baseline=old.onnx --max-increase=latency=5%", 1),
        ("--dim=n=100 --baseline=old.json --max-increase=latency=15%", 0),
        ("--dim=n=1 --baseline=old.json --max-increase=latency=15%", 2),
    ],
)
def test_a_latency_gate(flags, code, device, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("cost", saved(dense(90), "old.onnx"), "--dim=n=100", "--device", device(), "-o", "old.json")
    assert cli("check", saved(dense(), "new.onnx"), "--device", device(), *flags.split()).code == code


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SHEET.replace("1e9", '"1 GHz"', 1), "line 2: 'macs_per_second' must be a number"),
        (SHEET.replace("1e9", "0"), "above zero"),
        ("macs_per_second = 1", "lacks 'bytes_per_second'"),
        (SHEET + "clases = 1", "Did you mean 'classes'"),
        ("format = 2", "reads format 1"),
    ],
)
def test_a_faulty_device_file(text, words, device):
    with pytest.raises(onnxlens.UsageError, match=words):
        onnxlens.cost(dense(), device=device(text))


def test_the_fit_recovers_rates_and_none_is_negative():
    rows = np.random.default_rng(0).random((30, 4))
    np.testing.assert_allclose(fit_non_negative(rows, rows @ [2, 0, 1e-3, 5]), [2, 0, 1e-3, 5], atol=1e-9)
    targets = rows @ [2, -1, 0, 0]
    fitted = fit_non_negative(rows[:, :2], targets)
    np.testing.assert_allclose(fitted, [rows[:, 0] @ targets / (rows[:, 0] @ rows[:, 0]), 0])


class Vendor:
    @hookimpl
    def onnxlens_latency_models(self):
        def examples():
            return (model(f"(float[{size}] x) => (y) {{y = Sinh(x)}}") for size in (1, 10_000, 100_000))

        def terms(node, work):
            return {"call": work.calls, "element": node.shape(0)[0]}

        yield LatencyModel(name="my sinh", ops=["Sinh"], terms=terms, examples=examples)


@pytest.mark.filterwarnings("ignore:The machine was too busy")
def test_a_plugin_s_class_is_calibrated_and_used(tmp_path):
    registry, path = onnxlens.Registry([Vendor()], disabled=["builtin-latency"]), tmp_path / "board.toml"
    testing.assert_latency_model("my sinh", registry=registry)
    assert json.loads(onnxlens.calibrate(path, threads=1, registry=registry).render("json"))["graphs"] == 3
    device = Device.read(path)
    rates = device.classes["my sinh"]
    estimate = onnxlens.cost(model("(float[77] x) => (y) {y = Sinh(x)}"), device=path, registry=registry).estimate
    assert (device.name, device.measured_on["threads"]) == ("board", 1)
    assert estimate.latency_seconds == pytest.approx(rates["call"] + 77 * rates["element"])


@pytest.mark.parametrize("name", sorted(set(onnxlens.Registry().latency_models) - {"networks"}))
def test_each_built_in_class_has_examples_that_tell_its_terms_apart(name):
    testing.assert_latency_model(name)


def test_a_gate_does_not_pass_on_ops_that_the_device_file_lacks(device):
    proto = model("(float[100] x) => (y) {y = Sinh(x)}")
    assert "no class" in onnxlens.check(proto, max={"latency": "1s"}, device=device()).failures[0]
