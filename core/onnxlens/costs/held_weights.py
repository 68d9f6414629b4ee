"""The weights that nodes hold in attributes or in files of their own, and those that unknown ops may hide."""

from __future__ import annotations

import math
from pathlib import Path

from onnx import AttributeProto

from onnxlens.costs.counter import MacCounter
from onnxlens.model.dtypes import is_float
from onnxlens.model.graph import Node, Weight
from onnxlens.model.storage import Model
from onnxlens.shapes.node_view import NodeView
from onnxlens.support import ledger
from onnxlens.support.errors import ModelError, Unknown
from onnxlens.support.records import Guard

_PLAIN_SETTING_BYTES = 128  # above this, an attribute is more than strides or a mode


class HeldWeights:
    """What has been found so far, and which totals may lack something."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.by_node: dict[Node, tuple[int, int]] = {}
        """The parameters and the bytes in a node's attributes."""
        self.files: dict[Path, int] = {}
        self.lacks_files = False
        self.hides_parameters = False
        self.hides_bytes = False

    def note(self, node: Node, view: NodeView, counter: MacCounter) -> None:
        """Count what the op's counter says that it holds."""
        if counter.weight_attributes:
            sizes = [_measured(each) for each in node.attributes if each.name in counter.weight_attributes]
            self.by_node[node] = sum(count for count, _ in sizes), sum(size for _, size in sizes)
        if counter.side_files:
            with Guard(counter, answers=(Unknown,)):
                names = list(map(str, counter.side_files(view)))
            for name in names:
                self._note_file(name)

    def suspect(self, node: Node, view: NodeView, counter: MacCounter | None) -> None:
        """An op that is not understood may pack its weights into integers, or keep them anywhere."""
        counted = counter.weight_attributes if counter else ()
        holds = any(_may_be_a_weight(each) for each in node.attributes if each.name not in counted)
        stored = (tensor.weight for tensor in view.inputs if tensor and tensor.weight)
        packs = any(not is_float(weight.dtype) and math.prod(weight.shape) > 8 for weight in stored)
        self.hides_bytes |= holds or bool(counter and counter.side_files)
        self.hides_parameters |= self.hides_bytes or packs

    def _note_file(self, name: str) -> None:
        try:
            file = self._model.data_file(name)
            ledger.reads([file])
            self.files[file] = file.stat().st_size if self._model.path else 0
            self.lacks_files |= self._model.path is None
        except (OSError, ModelError):
            self.lacks_files = True


def _measured(attribute: AttributeProto) -> tuple[int, int]:
    """Floats are parameters. Integers and text are taken to be indices and labels, as in stored tensors."""
    tensors = [attribute.t] if attribute.HasField("t") else attribute.tensors
    weights = [Weight(attribute.name, tensor) for tensor in tensors]
    parameters = len(attribute.floats) + sum(math.prod(weight.shape) for weight in weights if is_float(weight.dtype))
    plain = 4 * len(attribute.floats) + 8 * len(attribute.ints) + len(attribute.s) + sum(map(len, attribute.strings))
    return parameters, plain + sum(weight.stored_bytes for weight in weights)


def _may_be_a_weight(attribute: AttributeProto) -> bool:
    parameters, size = _measured(attribute)
    return parameters > 0 or size > _PLAIN_SETTING_BYTES or attribute.HasField("sparse_tensor")
