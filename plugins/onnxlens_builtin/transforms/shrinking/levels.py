"""What the transforms share that keep a part of a model's MACs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from onnxlens.api import Editor, GoalOptions, read_amount
from onnxlens_builtin.transforms.transformer.attention import Attention
from onnxlens_builtin.transforms.transformer.blocks import Block

WHOLE = "the whole model"
NO_BLOCKS = "no transformer block was found in its main graph (quantizing and fusing hide them, so do those later)"

_KEEP = "Keep this share of the blocks' MACs, such as 50%. By default, as little as the limits allow."


@dataclass(frozen=True)
class LevelOptions(GoalOptions):
    keep: str | None = field(default=None, metadata={"help": _KEEP, "metavar": "SHARE"})

    def __post_init__(self) -> None:
        if self.keep is not None and not 0 < self.share <= 1:
            raise ValueError(f"--keep takes a share above 0 and up to 100%, such as 50% or 0.5, not '{self.keep}'.")

    @property
    def share(self) -> float:
        """0 if none is given."""
        amount = read_amount(self.keep)
        scales = {"percent": 100, "bare": 1}
        return float(amount.value / scales[amount.kind]) if amount and amount.kind in scales else 0

    def shrink(self, editor: Editor, to: Callable[[float], Editor]) -> None:
        """To the share that is asked for, or else as far as the goal allows."""
        if self.share:
            editor.adopt(to(self.share))
        else:
            editor.runs.shrink_within_goal(editor, to)


def layer_numbers(blocks: Sequence[Block]) -> dict[str, int]:
    """By each block's total. A layer is an attention and what follows it, and the first is 1."""
    numbers: dict[str, int] = {}
    count = 0
    for block in blocks:
        count += isinstance(block.layer, Attention) or not count
        numbers[block.total] = count
    return numbers


def transformer_share(macs: Mapping[str, float]) -> float:
    """Of the MACs, those in products, if the model has the ops of a transformer."""
    attends = not macs.keys().isdisjoint(["Softmax", "Attention"])
    normalises = not macs.keys().isdisjoint(["LayerNormalization", "RMSNormalization", "ReduceMean"])
    return macs["MatMul"] + macs["Gemm"] if attends and normalises else 0
