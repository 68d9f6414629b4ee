"""What the core does for every transform: checking, verifying and saving."""

import errno
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import onnxlens
from onnxlens.api import Transform
from onnxlens.model import save as saving
from toys import SAMPLE, floats, model, run, saved

LINEAR = model("(float[n,40] x) => (float[n,50] y) {m = MatMul(x, w) y = HardSigmoid(m)}", w=(40, 50))
EXPAND = "expand-hard-sigmoid"


def editing(edit):
    def apply(editor, options):
        edit(editor.proto.graph)
        editor.changed("edit")

    return Transform(name="edit", summary="", apply=apply)


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_wrong_epsilon_fails_verification_and_writes_nothing(tmp_path):
    proto = model("(float[2,8] x) => (float[2,8] y) {y = LayerNormalization<epsilon=0.00001>(x, s)}", s=(8,))
    with pytest.raises(onnxlens.VerificationError) as failure:
        onnxlens.transform(
            proto, editing(lambda graph: setattr(graph.node[0].attribute[0], "f", 1e-6)), tmp_path / "o.onnx"
        )
    assert failure.value.report.verification.outputs[0].largest_error > 0.1
    assert listing(tmp_path) == {}


def test_the_command_exits_1_beyond_the_tolerance(cli, tmp_path):
    source = saved(model("(float[99] x) => (float[99] y) {y = Gelu(x)}", 20), tmp_path / "m.onnx")
    code, out, err = cli("transform", "gelu-to-tanh", source, "-o", tmp_path / "o.onnx", "--rtol", 0, "--atol", 1e-6)
    assert code == 1
    assert "Largest error" in out
    assert "Nothing was written" in err
    assert list(listing(tmp_path)) == ["m.onnx"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: graph.node[1].attribute.append(helper.make_attribute("invented", 1)),
        lambda graph: graph.node.pop(0),
        lambda graph: setattr(graph.node[1], "op_type", "Invented"),
    ],
)
def test_an_invalid_result_fails_even_unverified(edit):
    with pytest.raises(onnxlens.VerificationError, match="not a valid model"):
        onnxlens.transform(LINEAR, editing(edit), verify=False)


def test_errors_that_the_input_had_are_forgiven_and_hide_no_others():
    proto = model(
        "(float[2,8] x) => (float[2,8] y) {n = SimplifiedLayerNormalization(x, s) y = HardSigmoid(n)}", s=(8,)
    )
    assert onnxlens.transform(proto, EXPAND).verification.status == "verified"
    with pytest.raises(onnxlens.VerificationError, match="invented"):
        onnxlens.transform(
            proto, editing(lambda g: g.node[1].attribute.append(helper.make_attribute("invented", 1))), verify=False
        )


def test_nothing_is_saved_if_the_original_cannot_run(tmp_path):
    proto = model("(float[2] x) => (float[2] y) {h = HardSigmoid(x) y = com.example.Odd(h)}")
    with pytest.raises(onnxlens.VerificationError, match=r"Odd.*--custom-ops.*--no-verify"):
        onnxlens.transform(proto, EXPAND, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()
    assert onnxlens.transform(proto, EXPAND, tmp_path / "out.onnx", verify=False).output


def test_generated_inputs_suit_indices_assumptions_and_random_ops():
    proto = model(
        """(int64[n,seq] ids) => (float[n,seq,4] y) {
            e = Gather(table, ids) s = Shape<start=1>(ids) p = Slice(positions, zero, s) a = Add(e, p)
            h = HardSigmoid(a) r = RandomNormalLike(h) y = Add(h, r)
        }""",
        table=(1, 4),
        positions=(4, 4),
        zero=[0],
    )
    verification = onnxlens.transform(proto, EXPAND).verification
    assert (verification.status, verification.sizes["seq"]) == ("verified", 4)


def test_without_an_output_it_is_a_dry_run(cli, tmp_path):
    source = saved(LINEAR, tmp_path / "m.onnx")
    before = listing(tmp_path)
    code, out, _ = cli("transform", EXPAND, source)
    assert code == 0
    assert "dry run" in out
    assert listing(tmp_path) == before


def test_a_list_of_transforms_with_options(tmp_path):
    report = onnxlens.transform(SAMPLE, [EXPAND, ("fuse-layernorm", {"training_outputs": True})], tmp_path / "o.onnx")
    assert (report.before.macs, report.after.model_bytes) == (report.after.macs, (tmp_path / "o.onnx").stat().st_size)
    assert (report.after.op_counts["LayerNormalization"], report.after.op_counts["Clip"]) == (1, 1)


def test_external_data_is_replaced_and_never_appended_to(tmp_path):
    path, x = tmp_path / "m.onnx", floats(2, 40)
    onnxlens.transform(LINEAR, EXPAND, path, external_data=True)
    for _ in range(2):
        onnxlens.transform(path, "fix-shapes", path, shapes={"x": [2, 40]})
        assert {name: len(data) for name, data in listing(tmp_path).items() if name != "m.onnx"} == {
            "m.onnx.data": 8000
        }
    onnx.checker.check_model(path)
    np.testing.assert_allclose(run(path, x=x)[0], run(LINEAR, x=x)[0], atol=1e-6)
    onnxlens.transform(LINEAR, EXPAND, path)
    assert list(listing(tmp_path)) == ["m.onnx"]


def test_the_inputs_data_file_survives_even_under_the_outputs_name(tmp_path):
    source = saved(LINEAR, tmp_path / "in.onnx", save_as_external_data=True, location="out.onnx.data")
    before = listing(tmp_path)
    onnxlens.transform(source, "sparsify", tmp_path / "out.onnx")
    assert listing(tmp_path).items() > before.items()
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0].raw_data == LINEAR.graph.initializer[0].raw_data


