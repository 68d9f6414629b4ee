"""The verdict on a freed batch, shown by transforms that only pretend to free one."""

from dataclasses import replace

import numpy as np
import pytest

import onnxlens
from onnxlens.api import Transform
from toys import model


def pretending(text, **weights):
    """Puts this graph, with an open batch, in the model's place."""

    def apply(editor, options):
        editor.proto.graph.CopyFrom(model(text, **weights).graph)
        editor.changed("graph")

    return Transform(name="pretend", summary="", apply=apply, batch_axes=lambda editor, options: {"x": 0})


def ports(batch):
    return f"(float[{batch},3] x) => (float[{batch},3] y)"


@pytest.mark.parametrize("frozen", [1, 2])
@pytest.mark.parametrize("share", [1, 1e-3])
def test_mixing_fails_however_slight(frozen, share, tmp_path):
    nodes = "{m = ReduceMean(x, first) d = Sub(m, x) s = Mul(d, share) y = Add(x, s)}"
    weights = {"first": np.array([0]), "share": np.float32(share).reshape(1)}
    step = pretending(f"{ports('n')} {nodes}", **weights)
    with pytest.raises(onnxlens.VerificationError, match="differ from those of each sample alone"):
        onnxlens.transform(model(f"{ports(frozen)} {nodes}", **weights), step, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_samples_in_another_order_fail():
    ends = {"start": np.array([-1]), "end": np.array([-(2**31)]), "axis": np.array([0])}
    step = pretending(f"{ports('n')} {{y = Slice(x, start, end, axis, start)}}", **ends)
    with pytest.raises(onnxlens.VerificationError, match="in a batch of 2"):
        onnxlens.transform(model(f"{ports(1)} {{y = Identity(x)}}"), step)


def test_a_result_that_takes_only_one_sample_fails():
    step = pretending(f"{ports('n')} {{y = Reshape(x, s)}}", s=np.array([1, 3]))
    with pytest.raises(onnxlens.VerificationError, match=r"does not run.*in a batch of 2"):
        onnxlens.transform(model(f"{ports(1)} {{y = Identity(x)}}"), step)


def test_the_users_samples_are_all_compared():
    """The fault shows only beyond what noise reaches, and only in the last sample."""
    step = pretending(f"{ports('n')} {{y = Min(x, top)}}", top=np.full(1, 50, np.float32))
    original = model(f"{ports(1)} {{y = Identity(x)}}")
    samples = [{"x": np.array([[0, 1, last]], np.float32)} for last in (2, 3, 4, 5, 99)]
    assert onnxlens.transform(original, step, inputs=samples[:4]).verification.coverage.samples == 4
    with pytest.raises(onnxlens.VerificationError):
        onnxlens.transform(original, step, inputs=samples)


def test_samples_of_several_lengths_and_in_batches():
    proto = model("(float[n,seq] x) => (float[1,seq] y) {y = Reshape(x, s)}", s=np.array([1, -1]))
    samples = [{"x": np.random.default_rng(0).standard_normal(shape, np.float32)} for shape in [(4, 3), (1, 5)]]
    assert onnxlens.transform(proto, "free-batch", inputs=samples).verification.coverage.samples == 5


def test_a_small_error_that_no_neighbour_causes_is_taken_for_rounding():
    """As a kernel that sums in another order would, this adds a little for each further sample."""
    nodes = "{n = Shape<end=1>(x) f = Cast<to=1>(n) m = Sub(f, one) e = Mul(m, step) y = Add(x, e)}"
    original = model(f"{ports(1)} {{y = Identity(x)}}")

    def drifting(step):
        return pretending(f"{ports('n')} {nodes}", one=np.ones(1, np.float32), step=np.full(1, step, np.float32))

    assert "rounds otherwise" in " ".join(onnxlens.transform(original, drifting(1e-3)).verification.coverage.notes)
    with pytest.raises(onnxlens.VerificationError):
        onnxlens.transform(original, drifting(0.1))


def test_a_renamed_mask_is_still_tried_with_padding():
    text = "(float[{0},3] x, int64[{0},3] keep) => (float[{0},3] y) {{kept = Cast<to=9>(keep) y = Where(kept, x, {1})}}"
    original = model(text.format(1, "zero").replace("keep", "mask"), zero=np.float32(0))
    original = onnxlens.transform(original, "interface", options={"rename": {"mask": "keep"}}).to_proto()
    ignores_it = pretending(text.format("n", "x"))
    step = replace(ignores_it, batch_axes=lambda editor, options: {"x": 0, "keep": 0})
    inputs = {"x": np.float32([[1, 2, 3]]), "keep": np.int64([[1, 1, 1]])}
    with pytest.raises(onnxlens.VerificationError):
        onnxlens.transform(original, step, inputs=inputs)
