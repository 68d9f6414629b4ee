"""Saves that must lose nothing."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxlens
from onnxlens.model.load import load
from onnxlens.model.save import save
from onnxlens.support import files
from toys import floats, model, run, saved, wait_until

DENSE = model("(float[1,64] x) => (float[1,64] y) {a = MatMul(x, w) y = HardSigmoid(a)}", w=(64, 64))
X = floats(1, 64)


@pytest.fixture
def path(tmp_path):
    return saved(DENSE, tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data")


def assert_whole(path):
    np.testing.assert_allclose(run(path, x=X)[0], run(DENSE, x=X)[0], atol=1e-6)


def rewrite(source, target, **arguments):
    return onnxlens.transform(source, "expand-hard-sigmoid", target, verify=False, **arguments)


@pytest.mark.parametrize("external", [True, False])
def test_of_saves_at_once_one_is_made_and_the_rest_are_refused(external, path):
    if not external:
        saved(DENSE, path)
    models = [load(path) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        errors = [each.exception() for each in [pool.submit(save, model, path, model) for model in models]]
    assert errors.count(None) == 1
    assert all("changed by something else" in str(error) for error in filter(None, errors))
    assert_whole(path)


def test_a_save_gives_up_on_a_lock_that_stays_and_leaves_none_itself(path, monkeypatch):
    monkeypatch.setattr(files, "_LOCK_SECONDS", 0.1)
    with files.exclusive(path), pytest.raises(onnxlens.UsageError, match="Another save"):
        rewrite(path, path)
    rewrite(path, path)
    assert sorted(file.name for file in path.parent.iterdir()) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("command", [["cost"], ["report"], ["annotate"], ["transform", "expand-hard-sigmoid"]])
def test_nothing_is_written_onto_the_weights(command, path, cli):
    assert cli(*command, path, "--format=json", "-o", path.with_name("m.onnx.data")).code == 2
    assert_whole(path)


def test_a_report_does_not_land_on_what_it_reads(tmp_path, cli):
    text, old = saved(DENSE, tmp_path / "m.json", format="json"), tmp_path / "old.json"
    cli("cost", text, "-o", old)
    before = text.read_bytes(), old.read_bytes()
    assert "which this command reads" in cli("cost", text, "-o", text).err
    assert cli("check", text, "--baseline", old, "--max-increase=macs=1%", "-o", old).code == 2
    assert (text.read_bytes(), old.read_bytes()) == before


def test_both_files_keep_their_mode_and_owner(path):
    owner = 1234 if os.getuid() == 0 else os.getuid()
    modes = {path: 0o640, path.with_name("m.onnx.data"): 0o600}
    for file, mode in modes.items():
        file.chmod(mode)
        os.chown(file, owner, -1)
    rewrite(path, path)
    assert {file: file.stat().st_mode & 0o777 for file in modes} == modes
    assert {file.stat().st_uid for file in modes} == {owner}


def test_a_link_into_a_cache_is_refused(path, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in {"m.onnx": "aa", "m.onnx.data": "bb"}.items():
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / blob))
    before = (tmp_path / "aa").read_bytes()
    with pytest.raises(onnxlens.UsageError, match="links into a cache"):
        rewrite(snapshot / "m.onnx", snapshot / "m.onnx")
    assert (tmp_path / "aa").read_bytes() == before


def test_a_report_does_not_replace_the_weights_of_a_neighbour(path, tmp_path, cli):
    other = saved(DENSE, tmp_path / "other.onnx")
    assert cli("cost", other, "--format=json", "-o", tmp_path / "m.onnx.data").code == 2
    assert_whole(path)


@pytest.mark.parametrize("name", ["link.onnx", "elsewhere/link.onnx"])
def test_a_link_stays_and_its_target_changes(name, path):
    (link := path.parent / name).parent.mkdir(exist_ok=True)
    link.symlink_to(path)
    rewrite(link, link)
    assert link.is_symlink()
    assert "HardSigmoid" not in onnxlens.cost(path).op_counts
    assert link.with_name("m.onnx.data").samefile(path.with_name("m.onnx.data"))
    assert_whole(path)


def test_sigterm_leaves_no_part_file(path):
    program = f"""
import os, signal, onnxlens
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGTERM)
onnxlens.transform({str(path)!r}, "expand-hard-sigmoid", {str(path)!r}, verify=False)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGTERM
    assert sorted(file.name for file in path.parent.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert_whole(path)


def test_tensors_for_training_move_with_the_rest(path):
    proto = onnx.load(path, load_external_data=False)
    proto.training_info.add().algorithm.initializer.append(proto.graph.initializer[0])
    path.write_bytes(proto.SerializeToString())
    (out := path.parent / "out").mkdir()
    rewrite(path, out / "m2.onnx")
    tensor = onnx.load(out / "m2.onnx", load_external_data=False).training_info[0].algorithm.initializer[0]
    assert onnx.numpy_helper.to_array(tensor, str(out)).tobytes() == DENSE.graph.initializer[0].raw_data


def test_large_tensors_start_where_windows_can_map_them(tmp_path):
    proto = model(
        "(float[1,513] x) => (float[1,513] y) {a = MatMul(x, v) y = MatMul(a, w)}", v=(513, 513), w=(513, 513)
    )
    rewrite(proto, tmp_path / "m.onnx", external_data=True)
    tensors = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    assert [int(entry.value) for t in tensors for entry in t.external_data if entry.key == "offset"] == [0, 17 * 65536]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8(tmp_path, cli):
    odd = Path(os.fsdecode(bytes(tmp_path) + b"/caf\xe9.onnx"))
    odd.write_bytes(DENSE.SerializeToString())
    assert "Verified" in cli("transform", "expand-hard-sigmoid", odd, "-o", odd).out
    assert cli("report", odd, "--format=json").code == 0
    assert "UTF-8" in cli("annotate", odd, "-o", odd, "--external-data").err


def test_sigkill_leaves_no_part_file(path):
    program = f"""
import os, signal, onnxlens
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
onnxlens.transform({str(path)!r}, "expand-hard-sigmoid", {str(path)!r}, verify=False)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    wait_until(lambda: not list(path.parent.glob(".*.part")))
    assert_whole(path)


def test_a_save_removes_its_own_parts_that_a_power_cut_left(path):
    names = ".m.onnx.0123abcd.part", ".m.onnx.1.data.0123abcd.part", ".other.json.0123abcd.part"
    for name in names:
        path.with_name(name).touch()
    rewrite(path, path)
    assert [file.name for file in path.parent.glob(".*")] == [names[-1]]
