"""The module that a node came from, as far as its exporter recorded it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from onnx import StringStringEntryProto

TOP_LEVEL = "(top level)"

_DYNAMO_SCOPES = "pkg.torch.onnx.name_scopes"
_MAX_DEPTH = 8

_shared = lru_cache(maxsize=1 << 10)  # a module has many nodes


def module_path(name: str, metadata: Iterable[StringStringEntryProto]) -> tuple[str, ...]:
    """Such as ("encoder", "layer.0", "attention"), for the node `/encoder/layer.0/attention/MatMul`."""
    for entry in metadata:
        if entry.key == _DYNAMO_SCOPES:
            return _path_in_scopes(str(entry.value))
    return _path_in_name(name.rpartition("/")[0])


@_shared
def _path_in_scopes(scopes: str) -> tuple[str, ...]:
    modules = re.findall(r"'([^']*)'", scopes)[:-1]  # the last scope is the op itself
    return tuple(re.findall(r"[^.]+(?:\.\d+\b)*", modules[-1])) if modules else ()


@_shared
def _path_in_name(prefix: str) -> tuple[str, ...]:
    return tuple(filter(None, prefix.split("/")))


def module_name(path: Sequence[str], depth: int) -> str:
    """The first levels of a path, as one name."""
    return "/".join(path[:depth]) or TOP_LEVEL


def telling_depth(paths: Sequence[tuple[str, ...]], weights: Sequence[int]) -> int:
    """The shallowest depth at which no module holds over half of the weight."""
    deepest = min(max(map(len, paths), default=1), _MAX_DEPTH)
    for depth in range(1, deepest):
        held: Counter[tuple[str, ...]] = Counter()
        for path, weight in zip(paths, weights, strict=True):
            if len(path) > depth:
                held[path[:depth]] += weight
        if 2 * max(held.values(), default=0) <= sum(weights):
            return depth
    return max(deepest, 1)
