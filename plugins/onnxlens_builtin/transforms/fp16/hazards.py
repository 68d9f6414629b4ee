"""Why a node must stay in float32."""

from __future__ import annotations

from enum import Enum

LARGEST = 65504.0
SMALLEST = 2.0**-14
"""Below this a number loses digits, and many devices flush it to 0."""


class Hazard(Enum):
    """With what the report says. The first three are traits of a value, which some ops pass on."""

    HUGE_CONSTANT = "it handles a constant beyond float16's range, such as a mask's"
    TINY_CONSTANT = "it handles a constant that would vanish, such as an epsilon"
    SIZES = "it is arithmetic on sizes or positions"
    OVERFLOW = "its values come near float16's limit of 65,504"
    UNDERFLOW = "its values would vanish in float16"
    RUNNING_SUM = "it is a running sum, which stalls in float16"
    NEVER_RAN = "no sample reaches it, so its ranges are not known"
    NO_FORM = "its schema has no float16 form, or is not ONNX's own"


_MOVING = "Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where"
CARRIERS = {
    Hazard.HUGE_CONSTANT: {*_MOVING.split(), "Add", "Cast", "CastLike", "Max", "Min", "Mul", "Neg", "Sub"},
    Hazard.TINY_CONSTANT: {*_MOVING.split(), "Add", "CastLike", "Clip", "Max", "Pow", "Reciprocal", "Sqrt"},
}
"""By trait of a value, the ops that pass it on, though the samples may not show that."""


def constant_trait(peak: float) -> Hazard | None:
    """Of a constant with this largest magnitude."""
    if not peak <= LARGEST:
        return Hazard.HUGE_CONSTANT
    return Hazard.TINY_CONSTANT if 0 < peak < SMALLEST else None
