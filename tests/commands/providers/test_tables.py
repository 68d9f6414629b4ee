"""Vendors' tables, as people save them."""

from pathlib import Path

import onnxruntime
import pytest

import onnxlens
from onnxlens.api import ProviderTable
from toys import model

MODEL = model("(float[1,2] x) => (y) {a = Relu(x) b = Softmax<axis=0>(a) c = com.microsoft.QuickGelu(b) y = Erf(c)}")
MARKDOWN = "|Operator|Note|\n|---|---|\n|ai.onnx:Relu||\n|ai.onnx:Softmax|last axis only|\n|com.microsoft:QuickGelu||\n"
TOML = 'name = "npu"\n\n[defaults]\ntypes = ["float32"]\n\n[ops]\n"Relu QuickGelu" = {}\n\n[ops.Softmax]\nattributes = { axis = [-1] }\n'


def judged(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return onnxlens.partition(MODEL, path, optimize=False).providers[0]


@pytest.mark.parametrize(
    "content",
    [
        MARKDOWN,
        "\ufeff" + MARKDOWN.replace("\n", "\r\n"),
        MARKDOWN.replace("|", "  |  "),
        "# Our NPU\n\nOps | that | work.\n\n<!--\n|ai.onnx:Erf||\n-->\n" + MARKDOWN,
        MARKDOWN.replace("ai.onnx:", "").replace("com.microsoft:", ""),
        MARKDOWN.replace("ai.onnx:Relu", "`Relu`").replace("ai.onnx:Softmax", "[ai.onnx.Softmax](docs.html)"),
        "\n".join(line[1:] for line in MARKDOWN.splitlines()),
    ],
)
def test_markdown_tables(tmp_path, content):
    npu = judged(tmp_path / "npu.md", content)
    assert ([part.nodes for part in npu.partitions], npu.warnings) == (
        [("a", "b", "c")],
        ("Softmax, not checked: last axis only",),
    )


@pytest.mark.filterwarnings("ignore:The op 'Argmax'")
def test_onnx_runtimes_own_tables():
    folder = Path(onnxruntime.__file__).parent / "tools/mobile_helpers"
    assert ("", "ReduceSum") in ProviderTable.read(folder / "coreml_supported_neuralnetwork_ops.md").rules
    assert ("", "ArgMax") in ProviderTable.read(folder / "coreml_supported_mlprogram_ops.md").rules


@pytest.mark.parametrize("content", [TOML, "\ufeff" + TOML.replace("\n", "\r\n")])
def test_toml_tables(tmp_path, content):
    npu = judged(tmp_path / "table.toml", content)
    assert (npu.name, [entry.reason for entry in npu.rejected]) == (
        "npu",
        ["axis must be -1, not 0", "the op is not supported"],
    )


def test_a_table_in_another_encoding_is_named(tmp_path):
    with pytest.raises(onnxlens.UsageError, match=r"npu\.md is not in UTF-8\. Save it as UTF-8"):
        judged(tmp_path / "npu.md", MARKDOWN.encode("utf-16"))


def test_a_table_extends_another(tmp_path):
    (tmp_path / "old.toml").write_text(TOML)
    npu = judged(tmp_path / "new.toml", 'extends = "old.toml"\n[ops]\nErf = {}\nSoftmax.attributes.axis = [0]\n')
    assert (npu.name, npu.verdict) == ("new", "yes")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "t.md",
            MARKDOWN.replace("Softmax", "Sofmax"),
            "line 4: There is no op called 'Sofmax'. Did you mean 'Softmax'",
        ),
        ("t.md", "# Nothing here\n", "holds no table"),
        ("t.toml", TOML.replace("attributes", "atributes"), "line 10: .*Did you mean 'attributes'"),
        ("t.toml", TOML.replace("Softmax", "Sofmax"), "line 9: .*Did you mean 'Softmax'"),
        ("t.toml", TOML.replace("float32", "flaot32"), "line 4: .*Did you mean 'float32'"),
        ("t.toml", TOML + 'max_rank = "4"\n', "line 11: 'max_rank' must be a whole number"),
        ("t.toml", TOML + 'require = ["magic"]\n', "line 11: There is no predicate"),
        ("t.toml", TOML + "broken\n", "not valid TOML.*line 11"),
        ("t.toml", "format = 2\n" + TOML, "Upgrade onnxlens"),
        ("t.toml", 'extends = "t.toml"\n', "in a circle"),
        ("t.csv", "Relu\n", "must end in .toml or .md"),
    ],
)
def test_mistakes_name_their_line(tmp_path, name, content, words):
    with pytest.raises(onnxlens.UsageError, match=words):
        judged(tmp_path / name, content)


QUANTIZED_ONLY = 'qdq_units = true\n[ops]\nMatMul = { quantized = ["uint8", "int8"] }'


@pytest.mark.parametrize(("dtype", "taken"), [("uint8", 4), ("uint16", 0)])
def test_a_table_can_judge_qdq_units(tmp_path, dtype, taken):
    (tmp_path / "npu.toml").write_text(QUANTIZED_ONLY)
    nodes = "a = DequantizeLinear(x, s, z) b = DequantizeLinear(w, s, z) m = MatMul(a, b) y = QuantizeLinear(m, s, z)"
    proto = model(
        f"({dtype}[2,2] x, {dtype}[2,2] w) => (y, f) <float s = {{1}}, {dtype} z = {{0}}> {{{nodes} e = Cast<to=1>(x) f = MatMul(e, e)}}",
        21,
    )
    (npu,) = onnxlens.partition(proto, tmp_path / "npu.toml").providers
    assert npu.supported_nodes == taken
    assert "between DequantizeLinear and QuantizeLinear" in next(r.reason for r in npu.rejected if r.node == "f")


def test_quantized_needs_units(tmp_path):
    (tmp_path / "npu.toml").write_text(QUANTIZED_ONLY.replace("true", "false"))
    with pytest.raises(onnxlens.UsageError, match="needs qdq_units"):
        onnxlens.partition(model("(float[1] x) => (y) {y = Relu(x)}"), tmp_path / "npu.toml")
