"""Layers that still behave as in training."""

from __future__ import annotations

from collections.abc import Iterator

from onnxlens.api import Fault, Fix, LintRule, NodeView, ReadOnlyModel
from onnxlens_builtin.transforms.strip.training import MEAN, RATIO, TRAINING_MODE, VARIANCE, are_learnt

_TURN_OFF = Fix("strip", {"training": True}, verified=False, certain=False)


def _training_mode(model: ReadOnlyModel) -> Iterator[Fault]:
    for node in filter(_drops, model.nodes("Dropout")):
        yield Fault("Dropout is on, so values are zeroed at random and each run differs.", node.name, fix=_TURN_OFF)
    for node in model.nodes("BatchNormalization"):
        if not node.attr("training_mode", 0) and not any(node.output_names[1:]):
            continue
        message = "BatchNormalization uses the statistics of each batch, so a sample's result depends on the others."
        if are_learnt(node.contents(MEAN), node.contents(VARIANCE)):
            yield Fault(message, node.name, fix=_TURN_OFF)
        elif not _is_an_instance_norm(model, node):
            yield Fault(f"{message} It has no running statistics to use.", node.name)


def _drops(node: NodeView) -> bool:
    """A mode that an input decides is the caller's choice."""
    is_on = node.contents(TRAINING_MODE) if node.has_input(TRAINING_MODE) else None
    ratio = node.contents(RATIO) if node.has_input(RATIO) else None
    return is_on is not None and bool(is_on.any()) and (ratio is None or bool(ratio.any()))


def _is_an_instance_norm(model: ReadOnlyModel, node: NodeView) -> bool:
    """Exporters write instance and layer norms as a batch norm over a Reshape to a batch of one."""
    shape = node.input(0).shape
    is_reshaped = any(node.input_names[0] in other.output_names for other in model.nodes("Reshape"))
    return is_reshaped and shape is not None and shape[:1] == (1,)


RULES = [LintRule(name="training-mode", severity="warning", find=_training_mode)]
