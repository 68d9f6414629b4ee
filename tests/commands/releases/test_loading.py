"""What is told of a release agrees with the installed one, and with what older ones were seen to do."""

import onnx
import pytest

import onnxlens
from onnxlens.api import ReadOnlyModel, obstacles, oldest_release, releases
from onnxlens.shapes.binding import Sizes
from onnxlens.sized_model import SizedModel
from toys import model, ort

REGISTRY = onnxlens.Registry()
INSTALLED = ort.__version__.rpartition(".")[0]
BRANCHES = "then_branch = a() => (double[2] p) { p = Abs(x) }, else_branch = b() => (double[2] q) { q = Tan(x) }"
needs_known_release = pytest.mark.skipif(INSTALLED not in releases(), reason="the table lacks the installed release")


def viewed(proto):
    return ReadOnlyModel(SizedModel.open(proto, Sizes(), REGISTRY))


def loads(proto):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception:
        return False
    return True


@needs_known_release
@pytest.mark.parametrize("opset", [17, 18, 19, 22])
@pytest.mark.parametrize(
    "op", ["Relu", "Erf", "Elu", "HardSwish", "Softmax", "ReduceL2", "Gelu", "com.microsoft.QuickGelu"]
)
def test_kernels_functions_and_float16(op, opset):
    for dtype in "float", "float16", "double", "bfloat16", "int64", "bool":
        proto = model(f"({dtype}[2] x) => ({dtype}[?] y) {{ y = {op}(x) }}", opset)
        assert (not obstacles(viewed(proto), INSTALLED)) == loads(proto), dtype


@needs_known_release
@pytest.mark.parametrize(
    ("text", "is_loaded"),
    [
        ("(double[2] x) => (double[2] y) <double[2] w = {1, 2}> { e = Tan(w) y = Add(x, e) }", False),
        ("(double[2] x) => (double[2] y) { e = Tan(x) y = Abs(x) }", False),
        ("(double[2] x) => (int64[1] y) { e = Tan(x) f = Abs(e) s = Shape(f) y = Abs(s) }", True),
        ("(double[n] x) => (int64[1] y) { e = Tan(x) s = Shape(e) y = Abs(s) }", False),
        (f"(double[2] x) => (double[2] y) <bool c = {{1}}> {{ y = If(c) <{BRANCHES}> }}", True),
        (f"(double[2] x) => (double[2] y) <bool c = {{0}}> {{ y = If(c) <{BRANCHES}> }}", False),
        (f"(double[2] x, bool c) => (double[2] y) {{ y = If(c) <{BRANCHES}> }}", False),
        ("(bfloat16[2] x) => (float[2] y) { d = Dropout(x) y = Cast<to = 1>(d) }", True),
        ("(int64[2] x) => (int64[2] y) { r = Relu(x) y = Clip(r) }", True),
        ("(float[2] x) => (double[2] y) { d = Cast<to = 11>(x) y = Tan(d) }", False),
        ("(float[2] x) => (float[2] y) <double k = {2}> { y = Mul(x, k) }", False),
        ("(float[2] x) => (float[2] y) { y = Relu<odd = 1>(x) }", False),
        ("(float[2] x) => (float[2] y) { y = Relu(x, x) }", False),
        ("(float[2] x, float[2] s) => (float[2] y) { y = SimplifiedLayerNormalization<odd = 1>(x, s) }", True),
        ("(float[1,1,1] x, float[1,1,1] w) => (float[1,1,1,1] y) { y = RNN<hidden_size = 1, layout = 1>(x, w, w) }", False),
        ('(double[2] x) => (double[2] y) { y = local.F(x) } <domain: "local", opset_import: ["" : 17]> F (a) => (b) { b = Tan(a) }', False),
    ],
)  # fmt: skip
def test_what_the_optimiser_and_the_schemas_decide(text, is_loaded):
    proto = model(text, 17)
    assert loads(proto) == is_loaded
    assert (not obstacles(viewed(proto), INSTALLED)) == is_loaded


