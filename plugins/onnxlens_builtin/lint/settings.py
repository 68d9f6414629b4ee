"""Attributes that suit their op's schema, and that ONNX Runtime refuses when it loads the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import ge
from typing import Any

from onnx import ModelProto, NodeProto

from onnxlens.api import Fault, attributes, graphs_in

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_PADDING = {"auto_pad": ("", "NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID")}
_COORDINATES = """
    align_corners asymmetric half_pixel half_pixel_symmetric pytorch_half_pixel tf_crop_and_resize tf_half_pixel_for_nn
"""
_CHOICES: Mapping[str, Mapping[str, tuple[object, ...]]] = {
    **dict.fromkeys((*_POOLS, *_CONVOLUTIONS), _PADDING),
    "DepthToSpace": {"mode": ("CRD", "DCR")},
    "GridSample": {"mode": ("cubic", "linear", "nearest")},
    "LpNormalization": {"p": (1, 2)},
    "Pad": {"mode": ("constant", "edge", "reflect", "wrap")},
    "Resize": {
        "coordinate_transformation_mode": tuple(_COORDINATES.split()),
        "mode": ("cubic", "linear", "nearest"),
        "nearest_mode": ("", "ceil", "floor", "round_prefer_ceil", "round_prefer_floor"),
    },
}
_OLD_GRID_SAMPLE = {"mode": ("bicubic", "bilinear", "nearest")}
_GRID_SAMPLE_RENAMED = 20  # opsets
_SPLIT_COUNTS_OUTPUTS = 18


def refused_settings(proto: ModelProto) -> Iterator[Fault]:
    """In the main graph and its subgraphs."""
    opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), 0)
    for node in (node for graph in graphs_in(proto.graph) for node in graph.node if not node.domain):
        if node.op_type in (*_CHOICES, "GRU", "LRN", "LSTM", "RNN", "Split") and (fault := _fault(node, opset)):
            name = node.name or next(iter(node.output), node.op_type)
            yield Fault(f"This {node.op_type} {fault}, so the model will not load.", name)


def _fault(node: NodeProto, opset: int) -> str | None:
    settings = attributes(node)
    is_old_grid_sample = node.op_type == "GridSample" and opset < _GRID_SAMPLE_RENAMED
    for name, choices in (_OLD_GRID_SAMPLE if is_old_grid_sample else _CHOICES.get(node.op_type, {})).items():
        if name in settings and settings[name] not in choices:
            return f"has no {name} '{settings[name]}' in opset {opset}"
    return _clash(node, settings, opset)


def _clash(node: NodeProto, settings: Mapping[str, Any], opset: int) -> str | None:
    op_type = node.op_type
    if op_type in _POOLS and any(map(ge, settings.get("pads", ()), 2 * list(settings.get("kernel_shape", ())))):
        return "pads by a whole window"
    if op_type in _CONVOLUTIONS and "pads" in settings and settings.get("auto_pad", "") not in ("", "NOTSET"):
        return "has both auto_pad and pads"
    if op_type == "Resize" and settings.get("antialias") and settings.get("mode", "nearest") == "nearest":
        return "asks for antialias with the nearest pixel"
    if op_type == "LRN" and settings.get("size", 1) % 2 == 0:
        return "has an even size"
    if op_type in ("GRU", "LSTM", "RNN") and "hidden_size" not in settings:
        return "has no hidden_size"
    if op_type == "Split" and opset >= _SPLIT_COUNTS_OUTPUTS and not (any(node.input[1:]) or "num_outputs" in settings):
        return "has neither split nor num_outputs"
    return None
