"""However work ends, no file and no process stays, and the cause is named."""

import os
import signal
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

import onnxlens
from toys import floats, model, saved, wait_until

ENDLESS = """(float[1,256] x) => (float[1,256] y) {
    a = MatMul(x, w)
    y = Loop(, go, a) <body = b (int64 i, bool c, float[1,256] s) => (bool more, float[1,256] t) {
        more = Identity(c) t = Tanh(s)
    }>
}"""
DENSE = "(float[1,256] x) => (float[1,256] features) {features = MatMul(x, w)}"
posix = pytest.mark.skipif(os.name != "posix", reason="It needs signals and resource limits")


@pytest.mark.parametrize("floor", [0.9, 1])
def test_a_call_frees_its_files_though_its_report_is_kept(floor, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arguments = {"options": {"min_cosine": floor}, "inputs": {"x": floats(1, 256)}}
    try:
        report = onnxlens.transform(model(DENSE, w=(256, 256)), "to-fp16", **arguments)
    except onnxlens.VerificationError as error:
        report = error.report
    assert list(tmp_path.iterdir()) == []
    assert len(report.to_proto().graph.initializer[0].raw_data) == 2 * 256 * 256


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_no_file_and_no_child(name, tmp_path):
    path = saved(model(ENDLESS, w=(256, 256), go=True), tmp_path / "m.onnx")
    (temporary := tmp_path / "tmp").mkdir()
    words = sys.executable, "-m", "onnxlens", "transform", "to-fp16", "--weights-only", path
    process = subprocess.Popen(
        words,
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    family = psutil.Process(process.pid).children
    wait_until(lambda: any(temporary.rglob("*.data")) and any(child.cpu_times().user > 1 for child in family()))
    children = family()
    process.send_signal(getattr(signal, name))
    process.wait()
    wait_until(lambda: not any(temporary.glob("onnxlens*")))
    wait_until(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))


@posix
def test_a_full_temporary_folder_is_named(tmp_path):
    import resource

    path = saved(model(DENSE, w=(256, 256)), tmp_path / "m.onnx")
    done = subprocess.run(
        [sys.executable, "-m", "onnxlens", "transform", "to-fp16", "--weights-only", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert "temporary folder has no room" in done.stderr


def test_a_corrupt_sample_file_is_named(tmp_path):
    np.savez_compressed(path := tmp_path / "a.npz", x=np.zeros((1, 256), np.float32))
    contents = path.read_bytes()
    path.write_bytes(contents[:70] + bytes(20) + contents[90:])
    with pytest.raises(onnxlens.UsageError, match=r"a\.npz cannot be read"):
        onnxlens.cost(model(DENSE, w=(256, 256)), inputs=path)