@pytest.mark.parametrize(
    ("op", "dtype", "opset", "ir_version", "oldest", "kind"),
    [
        ("Abs", "float", 19, 9, "1.16", None),
        ("Abs", "float", 19, 10, "1.18", "ir-version"),
        ("Abs", "float", 23, 9, "1.23", "opset"),
        ("Softmax", "float16", 17, 8, "1.16", None),
        ("Softmax", "float16", 18, 8, "1.17", "no-kernel"),
        ("Trilu", "bool", 17, 8, "1.19", "no-kernel"),
        ("com.example.Own", "float", 17, 8, None, "unknown-op"),
    ],
)
def test_oldest_release(op, dtype, opset, ir_version, oldest, kind):
    view = viewed(model(f"({dtype}[2,2] x) => ({dtype}[2,2] y) {{ [n] y = {op}(x) }}", opset, ir_version))
    assert oldest_release(view) == oldest
    node = "n" if kind in ("no-kernel", "unknown-op") else None
    assert [(each.kind, each.node) for each in obstacles(view, "1.16.3")] == ([(kind, node)] if kind else [])


def test_a_model_whose_sizes_conflict_is_still_judged():
    view = viewed(model("(double[2] x, double[3] z) => (double[2] y) { s = Add(x, z) y = Tan(s) }", 17, 8))
    assert [each.message for each in obstacles(view, "1.20")] == [
        "ONNX Runtime 1.20 will not load the model: it has no CPU kernel for Tan on float64."
    ]


def test_an_unknown_release_is_an_error():
    with pytest.raises(onnxlens.UsageError, match=r"known releases are 1\.16 to"):
        obstacles(viewed(model("(float[2] x) => (float[2] y) { y = Abs(x) }")), "1.9")


@pytest.fixture
def too_new(tmp_path):
    onnx.save(model("(float[1,2] x) => (float[1,2] y) { y = Relu(x) }", 17, 10), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("words", [("partition",), ("advise", "--ep=nnapi"), ("check", "--max=nodes=9")])
def test_commands_fail_only_for_a_release_that_cannot_load_the_model(cli, too_new, words):
    code, out, err = cli(*words, too_new, "--ort-version=1.17")
    assert code == 1
    assert "IR versions up to 9" in out
    assert "transform retarget" in err
    assert cli(*words, too_new, "--ort-version=1.18").code == 0


def test_advise_writes_nothing_for_such_a_release(cli, too_new):
    output = too_new.with_name("out.onnx")
    assert cli("advise", too_new, "--ep=nnapi", "--ort-version=1.17", "--apply", "-o", output).code == 1
    assert not output.exists()


@pytest.mark.parametrize(("release", "wanted"), [("1.14", 1), ("9.0", 0)])
def test_a_release_outside_the_table_costs_a_warning(cli, too_new, release, wanted):
    code, _, err = cli("check", too_new, "--max=nodes=9", f"--ort-version={release}")
    assert code == wanted
    assert "is not known" in err


def test_a_node_that_the_provider_takes_needs_no_cpu_kernel(tmp_path):
    proto = model("(double[2] x) => (double[2] y) { [n] y = Tan(x) }", 17, 8)
    for op, fails in ("Tan", False), ("Relu", True):
        (tmp_path / "npu.toml").write_text(f"[ops]\n{op} = {{}}\n")
        report = onnxlens.partition(proto, tmp_path / "npu.toml", ort_version="1.20", optimize=False)
        assert bool(report.failures) == fails


def test_no_release_loads_what_is_invalid():
    proto = model("(float[2] x) => (float[2] y) { [twin] r = Neg(x) [twin] y = Relu(r) }", 17, 8)
    (failure,) = onnxlens.check(proto, max={"nodes": 9}, ort_version="1.20").load_failures
    assert "2 nodes have this name" in failure
