"""A file that `calibrate` wrote. Renaming a class or a term, or adding a term, would leave such files without it."""

import tomllib
from pathlib import Path

import pytest

import onnxlens
from toys import model

STORED = Path(__file__).parent / "0909623/device.toml"
CLASSES = tomllib.loads(STORED.read_text())["classes"]


def test_its_rates_are_read():
    proto = model("(float[2,30] x) => (y) {y = MatMul(x, w)}", w=(30, 50))
    rates = CLASSES["product"]
    weights, activations = 4 * 30 * 50 * rates["weight_byte"], 4 * 2 * (30 + 50) * rates["activation_byte"]
    expected = rates["call"] + 2 * 30 * 50 * rates["mac"] + weights + activations
    assert onnxlens.cost(proto, device=STORED).estimate.latency_seconds == pytest.approx(expected)


@pytest.mark.parametrize("name", CLASSES)
def test_each_of_its_classes_still_serves(name):
    example = next(iter(onnxlens.Registry().latency_models[name].examples()))
    assert onnxlens.cost(example, device=STORED).estimate.unclassified == {}
