"""Choosing sizes for symbols that the user left open: realistic ones to rank by, small ones to run at."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import chain

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.shapes.symbols import Symbol
from onnxlens.shapes.walk import Inference

_LENGTH = re.compile(r"seq|len|time|token|past|cache|frame|sample|phon", re.IGNORECASE)
_STATE = re.compile(r"state|^[hc]\d?$", re.IGNORECASE)
_TOTAL = re.compile(r"total_seq|past.*_seq.*_seq", re.IGNORECASE)  # a cache and as many new tokens again
_REALISTIC = {"batch": 1, "image": 224, "length": 128, "data": 256}
_SMALL = {"batch": 2, "image": 64, "length": 8, "data": 8}
_ALTERNATIVES = (256, 128, 48, 64, 32, 16, 8, 4, 2, 1, 512, 1024)


def realistic_sizes(inference: Inference) -> dict[str, int]:
    """A size for each open symbol, such as a real input would give it."""
    return _satisfying(inference, _REALISTIC)


def dynamic_inputs(inference: Inference) -> tuple[str, ...]:
    """The inputs whose shapes are not fixed."""
    return tuple(name for name, t in inference.inputs.items() if t.shape is None or not dims.is_static(t.shape))


def small_sizes(inference: Inference) -> Iterator[dict[str, int]]:
    """Sizes that meet the model's assumptions, smallest first; a model may need more than it shows."""
    for by_role in _SMALL, _REALISTIC, {**_REALISTIC, "length": 512}:
        yield _satisfying(inference, by_role)


def _satisfying(inference: Inference, by_role: Mapping[str, int]) -> dict[str, int]:
    """The usual sizes, with one of them or one kind moved if the model's assumptions need that."""
    roles = {name: _role(symbol, inference) for name, symbol in open_symbols(inference).items()}
    usual = {name: by_role[role] * (2 if _TOTAL.search(name) else 1) for name, role in roles.items()}
    of_inputs = [[name] for name, role in roles.items() if role != "data"]
    movable = [*of_inputs, *([name for name in roles if roles[name] == role] for role in by_role)]
    others = ({**usual, **dict.fromkeys(names, size)} for size in _ALTERNATIVES for names in movable)
    for free in chain([usual], others):
        for name, ceiling in inference.constraints.table.ceilings.items():
            if name in free and type(most := dims.substitute(inference.constraints.resolve(ceiling), free)) is int:
                free[name] = min(free[name], most)
        # A symbol that others decide, such as total = past + seq, follows them.
        sizes = {name: dims.substitute(inference.constraints.resolve(dims.symbol(name)), free) for name in free}
        if dims.is_static(sizes.values()) and inference.constraints.hold_at(sizes):
            return sizes
    return usual


def open_symbols(inference: Inference) -> dict[str, Symbol]:
    """The symbols of inputs that are not bound, and those from data that nothing else decides."""
    table, constraints = inference.constraints.table, inference.constraints
    return {
        name: symbol
        for name, symbol in table.symbols.items()
        if name not in table.settled and (symbol.origin == "input" or not constraints.rewrites(name))
    }


def _role(symbol: Symbol, inference: Inference) -> str:
    if symbol.origin == "data":
        return "data"
    if "batch" in symbol.label.lower():
        return "batch"
    shape, size = inference.inputs[symbol.source].shape or (), dims.symbol(symbol.name)
    if _LENGTH.search(symbol.label.removeprefix(symbol.source)) or size not in shape or len(shape) < 2:
        return "length"
    is_state = len(shape) == 3 and shape[1] == size and _STATE.search(symbol.source)  # [layers, batch, width]
    if is_state or _is_a_first_axis(size, inference):
        return "batch"
    return "image" if len(shape) >= 4 else "length"


def _is_a_first_axis(size: Dim, inference: Inference) -> bool:
    return any(tensor.shape and tensor.shape[0] == size for tensor in inference.inputs.values())
