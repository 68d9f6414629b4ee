"""What exporters call the axes of picture, language, speech and recurrent models."""

import re

from onnxlens.api import AxisRoles, OpenAxis, Role

_CACHE_AND_LENGTH = re.compile(r"total_seq|past.*_seq.*_seq", re.IGNORECASE)
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_LENGTH = re.compile(r"seq|len|time|token|past|cache|frame|sample|phon", re.IGNORECASE)
_STATE = re.compile(r"state|^[hc]\d?$", re.IGNORECASE)


def _role_of(axis: OpenAxis) -> Role | None:
    if "batch" in axis.label.lower():
        return "batch"
    if axis.label in ("height", "width"):
        return "image"
    if _LENGTH.search(axis.label.removeprefix(axis.input)):
        if _CACHE_AND_LENGTH.search(axis.label):
            return "cache and length"
        return "cache" if _CACHE.search(axis.label) else "length"
    if _CACHE.search(axis.input) and axis.position:
        return "cache"
    is_state = axis.rank == 3 and axis.position == 1 and _STATE.search(axis.input)  # [layers, batch, width]
    return "batch" if is_state else None


AXIS_ROLES = AxisRoles(name="exporters", role_of=_role_of)
