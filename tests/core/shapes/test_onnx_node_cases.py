"""Inferred shapes against the outputs that onnx's own node tests expect. Run with -s to see the shares."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxlens
from onnxlens.algebra import dims
from onnxlens.model.dtypes import dtype_name

REGISTRY = onnxlens.Registry()


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        return collect_testcases(None)


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def prepared(case, symbolic):
    """The model with no declared output shapes. Inputs that can hold sizes are stored in it."""
    proto, sizes = onnx.ModelProto(), {}
    proto.CopyFrom(case.model)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    for number, (value, data) in enumerate(zip(proto.graph.input, case.data_sets[0][0], strict=False)):
        array = as_array(data)
        if not isinstance(array, np.ndarray | np.generic):
            continue
        if array.ndim <= 1 and array.dtype.kind in "ifb" and array.size <= 16:
            proto.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
            continue
        shape = [f"d{number}_{axis}" if symbolic and n > 1 else n for axis, n in enumerate(array.shape)]
        sizes |= {name: n for name, n in zip(shape, array.shape, strict=True) if isinstance(name, str)}
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    return proto, sizes


def verdicts(case, symbolic):
    proto, sizes = prepared(case, symbolic)
    try:
        ports = onnxlens.cost(proto, registry=REGISTRY).outputs
    except onnxlens.OnnxLensError as error:
        yield f"wrong: {case.name}: {error}"
        return
    for port, declared, data in zip(ports, case.model.graph.output, case.data_sets[0][1], strict=False):
        array = as_array(data)
        if not isinstance(array, np.ndarray | np.generic) or not declared.type.HasField("tensor_type"):
            continue
        shape = port.shape and tuple(dims.substitute(size, sizes) for size in port.shape)
        if shape is None:
            yield "unknown"
        elif len(shape) != array.ndim or any(type(a) is int and a != b for a, b in zip(shape, array.shape)):  # noqa: B905
            yield f"wrong: {case.name}: {shape} for {array.shape}"
        elif port.dtype not in (None, dtype_name(declared.type.tensor_type.elem_type)):
            yield f"wrong: {case.name}: {port.dtype}"
        else:
            yield "resolved" if dims.is_static(shape) else "depends on data"


@pytest.mark.parametrize(("symbolic", "least_share"), [(False, 0.97), (True, 0.93)])
def test_no_shape_is_wrong_and_most_are_resolved(cases, symbolic, least_share):
    counts = Counter(verdict for case in cases for verdict in verdicts(case, symbolic))
    print(f"\nonnx {onnx.__version__}, {len(cases)} cases, {symbolic=}: {counts}")
    assert [verdict for verdict in counts if verdict.startswith("wrong")] == []
    assert counts["resolved"] / counts.total() >= least_share


def test_every_op_of_the_default_domain_is_counted_free_or_made_of_others():
    in_core = {"Constant", "If", "Loop", "Scan", "SequenceMap"}
    schemas = [s for s in onnx.defs.get_all_schemas() if s.domain == "" and s.since_version <= 29]
    unclaimed = [s for s in schemas if ("", s.name) not in REGISTRY.mac_counters and s.name not in in_core]
    assert [s.name for s in unclaimed if not (s.has_function or s.has_context_dependent_function)] == []
