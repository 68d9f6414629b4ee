"""Estimates from device files whose rates are written here, so that every figure is arithmetic."""

import itertools
import json
import math

import numpy as np
import pytest

import onnxlens
from onnxlens import testing
from onnxlens.api import LatencyModel, hookimpl
from onnxlens_commands.calibrate.evidence import Example, fitted
from onnxlens_commands.calibrate.fitting import fit_non_negative
from onnxlens_commands.estimate.device import Device
from onnxlens_commands.estimate.estimator import fused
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
        ("format = 3", "reads formats 1 and 2"),
    ],
)
def test_a_faulty_device_file(text, words, device):
    with pytest.raises(onnxlens.UsageError, match=words):
        onnxlens.cost(dense(), device=device(text))


def test_the_fit_recovers_rates_and_none_is_negative():
    rows = np.random.default_rng(0).random((30, 4))
    np.testing.assert_allclose(fit_non_negative(rows, rows @ [2, 0, 1e-3, 5]), [2, 0, 1e-3, 5], atol=1e-9)
    targets = rows @ [2, -1, 0, 0]
    rates = fit_non_negative(rows[:, :2], targets)
    np.testing.assert_allclose(rates, [rows[:, 0] @ targets / (rows[:, 0] @ rows[:, 0]), 0])


class Vendor:
    @hookimpl
    def onnxlens_latency_models(self):
        def examples():
            return (model(f"(float[{size}] x) => (y) {{y = Sinh(x)}}") for size in (1, 10_000, 100_000))

        def terms(node, work):
            return {"call": work.calls, "element": node.shape(0)[0]}

        yield LatencyModel(name="my sinh", ops=["Sinh"], terms=terms, examples=examples)


def test_a_plugin_s_class_is_calibrated_and_used(monkeypatch, tmp_path):
    monkeypatch.setattr("onnxlens_commands.calibrate.command._BUSY", math.inf)  # other tests run beside this one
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


RANGED = (
    SHEET
    + """
range = { low = 0.8, high = 1.25 }
classes.product = { call = 0, mac = 1e-9, weight_byte = 0, activation_byte = 0, blocked_weight_byte = 0, far_byte = 0 }
largest_timed.product = { mac = 1e4 }
"""
)


@pytest.mark.parametrize(("rows", "high"), [(10, 1.25), (100, 1.25 * 1.5)])
def test_the_range_widens_for_a_kernel_far_beyond_those_that_were_timed(rows, high, device):
    estimate = onnxlens.cost(dense(), dims={"n": rows}, device=device(RANGED)).estimate
    seconds = rows * 100 * 100 * 1e-9
    assert (estimate.low_seconds, estimate.high_seconds) == pytest.approx((0.8 * seconds, high * seconds))


@pytest.mark.parametrize(
    ("text", "limit", "passes"), [(RANGED, "120us", False), (RANGED, "130us", True), (SHEET, "9s", False)]
)
def test_a_budget_goes_by_the_upper_end_and_never_by_a_roofline(text, limit, passes, device):
    assert onnxlens.check(dense(), dims={"n": 10}, max={"latency": limit}, device=device(text)).passed == passes


def test_networks_are_not_fitted_but_set_the_scale_and_the_range():
    def example(amount, seconds, is_network=False):
        return Example({("a", "mac"): amount}, {}, amount, 0, is_network, [seconds, seconds])

    slowdowns = 1.5, 2, 2, 2, 3
    fit = fitted([example(1, 1), example(5, 5), *(example(9, 9 * each, True) for each in slowdowns)])
    assert fit.classes["a"]["mac"] == pytest.approx(2)
    assert fit.range[0] < 1.5 / 2
    assert fit.range[1] > 3 / 2


def test_a_noisy_calibration_writes_nothing(tmp_path, monkeypatch):
    clock = itertools.count(1)
    monkeypatch.setattr("onnxlens_commands.calibrate.command._timed", lambda *_: (next(clock), "1.0"))
    with pytest.raises(onnxlens.OnnxLensError, match="too busy"):
        onnxlens.calibrate(tmp_path / "a.toml", registry=onnxlens.Registry([Vendor()], disabled=["builtin-latency"]))
    assert list(tmp_path.iterdir()) == []


def test_the_built_in_calibration_recovers_the_time_of_a_known_machine(tmp_path, monkeypatch):
    def timed(sized, *_):
        return sum(1e-6 + 1e-10 * int(row.macs) for row in fused(sized).costs.rows), "1.0"

    monkeypatch.setattr("onnxlens_commands.calibrate.command._timed", timed)
    monkeypatch.setattr("onnxlens_commands.calibrate.command._TURNS", 1)
    monkeypatch.setattr("onnxlens_commands.calibrate.command._DEADLINE", 3600)
    onnxlens.calibrate(path := tmp_path / "known.toml")
    assert set(Device.read(path).classes) == set(onnxlens.Registry().latency_models) - {"networks"}
    estimate = onnxlens.cost(dense(), dims={"n": 1000}, device=path).estimate
    assert estimate.latency_seconds == pytest.approx(1e-6 + 1e-10 * 1000 * 100 * 100, rel=0.05)


def test_a_window_is_no_larger_than_its_input(device):
    proto = model("(float[1,1,4,4] x) => (y) {y = MaxPool<kernel_shape=[9,9], pads=[4,4,4,4]>(x)}")
    estimate = onnxlens.cost(proto, device=device(SHEET + "classes.pooling = { visit = 1 }")).estimate
    assert estimate.latency_seconds == 16 * 16
