"""What each input of a model for text is for."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence, Sized

from onnx import ModelProto, ValueInfoProto

from onnxlens.model.dtypes import dtype_name
from onnxlens.model.ends import ends_of
from onnxlens.model.storage import Array
from onnxlens.shapes.binding import declared_axes
from onnxlens_commands.generation.script import Ports

_ROLES = {
    "cache": r"past|cache(?!_position)",
    "other": r"decoder|encoder_|pixel",
    "mask": r"mask",
    "types": r"type|segment",
    "positions": r"position|^pos\b",
    "ids": r"",
}
"""An input has the first role whose pattern is in its name."""
_CACHE_RANK = 3


def input_role(name: str, dtype: str | None, shape: Sized | None) -> str:
    """One of "ids", "mask", "types", "positions", "cache", "flag" (whether to use the cache) and "other"."""
    role = next(role for role, pattern in _ROLES.items() if re.search(pattern, name, re.IGNORECASE))
    rank = None if shape is None else len(shape)
    if role == "cache":
        return "cache" if (rank or 0) >= _CACHE_RANK else "flag"
    return role if rank in (None, 1, 2) and (role == "mask" or "int" in str(dtype)) else "other"


def has_blank_caches(feed: Mapping[str, Array]) -> bool:
    """Whether it has caches, and nothing in them."""
    caches = [array for name, array in feed.items() if input_role(name, array.dtype.name, array.shape) == "cache"]
    return bool(caches) and not any(array.any() for array in caches)


def decoder_ports(files: Sequence[ModelProto], fixed: Container[str] = ()) -> Ports | None:
    """Of a decoder's one or two files. None unless it can be fed any number of tokens, step by step.

    `fixed` names the inputs whose values the user gave.
    """
    graphs = [file.graph for file in files]
    renamed = ends_of(files[0])["renamed"]
    stored = {tensor.name for graph in graphs for tensor in graph.initializer}
    inputs = {value.name: value for graph in reversed(graphs) for value in graph.input if value.name not in stored}
    outputs = {value.name: value for graph in graphs for value in graph.output}
    axes = {name: declared_axes(value) or [] for name, value in inputs.items()}
    roles = {name: input_role(renamed.get(name, name), _dtype(value), axes[name]) for name, value in inputs.items()}
    caches = _filling_outputs([name for name, role in roles.items() if role == "cache"], list(outputs), renamed)
    stepping = {name: role for name, role in roles.items() if role not in ("cache", "other")}
    scores = next((name for name in ("logits", *outputs) if name in outputs and name not in caches.values()), None)

    ids = [name for name, role in stepping.items() if role == "ids"]
    has_tokens = len(ids) == 1 and len(axes[ids[0]]) == 2 and (axes[ids[0]][0] == 1 or _is_open(axes[ids[0]][0]))
    can_grow = all(_is_open(axes[name][-1]) for name, role in stepping.items() if role != "flag")
    can_grow &= all(own and any(map(_is_open, axes[name][1:])) for name, own in caches.items())
    is_fed = all(name in fixed or "encoder_" in name for name, role in roles.items() if role == "other")
    is_fed &= all(_dtype(inputs[name]) == "bool" for name, role in stepping.items() if role == "flag")
    if not (has_tokens and can_grow and is_fed and scores and _is_of_tokens(outputs[scores])):
        return None
    return Ports(
        roles={name: (role, _dtype(inputs[name]), len(axes[name])) for name, role in stepping.items()},
        caches=caches,
        empty={name: [None if _is_open(axis) else int(axis or 0) for axis in axes[name]] for name in caches},
        scores=scores,
    )


def _dtype(value: ValueInfoProto) -> str:
    return str(dtype_name(value.type.tensor_type.elem_type))


def _is_open(axis: object) -> bool:
    return not isinstance(axis, int)


def _filling_outputs(pasts: Sequence[str], outputs: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """By cache, its output: by their first names or, failing that, in their order. Empty for one that has none."""
    by_first = {renamed.get(name, name): name for name in outputs}
    named = {past: next(filter(None, map(by_first.get, _spellings(renamed.get(past, past)))), "") for past in pasts}
    if any(named.values()) or len(pasts) != len(outputs) - 1:
        return named
    return dict(zip(pasts, outputs[1:], strict=True))


def _spellings(past: str) -> list[str]:
    return [past.replace(old, new) for old in ("past_key_values", "past") for new in ("present", "present_key_values")]


def _is_of_tokens(output: ValueInfoProto) -> bool:
    """A model that embeds texts may have a cache too."""
    return len(declared_axes(output) or "BTV") == 3 and not re.search("hidden|embed|feature", output.name)
