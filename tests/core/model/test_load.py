"""Opening good, odd and bad files."""

import pickle
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxlens
from onnxlens import ModelError
from toys import model, saved

LINEAR = model("(float[2,40] x) => (y) {y = MatMul(x, w)}", w=(40, 50))
MACS = 2 * 40 * 50
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


@pytest.mark.parametrize("name", ["a model.onnx", "模型.onnx", "m.textproto", "m.json", "m.onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_any_name_and_any_of_onnxs_formats(tmp_path, name):
    assert onnxlens.cost(saved(LINEAR, tmp_path / name)).macs == MACS


def test_weights_are_not_read(tmp_path):
    proto = model("(float[2,2000] x) => (y) {y = MatMul(x, w)}", w=np.zeros((2000, 2000), np.float32))
    proto.graph.node.insert(0, helper.make_node("Constant", [], ["c"], value=proto.graph.initializer[0]))
    path = saved(proto, tmp_path / "m.onnx")
    onnxlens.cost(LINEAR)  # imports are not the reader's doing
    tracemalloc.start()
    report = onnxlens.cost(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.weight_bytes, report.model_bytes) == (32_000_000, path.stat().st_size)
    assert peak < 4_000_000


def test_external_data_counts_present_or_absent_and_is_needed_only_to_run(tmp_path):
    path = saved(LINEAR, tmp_path / "m.onnx", **EXTERNAL)
    assert onnxlens.cost(path, run=True).model_bytes == path.stat().st_size + 8000
    (tmp_path / "weights.bin").write_bytes(bytes(100))
    with pytest.raises(ModelError, match=r"weights\.bin is too short"):
        onnxlens.cost(path, run=True)
    (tmp_path / "weights.bin").unlink()
    assert onnxlens.cost(path).model_bytes == path.stat().st_size + 8000
    with pytest.raises(ModelError, match=r"weights\.bin is missing"):
        onnxlens.cost(path, run=True)


def test_a_target_shape_in_absent_data_is_not_taken_to_depend_on_data(tmp_path):
    proto = model("(float[8] x) => (y) {r = Reshape(x, shape) y = MatMul(r, w)}", shape=[2, 4], w=(4, 3))
    path = saved(proto, tmp_path / "m.onnx", size_threshold=0, **EXTERNAL)
    assert onnxlens.cost(path).macs == 24
    (tmp_path / "weights.bin").unlink()
    report = onnxlens.cost(path)
    assert (report.complete, report.symbols) == (False, ())
    assert "weights.bin is missing" in report.uncounted[0].reason


def test_hugging_faces_cache_layout(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    saved(LINEAR, blobs / "model.onnx", **EXTERNAL)
    for name, blob in ("model.onnx", "a1"), ("weights.bin", "b2"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert onnxlens.cost(snapshot / "model.onnx", run=True).macs == MACS


@pytest.mark.parametrize("location", ["../outside.bin", "link.bin", "{tmp}/outside.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(bytes(8000))
    (tmp_path / "in").mkdir()
    (tmp_path / "in/link.bin").symlink_to(tmp_path / "outside.bin")
    proto = onnx.load(saved(LINEAR, tmp_path / "in/m.onnx", **EXTERNAL), load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp=tmp_path)
    (tmp_path / "in/m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        onnxlens.cost(tmp_path / "in/m.onnx")


def test_sparse_initializers_initializers_as_inputs_and_unsorted_nodes():
    proto = model("(float[2,3] x, float[3,4] w) => (y) {y = MatMul(a, s) a = MatMul(x, w)}", 7, 3, w=(3, 4))
    values, indices = (numpy_helper.from_array(np.float32([1, 2]), "s"), numpy_helper.from_array(np.int64([0, 7])))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4, 5]))
    report = onnxlens.cost(proto)
    assert (report.macs, report.parameters, report.weight_bytes) == (24 + 40, 12 + 20, 48 + 8 + 16)
    assert [port.name for port in report.inputs] == ["x"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (LINEAR.SerializeToString()[:3000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (pickle.dumps({"weight": 1}), "PyTorch"),
        ((20).to_bytes(8, "little") + b'{"__metadata__":{}} ', "safetensors"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b"\x14\0\0\0ORTM", ".ort format"),
        (LINEAR.SerializeToString().replace(b"MatMul", b"Mat\x80ul"), "not UTF-8"),
        (b"plain words", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, cli, content, words):
    (tmp_path / "m.onnx").write_bytes(content)
    code, out, err = cli("cost", tmp_path / "m.onnx")
    assert (code, out) == (2, "")
    assert words in err


def test_a_missing_path_and_a_folder(tmp_path):
    with pytest.raises(ModelError, match="does not exist"):
        onnxlens.cost(tmp_path / "m.onnx")
    saved(LINEAR, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=r"is a folder.*m\.onnx"):
        onnxlens.partition(tmp_path)


def functions(count, body):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    chain = "".join(f"{header} F{n} (a) => (b) {{ {body.format(f'local.F{n + 1}')} }}" for n in range(count))
    return f"(float[1] x) => (y) {{y = local.F0(x)}} {chain}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(float[1] x) => (y) {y = Relu(b) a = Add(x, b) b = Relu(a)}", "cycle through .* '[ab]'"),
        ("(float[1] x) => (y) {y = Add(x, ghost)}", "Nothing produces the value 'ghost'"),
        ("(float[1] x) => (y) {y = Relu(x) y = Abs(x)}", "produced twice"),
        (functions(1, "b = local.F0(a)"), "local::F0 is recursive"),
        (functions(40, "c = {0}(a) b = {0}(c)"), "above the limit of 1,000,000"),
        (functions(100, "b = {0}(a)"), "limit of 64 levels"),
    ],
    ids=["cycle", "ghost", "twice", "recursive", "explosive", "deep"],
)
def test_impossible_graphs_are_refused(text, words):
    with pytest.raises(ModelError, match=words):
        onnxlens.cost(model(text))
