"""The hooks that a plugin may implement. Each takes no arguments and yields records."""

from __future__ import annotations

from collections.abc import Iterable

import pluggy

from onnxlens.costs.counter import MacCounter
from onnxlens.costs.latency import LatencyModel
from onnxlens.editing.transform import Transform
from onnxlens.providers.checker import EpChecker
from onnxlens.reporting.analysis import Analysis
from onnxlens.reporting.report import Formatter
from onnxlens.shapes.rule import ShapeRule
from onnxlens.support.records import Record

PROJECT = "onnxlens"
ENTRY_POINT_GROUP = "onnxlens.v1"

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


RECORDS: dict[str, type[Record]] = {
    "onnxlens_mac_counters": MacCounter,
    "onnxlens_shape_rules": ShapeRule,
    "onnxlens_transforms": Transform,
    "onnxlens_ep_checkers": EpChecker,
    "onnxlens_formatters": Formatter,
    "onnxlens_latency_models": LatencyModel,
    "onnxlens_analyses": Analysis,
}
"""What each hook yields."""
