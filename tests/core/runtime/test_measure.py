"""`run=True` settles what only data can tell."""

import numpy as np
import pytest

import onnxlens
from toys import model

SELECTING = model("(float[n,3] x, bool[n] keep) => (y) {k = Compress<axis=0>(x, keep) y = MatMul(k, w)}", w=(3, 5))


def test_a_size_is_measured_from_a_sample(tmp_path):
    proto = model(
        "(float[n,3] x, float[n] score) => (y) {keep = Cast<to=9>(score) k = Compress<axis=0>(x, keep) y = MatMul(k, w)}",
        w=(3, 5),
    )
    np.savez(tmp_path / "sample.npz", x=np.zeros((100, 3), np.float32), score=np.float32(np.arange(100) < 17))
    report = onnxlens.cost(proto, inputs=tmp_path / "sample.npz", run=True)
    assert (report.macs, report.measured, report.symbols) == (17 * 15, True, ())
    assert sorted(report.sizes.values()) == [17, 100]
    assert "Measured" in str(report)
    assert report.assumptions == ()
    assert "made-up contents for x, keep" in onnxlens.cost(SELECTING, run=True).assumptions[0]


def test_branches_and_trips_are_measured_also_when_nested():
    # Doubles until it reaches 100: 7 trips from 1. The 3 trips that start below 8 take the dear branch.
    proto = model(
        """(float[1,1] x) => (y) {
            y = Loop<body = b (int64 i, bool go, float[1,1] s) => (bool more, float[1,1] t) {
                low = Less(s, eight)
                t = If<then_branch = p () => (float[1,1] u) {h = MatMul(s, wide) u = MatMul(h, tall)},
                       else_branch = q () => (float[1,1] v) {v = Add(s, s)}>(low)
                m = Less(t, hundred) more = Squeeze(m)
            }>("", yes, x)
        }""",
        wide=np.ones((1, 2), np.float32),
        tall=np.ones((2, 1), np.float32),
        eight=np.float32(8),
        hundred=np.float32(100),
        yes=True,
    )
    report = onnxlens.cost(proto, values={"x": 1}, run=True)
    assert (report.macs, report.assumptions, report.symbols) == (3 * 4, (), ())


def test_sizes_inside_functions_are_measured_for_each_call():
    proto = model(
        """(float[200] x, float[200] z) => (a, b) {a = local.Count(x) b = local.Count(z)}
        <domain: "local", opset_import: ["" : 18]>
        Count (v) => (n) {i = NonZero(v) f = Cast<to=1>(i) t = Transpose(f) n = MatMul(f, t)}"""
    )
    assert onnxlens.cost(proto, values={"x": 1, "z": np.arange(200) < 9}, run=True).macs == 200 + 9


def test_a_failed_run_names_the_node_and_the_next_step():
    proto = model("(int64[100] i) => (y) {[lookup] y = Gather(table, i)}", table=(4, 4))
    with pytest.raises(onnxlens.OnnxLensError, match=r"lookup.*--inputs or --value"):
        onnxlens.cost(proto, values={"i": 9}, run=True)


def test_a_bad_sample_file_is_explained(tmp_path):
    (tmp_path / "sample.npz").write_text("not an archive")
    with pytest.raises(onnxlens.UsageError, match=r"numpy\.savez"):
        onnxlens.cost(SELECTING, inputs=tmp_path / "sample.npz")
