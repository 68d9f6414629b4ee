"""Models from memory, and results for pandas."""

import gzip
import io
from types import SimpleNamespace

import pytest

import onnxlens
from toys import SAMPLE, model, saved

DENSE = model("(float[n,4] x) => (y) {m = MatMul(x, w) y = com.example.Odd(m)}", w=(4, 300))
BYTES = DENSE.SerializeToString()


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@pytest.mark.parametrize("source", [BYTES, bytearray(BYTES), io.BytesIO(BYTES), SimpleNamespace(model_proto=DENSE)])
def test_models_from_memory_can_be_used_twice(source):
    assert [onnxlens.cost(source, dims={"n": n}).macs for n in (1, 2)] == [1200, 2400]


def test_an_open_file_finds_its_external_data(tmp_path):
    proto = model("(float[1,4] x) => (y) {y = MatMul(x, w)}", w=(4, 300))
    with saved(proto, tmp_path / "m.onnx", save_as_external_data=True).open("rb") as file:
        assert onnxlens.diff(file, proto, run=True).outputs.status == "verified"
    (tmp_path / "m.gz").write_bytes(gzip.compress(BYTES))
    with gzip.open(tmp_path / "m.gz") as file:
        assert onnxlens.cost(file).parameters == 1200


@pytest.mark.parametrize(
    ("source", "words"),
    [(b"", "empty"), (BYTES[:999], "damaged"), (b"hello", "not an ONNX"), (io.StringIO("x"), "'rb'"), (3, "not int")],
)
def test_what_is_no_model_is_explained(source, words):
    with pytest.raises(onnxlens.OnnxLensError, match=words):
        onnxlens.cost(source)


def test_nodes_make_a_data_frame_in_which_unknown_is_not_zero(pandas):
    frame = pandas.DataFrame(onnxlens.report(DENSE, dims={"n": 2}).nodes).set_index("name")
    assert frame.loc["m", ["op", "macs", "parameters", "memory_traffic_bytes"]].tolist() == [
        "MatMul",
        2400,
        1200,
        4 * (8 + 1200 + 600),
    ]
    assert frame.loc["m", ["input_types", "output_shapes"]].tolist() == [("float32", "float32"), ((2, 300),)]
    assert frame.macs.isna().tolist() == [False, True]
    assert str(onnxlens.cost(DENSE).nodes[0].macs) == "1200*n"


def test_one_plain_table(pandas, cli):
    frame = pandas.read_csv(io.StringIO(cli("cost", SAMPLE, "--by", "node", "--top", "0", "--format", "csv-table").out))
    sizes = {name: int(frame[f"at {name}"][0]) for name in ("batch", "height", "width")}
    assert frame.MACs.sum() == onnxlens.cost(SAMPLE, dims=sizes).macs
    verdicts = pandas.read_csv(io.StringIO(cli("partition", SAMPLE, "--ep", "nnapi", "--format", "csv-table").out))
    assert verdicts[["Provider", "Verdict"]].values.tolist() == [["nnapi", "no"]]
