"""Dropout and BatchNormalization that were exported in training mode."""

from __future__ import annotations

from copy import copy

from onnx import NodeProto

from onnxlens.api import Array, Editor, GraphEditor, attributes
from onnxlens_builtin.transforms.rewriting import optional_input, set_attributes

RATIO, TRAINING_MODE = 1, 2
"""Dropout's inputs."""
MEAN, VARIANCE = 3, 4
"""BatchNormalization's inputs."""


def are_learnt(mean: Array | None, variance: Array | None) -> bool:
    """Whether these are running statistics. A norm that keeps none is exported with zeros and ones in their place."""
    if mean is None or variance is None:
        return False
    return bool(mean.any() or (variance != 1).any())


def leave_training_mode(editor: Editor) -> None:
    """As `model.eval()` before the export would have."""
    for graph in editor.graphs():
        for node in graph.nodes("Dropout"):
            _stop_dropping(graph, node)
        for node in graph.nodes("BatchNormalization"):
            if attributes(node).get("training_mode") or any(node.output[1:]):
                _use_running_statistics(graph, node)


def _stop_dropping(graph: GraphEditor, node: NodeProto) -> None:
    if not optional_input(node, TRAINING_MODE):
        return
    is_on = graph.constant(node.input[TRAINING_MODE])
    if is_on is None:
        graph.editor.left(node, "an input decides its mode")
    elif is_on.any():
        new = copy(node)
        del new.input[RATIO:]
        graph.replace(node, [new])
        graph.editor.changed("Dropout turned off")


def _use_running_statistics(graph: GraphEditor, node: NodeProto) -> None:
    if not are_learnt(graph.constant(node.input[MEAN]), graph.constant(node.input[VARIANCE])):
        graph.editor.left(node, "it has no running statistics")
    elif any(map(graph.is_used, node.output[1:])):
        graph.editor.left(node, "the statistics that it updates are used")
    else:
        new = copy(node)
        del new.output[1:]
        set_attributes(new, training_mode=None)
        graph.replace(node, [new])
        graph.editor.changed("BatchNormalization set to its running statistics")
