"""The record by which a plugin gives an op its shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.records import OpRecord


@dataclass(frozen=True, kw_only=True)
class ShapeRule(OpRecord):
    """How an op's outputs follow from its inputs."""

    infer: Callable[[NodeView], Tensor | Sequence[Tensor]]
