"""No output replaces what a command reads, and a name that will not do is refused before any work."""

import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest

import onnxlens
from toys import model, saved, word_tokenizer

EMBEDDER = """(int64[n,t] input_ids) => (float[n,t,512] hidden) {
    e = Gather(table, input_ids) same = Identity(e) hidden = MatMul(same, w)
}"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "export", "texts":
        Path(folder).mkdir()
    saved(model(EMBEDDER, table=(50, 256), w=(256, 512)), "export/m.onnx")
    word_tokenizer(Path("export/tokenizer.json"), 50)
    rows = np.random.default_rng(0).integers(0, 50, (16, 32))
    Path("texts/a.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    Path("link.txt").symlink_to("texts/a.txt")
    Path("plugin.py").write_text("")
    Path("ids.md").write_text("1 2 3")
    Path("mine.py").write_text("def samples():\n    yield [[int(word) for word in open('ids.md').read().split()]]")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize(
    "line",
    [
        "optimize export/m.onnx --inputs texts/a.txt --report texts/a.txt",
        "optimize export/m.onnx --inputs texts --report link.txt",
        "cost export/m.onnx --inputs texts -o export/tokenizer.json",
        "cost export/m.onnx export/m.onnx --inputs texts -o export/tokenizer.json",
        "report export/m.onnx --inputs texts --preprocess export -o export/tokenizer.json",
        "cost export/m.onnx --inputs mine.py -o ids.md",
        "lint export/m.onnx --plugin plugin.py --format text -o plugin.py",
        "transform simplify export/m.onnx --inputs mine.py -o mine.py",
    ],
)
def test_what_is_read_is_not_written(line, cli):
    before = contents()
    result = cli(*line.split())
    assert "which this command reads" in result.err
    assert result.code == 2
    assert contents() == before


def test_the_library_keeps_a_folder_of_samples_whole():
    Path("arrays").mkdir()
    np.savez("arrays/0.npz", input_ids=np.ones((1, 3), np.int64))
    with pytest.raises(onnxlens.UsageError, match="which this command reads"):
        onnxlens.transform("export/m.onnx", "simplify", "arrays/0.npz", inputs="arrays")


def test_a_model_and_its_report_need_a_file_each(cli):
    result = cli(*"optimize export/m.onnx --inputs texts -o ./out --report out --format json".split())
    assert "both the model and the report" in result.err


def test_a_model_is_saved_onto_itself_beside_a_report_that_is_written_again(cli):
    Path("r.html").write_text("old")
    assert cli(*"optimize export/m.onnx --inputs texts --seconds 1 -o export/m.onnx --report r.html".split()).code == 0
    assert Path("r.html").read_text().lower().startswith("<!doctype")


@pytest.mark.parametrize(
    ("output", "cause"), [("texts", "a folder"), ("no/m.onnx", "no folder"), ("m" * 300, "too long")]
)
@pytest.mark.parametrize(
    "command", [onnxlens.optimize, lambda source, output, **more: onnxlens.advise(source, "nnapi", output, **more)]
)
def test_an_output_is_tested_before_any_work(command, output, cause):
    steps = []
    with pytest.raises(onnxlens.UsageError, match=cause):
        command("export/m.onnx", output, inputs="texts", progress=lambda *step: steps.append(step))
    assert steps == []


@pytest.mark.skipif(os.name != "posix" or os.getuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_named():
    Path("closed").mkdir(0o500)
    with pytest.raises(onnxlens.UsageError, match="Permission denied"):
        onnxlens.transform("export/m.onnx", "simplify", "closed/m.onnx")


def test_the_commands_of_optimize_find_the_tokenizer_from_another_folder(cli):
    line = "optimize export/m.onnx --inputs texts --goal size --dim t=40 --threads 1 -o fast.onnx --format json"
    commands = json.loads(cli(*line.split()).out)["commands"]
    written = Path("fast.onnx").read_bytes()
    assert [cli(*shlex.split(command)[1:]).code for command in commands] == [0] * len(commands)
    assert Path("fast.onnx").read_bytes() == written
