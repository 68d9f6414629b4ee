"""The hooks that a plugin may implement. Each takes no arguments and yields records."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from onnxlens.answers.task import Task
    from onnxlens.costs.counter import MacCounter
    from onnxlens.costs.latency import LatencyModel
    from onnxlens.editing.transform import Transform
    from onnxlens.providers.checker import EpChecker
    from onnxlens.reporting.analysis import Analysis
    from onnxlens.reporting.lint_rule import LintRule
    from onnxlens.reporting.report import Formatter
    from onnxlens.shapes.roles import AxisRoles
    from onnxlens.shapes.rule import ShapeRule
    from onnxlens.shapes.samples import SampleReader
    from onnxlens.support.records import Record


PROJECT = "onnxlens"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def onnxlens_mac_counters() -> Iterable[MacCounter]:
    """Say what ops cost, or that they are free. An op that nobody claims is uncounted."""
    return ()


@hookspec
def onnxlens_shape_rules() -> Iterable[ShapeRule]:
    """Say what shapes ops produce. For an op without a rule, onnx's own inference is asked."""
    return ()


@hookspec
def onnxlens_axis_roles() -> Iterable[AxisRoles]:
    """Say what open axes are for, by their names, so that realistic sizes are chosen for them."""
    return ()


@hookspec
def onnxlens_sample_readers() -> Iterable[SampleReader]:
    """Turn a kind of file into a model's inputs, for `--inputs`. An outside reader wins a suffix from a built-in."""
    return ()


@hookspec
def onnxlens_tasks() -> Iterable[Task]:
    """Say what a model's answer is, and how two answers are scored, wherever models are judged."""
    return ()


@hookspec
def onnxlens_transforms() -> Iterable[Transform]:
    """Add rewrites for `onnxlens transform` and `onnxlens advise`."""
    return ()


@hookspec
def onnxlens_ep_checkers() -> Iterable[EpChecker]:
    """Say which nodes an execution provider accepts, for `--ep`."""
    return ()


@hookspec
def onnxlens_formatters() -> Iterable[Formatter]:
    """Add formats for `--format` and `-o`."""
    return ()


@hookspec
def onnxlens_latency_models() -> Iterable[LatencyModel]:
    """Add classes of kernels, which `onnxlens calibrate` times and `--device` estimates by."""
    return ()


@hookspec
def onnxlens_analyses() -> Iterable[Analysis]:
    """Add commands that work from a model's costs."""
    return ()


@hookspec
def onnxlens_lint_rules() -> Iterable[LintRule]:
    """Add kinds of fault for `onnxlens lint` to find."""
    return ()


RECORDS = {
    "onnxlens_mac_counters": "onnxlens.costs.counter:MacCounter",
    "onnxlens_shape_rules": "onnxlens.shapes.rule:ShapeRule",
    "onnxlens_axis_roles": "onnxlens.shapes.roles:AxisRoles",
    "onnxlens_sample_readers": "onnxlens.shapes.samples:SampleReader",
    "onnxlens_tasks": "onnxlens.answers.task:Task",
    "onnxlens_transforms": "onnxlens.editing.transform:Transform",
    "onnxlens_ep_checkers": "onnxlens.providers.checker:EpChecker",
    "onnxlens_formatters": "onnxlens.reporting.report:Formatter",
    "onnxlens_latency_models": "onnxlens.costs.latency:LatencyModel",
    "onnxlens_analyses": "onnxlens.reporting.analysis:Analysis",
    "onnxlens_lint_rules": "onnxlens.reporting.lint_rule:LintRule",
}
"""What each hook yields. A command imports only the kinds that it asks for."""


def record_type(hook: str) -> type[Record]:
    """The class of what a hook yields."""
    module, _, name = RECORDS[hook].partition(":")
    kind: type[Record] = getattr(import_module(module), name)
    return kind
