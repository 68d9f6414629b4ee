"""What keeps a release of ONNX Runtime from loading a model: the one that the user named, or else the newest."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from weakref import WeakKeyDictionary

from onnxlens.api import Fault, Fix, LintRule, Obstacle, ReadOnlyModel, obstacles, releases
from onnxlens_builtin.lint.validity import malformed_names

_KINDS = {"too-new": ("ir-version", "opset"), "no-kernel": ("no-kernel",), "unknown-op": ("unknown-op",)}

_found: WeakKeyDictionary[ReadOnlyModel, list[Obstacle]] = WeakKeyDictionary()  # three rules share one search


def _obstacles(kinds: tuple[str, ...], model: ReadOnlyModel) -> Iterator[Fault]:
    release = model.ort_version or releases()[-1]
    if model not in _found:
        found = obstacles(model, release)
        malformed = malformed_names(model) if any(each.node for each in found) else set()
        _found[model] = [each for each in found if each.node not in malformed]
    fix = Fix("retarget", {"ort_version": release}, certain=False)
    return (Fault(each.message, each.node, fix=fix) for each in _found[model] if each.kind in kinds)


RULES = [LintRule(name=name, severity="error", find=partial(_obstacles, kinds)) for name, kinds in _KINDS.items()]
