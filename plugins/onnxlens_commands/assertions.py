"""The assertions that `onnxlens.testing` offers. They call the commands, so they live above them."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, helper, parser

import onnxlens
from onnxlens.algebra.dims import substitute
from onnxlens.editing.transform import Transform
from onnxlens.given import Given
from onnxlens.model.dtypes import dtype_name
from onnxlens.model.flatten import flattened, forget_shapes
from onnxlens.model.load import ModelSource, load
from onnxlens.model.save import in_memory
from onnxlens.providers.offer import OfferedNode
from onnxlens.readonly import ReadOnlyModel
from onnxlens.registry import Registry
from onnxlens.reporting.lint_rule import Fault
from onnxlens.reporting.report import Report
from onnxlens.runtime.feeds import feeds
from onnxlens.runtime.session import Session
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import Unknown, UsageError, unknown_name
from onnxlens.support.progress import no_progress
from onnxlens_commands.estimate.estimator import fused, total_terms
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import Goal
from onnxlens_commands.judge.judge import Judge
from onnxlens_commands.lint.mending import faults_of
from onnxlens_commands.lint.several import lint_several
from onnxlens_commands.providers.choice import Ep, choose_providers


def _expect(holds: object, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def assert_counter(
    model: ModelSource, macs: int, *, dims: Mapping[str, int] | None = None, registry: Registry | None = None
) -> None:
    """The model costs `macs` at these sizes, and its formula with the sizes left open gives the same."""
    for bound, how in (dims, "at fixed sizes"), (None, "from the formula"):
        report = onnxlens.cost(model, dims=bound, registry=registry)
        _expect(report.complete, f"Uncounted {how}: {report.uncounted}")
        sizes = {s.name: (dims or {}).get(s.label, (dims or {}).get(s.name)) for s in report.symbols}
        counted = substitute(report.macs, {name: size for name, size in sizes.items() if size is not None})
        _expect(counted == macs, f"Expected {macs} MACs, but got {counted} {how}")


def assert_shape_rule(
    model: ModelSource,
    *,
    dims: Mapping[str, int] | None = None,
    values: Mapping[str, Any] | None = None,
    registry: Registry | None = None,
) -> None:
    """Every value has the type and shape that it has in ONNX Runtime, as a number and as a formula.

    For the runtime to run a custom op, the model must define it as a local function.
    """
    sized = SizedModel.open(model, given := Sizes.of(dims, None, values), registry or Registry())
    view, first = sized.view, sized.inference
    sizes = {**first.constraints.table.settled, **next(sized.small_sizes())}
    names = [name for node in view.graph.nodes for name in node.outputs if name]
    exposed = flattened(view, lambda _, proto: forget_shapes(proto))
    del exposed.proto.graph.output[:]
    for name in names:
        exposed.proto.graph.output.add(name=name)
    with Session(exposed) as session:
        results = session.run(next(feeds(first.inputs, given, sizes)))
    for inference in first, sized.at(replace(given, dims={})).inference:
        known = {
            n: size
            for n, size in sizes.items()
            if getattr(inference.constraints.table.symbols.get(n), "origin", "") == "input"
        }
        for name, real in results.items():
            tensor = inference.body.scope.tensors[name]
            _expect(tensor.is_known, f"'{name}' is hidden by {tensor.hidden_by}")
            if isinstance(real, np.ndarray):
                _compare(name, tensor.dtype, [substitute(size, known) for size in tensor.shape or ()], real)


def _compare(name: str, dtype: str | None, shape: list[Any], real: Any) -> None:
    agrees = len(shape) == real.ndim and all(
        type(a) is not int or a == b for a, b in zip(shape, real.shape, strict=True)
    )
    _expect(agrees, f"'{name}' is inferred as {shape}, but is {list(real.shape)} in ONNX Runtime")
    real_type = dtype_name(helper.np_dtype_to_tensor_dtype(real.dtype))
    _expect(dtype == real_type, f"'{name}' is inferred as {dtype}, but is {real_type} in ONNX Runtime")


def assert_transform(model: ModelSource, transform: str | Transform, **arguments: Any) -> ModelProto:
    """It changes the model, keeps the outputs, leaves its input alone, and changes nothing a second time.

    The arguments are those of `onnxlens.transform`. Returns the transformed model.
    """
    original = in_memory(load(model))
    before = original.SerializeToString()
    try:
        report = onnxlens.transform(original, transform, **arguments)
    except onnxlens.VerificationError as error:
        raise AssertionError(f"The result is not equivalent:\n{error.report}") from error
    _expect(report.verification.status in ("verified", "unchanged"), f"Not verified. {report.verification.reason}")
    _expect(original.SerializeToString() == before, "The input was changed")
    result = report.to_proto()
    _expect(result != original, f"Nothing changed, so nothing was tested:\n{report}")
    _expect(report.applied[0].changes, "The model changed, but `editor.changed` was not called")
    still_open = {
        name
        for symbol in onnxlens.cost(result, registry=arguments.get("registry")).symbols
        for name in (symbol.name, symbol.label)
    }
    dims = {name: size for name, size in (arguments.get("dims") or {}).items() if name in still_open}
    again = onnxlens.transform(result, transform, **{**arguments, "dims": dims, "verify": False})
    _expect(again.to_proto() == result and not again.applied[0].changes, "A second application changes the model")
    return result


def assert_checker(
    model: ModelSource, ep: Ep, *, ep_options: Mapping[str, Any] | None = None, registry: Registry | None = None
) -> dict[str, str]:
    """Each node, as written, is accepted or refused with a reason. Returns the reasons by node."""
    registry = registry or Registry()
    faults = []
    (provider,) = choose_providers(ep, ep_options or {}, None, registry.ep_checkers)

    if (check := provider.checker.check) is None:
        raise UsageError(f"{provider.checker.name} is live, so it has no `check` to test. Use `onnxlens.partition`.")

    def watched(node: OfferedNode, options: Any) -> str | None:
        try:
            reason = check(node, options)
        except Exception as error:
            faults.append(f"it raised {error!r} on '{node.name}'")
            return "fault"
        if reason is not None and not (isinstance(reason, str) and reason.strip()):
            faults.append(f"it gave {reason!r} for '{node.name}', which is neither None nor a reason")
        return reason

    checker = replace(provider.checker, check=watched)
    report = onnxlens.partition(model, checker, ep_options=ep_options, optimize=False, registry=registry)
    _expect(not faults, f"The checker is faulty: {'; '.join(faults[:3])}")
    return {rejection.node: rejection.reason for rejection in report.providers[0].rejected}


def assert_formatter(name: str, *, registry: Registry | None = None) -> None:
    """It renders every kind of report as text, also empty, partial and symbolic ones."""
    registry = registry or Registry()
    if name not in registry.formatters:
        raise unknown_name("format", name, registry.formatters)
    for report in _sample_reports(registry):
        text = registry.formatters[name].render(report)
        _expect(isinstance(text, str) and text.strip(), f"It gave {text!r:.40} for a {report.kind} report")


def assert_analysis(model: ModelSource, name: str, **arguments: Any) -> Report:
    """Its report is the same twice, is plain JSON, and renders in every format. Arguments are as for `analyse`."""
    report = onnxlens.analyse(model, name, **arguments)
    registry = arguments.get("registry") or Registry()
    _expect(report.data() == onnxlens.analyse(model, name, **arguments).data(), "A second run gives another report")
    _expect(json.loads(report.render("json")) == report.data(), "Its data is not plain JSON")
    for format in registry.formatters:
        _expect(report.render(format, registry=registry).strip(), f"It renders as nothing in {format}")
    return report


def assert_lint_rule(
    name: str, faulty: ModelSource, healthy: ModelSource, *, registry: Registry | None = None
) -> list[Fault]:
    """It finds a fault in one model and none in the other, and each of its fixes mends. Returns the faults."""
    registry = registry or Registry()
    if name not in registry.lint_rules:
        raise unknown_name("rule", name, registry.lint_rules)

    def faults_in(model: ModelSource) -> list[Fault]:
        try:
            return faults_of(registry.lint_rules[name], ReadOnlyModel(SizedModel.open(model, Sizes(), registry)))
        except Unknown as error:
            raise AssertionError(f"It gave no answer: {error}") from error

    faults = faults_in(faulty)
    _expect(faults, "It finds nothing in the faulty model")
    _expect(not (alarms := faults_in(healthy)), f"It has a false alarm on the healthy model: {alarms}")
    for fix in {repr(fault.fix): fault.fix for fault in faults if fault.fix}.values():
        result = onnxlens.transform(faulty, fix.transform, options=fix.options, verify=fix.verified, registry=registry)
        left = [fault for fault in faults_in(result.to_proto()) if fault.fix]
        _expect(not left, f"After {fix.transform}, it still finds {left}")
    return faults


def assert_task(
    name: str, model: ModelSource, damaged: ModelSource, inputs: Samples, *, registry: Registry | None = None
) -> None:
    """A model passes against itself with no loss. A damaged one misses a default limit, and has a smooth loss."""
    original = Given.of({"inputs": inputs, "registry": registry}).open(model)
    for candidate, is_sound in (model, True), (damaged, False):
        with Judge(original, Focus(tasks=[name]), no_progress) as judge:
            verdict = judge.verdict(judge.original.beside(candidate).view, Goal())
        _expect((verdict.status == "verified") == is_sound, verdict.reason or "The damaged model passes")
        loss = verdict.answers.loss if verdict.answers else 0
        _expect((loss < 1e-9) == is_sound, f"The proxy gives {loss} for the {'same' if is_sound else 'damaged'} model")


def assert_latency_model(name: str, *, registry: Registry | None = None) -> None:
    """Its examples run, hold its kernels once they are fused, and vary enough to tell its terms apart."""
    registry = registry or Registry()
    rows = []
    if name not in registry.latency_models:
        raise unknown_name("latency model", name, registry.latency_models)
    for example in registry.latency_models[name].examples():
        model = SizedModel.open(example, Sizes(), registry)
        with Session(model.view.model) as session:
            session.run(next(feeds(model.inference.inputs, Sizes(), {})))
        rows.append({term: amount for (owner, term), amount in total_terms(fused(model))[0].items() if owner == name})
    terms = sorted({term for row in rows for term in row})
    _expect(terms, "No example holds a kernel of this class, once the runtime has fused it")
    matrix = np.array([[row.get(term, 0) for term in terms] for row in rows], float)
    rank = np.linalg.matrix_rank(matrix / np.maximum(abs(matrix).max(axis=0), 1))
    _expect(rank == len(terms), f"The examples vary in {rank} ways, which cannot tell apart {', '.join(terms)}")


def _sample_reports(registry: Registry) -> list[Report]:
    header = '<ir_version: 9, opset_import: ["" : 18, "com.example" : 1]> sample '
    symbolic, partial, empty = (
        parser.parse_model(header + graph)
        for graph in (
            "(float[n,2] x) => (float[n,2] y) <float[2,2] w = {1,2,3,4}> {m = MatMul(x, w) y = HardSigmoid(m)}",
            "(float[1,2] x) => (float[?,?] y) {u = com.example.Unknown(x) y = MatMul(u, u)}",
            "(float[1,2] x) => (float[1,2] x) {}",
        )
    )
    shared: dict[str, Any] = {"registry": registry}
    reports: list[Report] = [
        onnxlens.plugins(**shared),
        onnxlens.sweep(symbolic, "n", [1, 8], **shared),
        onnxlens.compare([symbolic, partial, "absent.onnx"], **shared),
        onnxlens.compare([], **shared),
        lint_several([symbolic, partial, "absent.onnx"], **shared),
        onnxlens.check_project(["absent.onnx"], config=os.devnull, **shared),
        onnxlens.diff(symbolic, symbolic, run=True, by="node", profile=True, seconds=0, **shared),
        onnxlens.profile(symbolic, seconds=0, **shared),
        onnxlens.optimize(symbolic, inputs=[{"x": [[n / 4, 0.5]]} for n in range(8)], seconds=1, **shared),
    ]
    for model in symbolic, partial, empty:
        fixed = {"shapes": {"x": [1, 2]}, **shared}
        with tempfile.TemporaryDirectory() as folder:
            reports.append(onnxlens.annotate(model, Path(folder) / "annotated.onnx", **shared))
            (saved := Path(folder) / "saved.json").write_text(onnxlens.cost(symbolic, **shared).render("json"))
            reports.append(onnxlens.diff(saved, model, **shared))
        reports += [
            onnxlens.cost(model, **shared),
            onnxlens.lint(model, **shared),
            onnxlens.partition(model, explain=True, **shared),
            onnxlens.transform(model, "fix-shapes", **fixed),
            onnxlens.advise(model, "nnapi", **shared),
            onnxlens.diff(symbolic, model, run=True, **shared),
            onnxlens.check(model, max={"macs": 1}, baseline=symbolic, max_increase={"parameters": "5%"}, **fixed),
            onnxlens.report(model, **shared),
        ]
    return reports