def test_above_the_size_limit_data_goes_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "MAX_INLINE_BYTES", 4000)
    onnxlens.transform(LINEAR, EXPAND, tmp_path / "o.onnx")
    assert sorted(listing(tmp_path)) == ["o.onnx", "o.onnx.data"]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize(("external", "failing_write"), [(False, 1), (True, 1), (True, 2), (True, 3), (True, 4)])
def test_an_interrupted_save_leaves_a_whole_model(tmp_path, monkeypatch, fault, external, failing_write):
    path, x, writes = tmp_path / "m.onnx", floats(2, 40), []
    saved(LINEAR, path, save_as_external_data=external, location="m.onnx.data")
    before = listing(tmp_path)

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) == failing_write:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    try:
        onnxlens.transform(path, EXPAND, path)
    except (KeyboardInterrupt, onnxlens.UsageError):
        assert failing_write >= 3 or listing(tmp_path) == before
    assert len(writes) == failing_write
    assert not list(Path(tmp_path).glob(".*.part"))
    np.testing.assert_allclose(run(onnx.load(path), x=x)[0], run(LINEAR, x=x)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sparsfy", SAMPLE], "Did you mean 'sparsify'"),
        (["sparsify"], "Name the model"),
        (["sparsify", SAMPLE, "--threshold", "most"], "takes a number"),
        (["sparsify", SAMPLE, "--threshold", "2"], "from 0 to 1"),
        (["sparsify", SAMPLE, "-o", "absent/folder/o.onnx"], "cannot be written"),
    ],
)
def test_bad_usage(cli, words, message):
    code, _, err = cli("transform", *words)
    assert code == 2
    assert message in err


@pytest.mark.parametrize("external_data", [False, True])
def test_the_inputs_data_survives_a_result_that_no_longer_reads_it(tmp_path, external_data):
    proto = model(
        "(float[1,20,2,2] x) => (float[1,20,4,4] y) {y = ConvTranspose<strides=[2,2]>(x, w)}", w=(20, 20, 2, 2)
    )
    saved(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data").rename(tmp_path / "old.onnx")
    before = listing(tmp_path)
    onnxlens.transform(
        tmp_path / "old.onnx", "conv-transpose-to-conv", tmp_path / "m.onnx", external_data=external_data
    )
    assert listing(tmp_path).items() > before.items()
    assert "m.onnx.1.data" in listing(tmp_path)


def test_another_models_data_is_left_alone(tmp_path):
    onnxlens.transform(LINEAR, EXPAND, tmp_path / "m.onnx.1", external_data=True)
    before = listing(tmp_path)
    for external_data in True, True, False:
        onnxlens.transform(LINEAR, EXPAND, tmp_path / "m.onnx", external_data=external_data)
    assert listing(tmp_path).items() > before.items()


@pytest.mark.parametrize("name", ["m.onnxtxt", "m.json", "m.html"])
def test_a_model_is_not_saved_under_a_name_for_text(tmp_path, name):
    with pytest.raises(onnxlens.UsageError, match="binary format"):
        onnxlens.transform(LINEAR, EXPAND, tmp_path / name)


def test_outputs_that_are_all_nan_verify_nothing():
    proto = model("(float[4] x) => (float[4] y) {a = Abs(x) n = Neg(a) l = Log(n) y = HardSigmoid(l)}")
    with pytest.raises(onnxlens.VerificationError, match="No output is finite"):
        onnxlens.transform(proto, "expand-hard-sigmoid")


def test_a_rank_that_differs_at_size_1_is_not_baked_in():
    proto = model("(float[b,3,5,8] x) => (y) {s = Squeeze(x) y = MatMul(s, w)}", w=(8, 4))
    assert onnxlens.transform(proto, "matmul-to-gemm").to_proto() == proto


def test_a_default_that_callers_can_override_is_not_baked_in():
    proto = model('(float[4] x, int32[2] p = {1, 2}) => (float[?] y) {c = Cast<to=7>(p) y = Pad<mode="edge">(x, c)}')
    assert onnxlens.transform(proto, "pad-to-concat").to_proto() == proto
