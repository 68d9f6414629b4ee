"""No sample's contents go into a report, and a baseline still knows when contents decided its costs."""

import json
import zlib

import numpy as np
import pytest

import onnxlens
from toys import model, saved, word_tokenizer

SECRET = [731, 482, 919, 256, 644, 377]
EMBEDDER = model("(int64[n,t] input_ids) => (float[n,t,4] y) { y = Gather(e, input_ids) }", e=(1000, 4))
SIZED = model("(float[1,4] x, int64[2] size) => (float[?,4] y) { e = Expand(x, size) y = MatMul(e, w) }", w=(4, 4))


@pytest.mark.parametrize("command", ["cost", "cost --run", "report", "report --format=html", "annotate -o a.onnx"])
def test_a_sentence_is_in_no_report(command, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    word_tokenizer(tmp_path / "tokenizer.json", 1000)
    (tmp_path / "private.txt").write_text(" ".join(map(str, SECRET)))
    name, *flags = command.split()
    result = cli(name, saved(EMBEDDER, "m.onnx"), "--inputs=private.txt", "--format=json", *flags)
    assert result.code == 0
    assert "731,482" not in "".join(result.out.split())


def test_a_table_without_a_header_is_not_quoted(tmp_path, cli):
    word_tokenizer(tmp_path / "tokenizer.json", 1000)
    (tmp_path / "t.csv").write_text("my private first line,and its pair\nthe second line,and another")
    result = cli("cost", saved(EMBEDDER, tmp_path / "m.onnx"), "--inputs", tmp_path / "t.csv")
    assert "in column 1 and column 2" in result.out
    assert "private" not in (result.out + result.err).replace(str(tmp_path), "")


def sample(rows):
    return {"x": np.ones((1, 4), np.float32), "size": np.array([rows, 4])}


@pytest.mark.parametrize("saved_with", [{"inputs": sample(5)}, {"values": {"size": [5, 4]}}])
def test_contents_that_decide_the_costs_are_told_apart(saved_with, tmp_path):
    data = onnxlens.cost(SIZED, **saved_with).data()
    assert data["basis"]["values"] == saved_with.get("values", {})
    (path := tmp_path / "b.json").write_text(json.dumps(data))
    arguments = {"baseline": path, "max_increase": {"macs": 0}}
    assert onnxlens.check(SIZED, inputs=sample(5), **arguments).passed
    with pytest.raises(onnxlens.UsageError, match="other contents for 'size'"):
        onnxlens.check(SIZED, inputs=sample(4), **arguments)


def test_a_baseline_with_whole_checksums_still_serves(tmp_path):
    data = onnxlens.cost(SIZED, inputs=sample(5), run=True).data()
    assert max(data["basis"]["checksums"].values()) < 2**16
    del data["basis"]["fingerprints"]
    data["basis"]["values"] = {name: array.ravel().tolist() for name, array in sample(5).items()}
    data["basis"]["checksums"] = {name: zlib.crc32(array.tobytes()) for name, array in sample(5).items()}
    (path := tmp_path / "b.json").write_text(json.dumps(data))
    arguments = {"baseline": path, "max_increase": {"macs": 0}, "run": True}
    assert onnxlens.check(SIZED, inputs=sample(5), **arguments).passed
    with pytest.raises(onnxlens.UsageError, match="other contents of 'size'"):
        onnxlens.check(SIZED, inputs=sample(4), **arguments)


@pytest.mark.parametrize("sample", ["float('my secret')", "np.array([[1, 78131]])"])
def test_an_error_that_is_stored_quotes_no_sample(sample, tmp_path, cli):
    (tmp_path / "s.py").write_text(f"import numpy as np\ndef samples():\n    yield {sample}\n")
    models = [saved(EMBEDDER, tmp_path / name) for name in ("a.onnx", "b.onnx")]
    cli("cost", *models, "--inputs", tmp_path / "s.py", "-o", tmp_path / "r.json")
    errors = " ".join(each["error"] for each in json.loads((tmp_path / "r.json").read_text()))
    assert "ValueError" in errors or "is outside" in errors
    assert "my secret" not in errors
    assert "78131" not in errors
