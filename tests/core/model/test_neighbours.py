"""A save leaves the weights of the other models in its folder alone."""

import shutil

import numpy as np
import pytest

import onnxlens
from toys import floats, model, run, saved

X = floats(1, 64)


def with_data(path, gain=1):
    text = "(float[1,64] x) => (float[1,64] y) {a = MatMul(x, w) y = HardSigmoid(a)}"
    proto = model(text, w=gain * floats(64, 64))
    return saved(proto, path, save_as_external_data=True, location=f"{path.name}.data")


@pytest.mark.parametrize("backup_name", ["backup.onnx", "m.onnx.bak"])
@pytest.mark.parametrize("source", ["itself", "another", "one without data"])
def test_a_backup_keeps_its_weights(source, backup_name, tmp_path):
    path = with_data(tmp_path / "m.onnx")
    backup = shutil.copy(path, tmp_path / backup_name)
    weights = (tmp_path / "m.onnx.data").read_bytes()
    sources = {
        "itself": path,
        "another": with_data(tmp_path / "other.onnx", gain=2),
        "one without data": model("(float[1,64] x) => (float[1,64] y) {y = HardSigmoid(x)}"),
    }
    wanted = run(backup, x=X)
    onnxlens.transform(sources[source], "expand-hard-sigmoid", path)
    assert (tmp_path / "m.onnx.data").read_bytes() == weights
    np.testing.assert_array_equal(run(backup, x=X), wanted)
    assert run(path, x=X)[0].shape == (1, 64)


def test_a_name_that_another_model_misses_is_not_taken(tmp_path):
    with_data(tmp_path / "m.onnx").rename(tmp_path / "old.onnx")
    (tmp_path / "m.onnx.data").unlink()
    onnxlens.transform(with_data(tmp_path / "other.onnx"), "expand-hard-sigmoid", tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx.data").exists()


def test_a_model_is_not_saved_onto_a_neighbour_s_data(tmp_path):
    with_data(tmp_path / "m.onnx")
    with pytest.raises(onnxlens.UsageError, match=r"holds the weights of m\.onnx"):
        onnxlens.transform(with_data(tmp_path / "other.onnx"), "expand-hard-sigmoid", tmp_path / "m.onnx.data")


def test_calibrate_replaces_only_a_device_file(tmp_path):
    path = tmp_path / "pyproject.toml"
    path.write_text('[project]\nname = "mine"\n')
    with pytest.raises(onnxlens.UsageError, match="not a device file"):
        onnxlens.calibrate(path)
    assert "mine" in path.read_text()
