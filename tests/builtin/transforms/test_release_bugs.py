"""lint knows what old releases get wrong, and retarget writes it otherwise. CI runs such results in release 1.16."""

import importlib.util

import numpy as np
import pytest

import onnxlens
from onnxlens.api import Release, releases
from onnxlens_builtin.release_bugs import BUGS
from toys import ROOT, assert_close, floats, model, op_types, run

REGISTRY = onnxlens.Registry()
spec = importlib.util.spec_from_file_location("bug_probes", ROOT / "supported_ops/bug_probes.py")
spec.loader.exec_module(probes := importlib.util.module_from_spec(spec))


def bug_findings(proto, release):
    findings = onnxlens.lint(proto, ort_version=release, registry=REGISTRY).findings
    return [finding for finding in findings if finding.rule.startswith("runtime-")]


def retargeted(proto, release):
    return onnxlens.transform(
        proto, "retarget", options={"ort_version": release}, verify=False, registry=REGISTRY
    ).to_proto()


def test_each_bug_has_a_probe():
    assert {(bug.name, op) for op, bugs in BUGS.items() for bug in bugs} == {
        (name, op) for name, listed in probes.PROBES.items() for op, *_ in listed
    }


@pytest.mark.parametrize("name", probes.PROBES)
def test_lint_finds_a_probe_in_the_releases_that_fail_it(name):
    op, proto, _ = probes.PROBES[name][0]
    last = [release for release in releases() if Release(release).has_bug(name, op)][-1]
    assert bug_findings(proto, last)
    assert not bug_findings(proto, releases()[-1])


def pooled(x, kernel, stride, pads, reduce, counts_padding):
    """As ONNX defines ceil_mode from opset 22 on."""
    padded = np.pad(x.astype(float), pads, constant_values=0 if counts_padding else np.nan)
    starts = range(0, min(len(padded) - kernel + stride, len(x) + pads[0]), stride)
    return np.float32([reduce(padded[start : start + kernel]) for start in starts])


@pytest.mark.parametrize("size", [6, 7, 8])
@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("kernel", "stride", "pads"), [(3, 2, (0, 0)), (2, 2, (0, 1)), (3, 3, (1, 1)), (1, 3, (0, 0))])
@pytest.mark.parametrize(("op", "counts_padding"), [("MaxPool", 0), ("AveragePool", 0), ("AveragePool", 1)])
def test_a_pool_that_rounds_up(op, counts_padding, kernel, stride, pads, is_open, size):
    more = ", count_include_pad = 1" * counts_padding
    node = f"y = {op}<kernel_shape = [{kernel}], strides = [{stride}], pads = {list(pads)}, ceil_mode = 1{more}>(x)"
    result = retargeted(
        model(f"(float[1,1,{'n' if is_open else size}] x) => (float[1,1,m] y) {{ {node} }}", 22), "1.16"
    )
    x = floats(1, 1, size)
    wanted = pooled(x[0, 0], kernel, stride, pads, np.nanmax if op == "MaxPool" else np.nanmean, counts_padding)
    assert_close(run(result, x=x)[0][0, 0], wanted)
    assert not bug_findings(result, "1.16")


@pytest.mark.parametrize(("op", "function"), [("SumSquare", np.square), ("L2", np.abs), ("Max", np.copy)])
def test_a_reduction_over_no_axes(op, function):
    result = retargeted(
        model(f"(float[n] x) => (float[n] y) {{ y = Reduce{op}<noop_with_empty_axes = 1>(x) }}"), "1.20"
    )
    assert f"Reduce{op}" not in op_types(result.graph)
    assert_close(run(result, x=floats(5))[0], function(floats(5)))


def test_a_bug_inside_a_function_is_seen_and_other_functions_stay():
    text = """(float[n,4] x) => (float[n,4] y) { y = local.Norm(x, s) }
    <domain: "local", opset_import: ["" : 18]> Norm (a, s) => (b) { b = LayerNormalization(a, s, s) }"""
    assert len(retargeted(model(text, s=(4,)), "1.20").functions) == 1
    result = retargeted(model(text, s=np.float32([2])), "1.20")
    assert not bug_findings(result, "1.20")
    x = floats(3, 4)
    assert_close(run(result, x=x)[0], (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * 2 + 2)


def test_what_depends_on_a_size_is_a_warning_and_a_usual_pool_is_no_fault():
    def severities(size, settings):
        node = f"y = MaxPool<strides = [2], ceil_mode = 1, {settings}>(x)"
        return [
            each.severity
            for each in bug_findings(model(f"(float[1,1,{size}] x) => (float[1,1,m] y) {{ {node} }}"), "1.16")
        ]

    assert severities(6, "kernel_shape = [2], pads = [0, 1]") == ["error"]
    assert severities("n", "kernel_shape = [2], pads = [0, 1]") == ["warning"]
    assert severities(7, "kernel_shape = [2], pads = [0, 1]") == []
    assert severities("n", "kernel_shape = [3]") == []
