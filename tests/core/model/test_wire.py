"""Fuzzing the weight-skipping reader: it agrees with onnx's parser, or fails cleanly."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import onnxlens
from onnxlens.model.load import load
from onnxlens.model.protos import stored_tensors
from onnxlens.model.save import in_memory, save
from toys import model

REGISTRY = onnxlens.Registry()


def weights_everywhere():
    """Large tensors in every place and every encoding."""
    proto = model(
        """(float[2,20] x, bool c) => (y) {
            m = MatMul(x, w)
            y = If<then_branch = t () => (a) {a = local.F(m)}, else_branch = e () => (b) {b = Relu(m)}>(c)
        }
        <domain: "local", opset_import: ["" : 18]> F (i) => (o) {o = Abs(i)}""",
        w=(20, 15),
    )
    kinds = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.INT64
    tensors = [helper.make_tensor(f"t{kind}", kind, [600], np.arange(600) * 7) for kind in kinds]
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in tensors]
    proto.graph.initializer.append(tensors[0])
    proto.graph.node.append(constants[1])
    proto.graph.node[1].attribute[0].g.node.append(constants[2])
    proto.functions[0].node.append(constants[3])
    values, indices = (numpy_helper.from_array(np.ones(300, np.float32), "s"), numpy_helper.from_array(np.arange(300)))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [900]))
    return proto


ORIGINAL = weights_everywhere()
BYTES = ORIGINAL.SerializeToString()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "m.onnx"


def test_every_payload_is_skipped_and_comes_back(path, tmp_path):
    path.write_bytes(BYTES)
    loaded = load(path)
    assert loaded.proto.ByteSize() < 1500 < len(BYTES) / 10
    assert in_memory(loaded) == ORIGINAL
    save(loaded, tmp_path / "copy.onnx", loaded)
    assert onnx.load(tmp_path / "copy.onnx") == ORIGINAL


def structural_positions():
    """Where the bytes are not weights, so that a mutation there changes the model's structure."""
    masked = bytearray(BYTES)
    for tensor in stored_tensors(ORIGINAL):
        serialised = tensor.SerializeToString()
        start = BYTES.index(serialised)
        masked[start + 16 : start + len(serialised) - 16] = b"\xff" * (len(serialised) - 32)
    return [position for position, byte in enumerate(masked) if byte != 0xFF]


edits = st.tuples(st.sampled_from(structural_positions()), st.sampled_from([0, 1, 1, 1, 2]), st.binary(max_size=2))
flips = st.tuples(st.sampled_from(structural_positions()), st.just(1), st.binary(min_size=1, max_size=1))


@pytest.mark.parametrize("mutations", [edits, flips], ids=["edits", "flips"])
@given(data=st.data())
def test_a_mutated_file_is_read_as_onnx_reads_it_or_refused(path, mutations, data):
    mutated = bytearray(BYTES)
    for position, removed, inserted in data.draw(st.lists(mutations, min_size=1, max_size=3)):
        mutated[position : position + removed] = inserted
    path.write_bytes(mutated)
    try:
        ours = in_memory(load(path))
        assert ours == onnx.ModelProto.FromString(bytes(mutated))
        onnxlens.cost(path, registry=REGISTRY).render("json", registry=REGISTRY)
    except onnxlens.OnnxLensError as error:
        assert str(error)


@given(st.integers(1, len(BYTES) - 1))
def test_a_cut_file_is_never_taken_for_the_whole_model(path, length):
    path.write_bytes(BYTES[:length])
    try:
        ours = in_memory(load(path))
    except onnxlens.ModelError as error:
        assert "truncated" in str(error) or "incomplete" in str(error)
    else:
        assert ours == onnx.ModelProto.FromString(BYTES[:length])
