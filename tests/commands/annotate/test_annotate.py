import onnx

import onnxlens
from toys import floats, model, run, saved

MODEL = model("(float[n,3] x) => (float[n,5] y) {m = MatMul(x, w) y = Relu(m)}", w=(3, 5))


def props(proto, prefix="onnxlens."):
    return {entry.key.removeprefix(prefix): entry.value for entry in proto.metadata_props}


def test_costs_shapes_and_sizes_are_written(tmp_path):
    source = saved(MODEL, tmp_path / "m.onnx")
    onnxlens.annotate(source, tmp_path / "a.onnx", dims={"n": 2})
    result = onnx.load(tmp_path / "a.onnx")
    totals = {"macs": "30", "flops": "60", "mem_access": str(24 + 60 + 40 + 80)}
    more = {"memory_footprint": "140", "compute_density": str(60 / 204), "model_size": str(source.stat().st_size)}
    assert props(result) == {**totals, **more, "sizes": "n=2"}
    assert (props(result.graph), props(result.graph.node[0])["mem_access"]) == (totals, "124")
    assert [props(value) for value in (result.graph.value_info[0], result.graph.initializer[0])] == [
        {"bytes": "40"},
        {"bytes": "60"},
    ]
    assert result.graph.value_info[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert run(result, x=floats(7, 3))[0].shape == (7, 5)
    assert onnx.load(source) == MODEL


def test_annotating_again_overwrites(cli, tmp_path):
    paths = [saved(MODEL, tmp_path / "0.onnx"), *(tmp_path / f"{n}.onnx" for n in (1, 2, 3))]
    for source, target, flags in zip(paths, paths[1:], (["--dim=n=2"], [], []), strict=False):
        assert cli("annotate", source, "-o", target, "--prefix", "onnxsim.", *flags).code == 0
    second = onnx.load(paths[2])
    assert (props(second, "onnxsim.")["macs"], len(second.metadata_props)) == ("15*n", 6)
    assert paths[2].read_bytes() == paths[3].read_bytes()


def test_calls_and_loops_hold_what_is_inside_and_unknown_is_not_zero(tmp_path):
    proto = model(
        """(float[4,3] x) => (a, b, c) {
            a = local.Twice(x, w) b = Scan<num_scan_inputs=1, body = g (float[3] r) => (o) {o = MatMul(r, w)}>(x) c = com.example.Odd(x)
        }
        <domain: "local", opset_import: ["" : 18]> Twice (i, k) => (o) {t = MatMul(i, k) o = MatMul(t, k)}""",
        w=(3, 3),
    )
    onnxlens.annotate(proto, tmp_path / "a.onnx")
    result = onnx.load(tmp_path / "a.onnx")
    assert [props(item)["macs"] for item in (*result.graph.node, result.graph, result)] == [
        "72",
        "36",
        "unknown",
        ">= 108",
        ">= 108",
    ]
