"""Run with pytest, once the plugin is installed."""

from pathlib import Path

from onnxlens import testing

MODEL = Path(__file__).with_name("low_rank.onnxtxt")


def test_the_plugin():
    fused = testing.assert_transform(MODEL, "acme-fuse")
    testing.assert_shape_rule(fused)
    testing.assert_counter(fused, 3 * (2 * 8 + 8 * 2), dims={"batch": 3})
    assert testing.assert_checker(fused, "acme-npu")["wide_LowRank"] == "every input must have a fixed shape"
    testing.assert_formatter("tabs")
    assert len(testing.assert_analysis(fused, "acme-sram").data()["peak_bytes"]) == 3
