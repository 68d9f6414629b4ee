"""What keeps a release of ONNX Runtime from running a model: the one that the user named, or else the newest."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from weakref import WeakKeyDictionary

from onnxlens.api import Fault, Fix, LintRule, Obstacle, ReadOnlyModel, Release, obstacles, releases, typed_nodes
from onnxlens_builtin.lint.validity import TO_FLOAT32, malformed_names
from onnxlens_builtin.release_bugs import Reach, Site, bugs_at, ops_with_bugs

_KINDS = {"too-new": ("ir-version", "opset"), "no-kernel": ("no-kernel",), "unknown-op": ("unknown-op",)}

_found: WeakKeyDictionary[ReadOnlyModel, list[Obstacle]] = WeakKeyDictionary()  # three rules share one search


def _obstacles(kinds: tuple[str, ...], model: ReadOnlyModel) -> Iterator[Fault]:
    release = model.ort_version or releases()[-1]
    if model not in _found:
        found = obstacles(model, release)
        malformed = malformed_names(model) if any(each.node for each in found) else set()
        _found[model] = [each for each in found if each.node not in malformed]
    fix = Fix("retarget", {"ort_version": release}, certain=False)
    own = [each for each in _found[model] if each.kind in kinds]
    wide = _in_other_floats(model) if any(each.kind == "no-kernel" for each in own) else set()
    return (Fault(each.message, each.node, fix=TO_FLOAT32 if each.node in wide else fix) for each in own)


def _in_other_floats(model: ReadOnlyModel) -> set[str]:
    """The nodes that no Cast around them can mend, or that would each need some."""
    return {node.name for node in typed_nodes(model.proto) if {"float64", "bfloat16"}.intersection(node.inputs)}


def _bugs(wanted: Reach, model: ReadOnlyModel) -> Iterator[Fault]:
    release = Release(model.ort_version or releases()[-1])
    ops = ops_with_bugs(release)
    if not ops:
        return
    makers = {name: node.op_type for node in model.nodes() for name in node.output_names}
    fix = Fix("retarget", {"ort_version": release.name}, certain=False)
    when = "This {} will fail or be wrong" if wanted == "always" else "This {} will be wrong for some inputs"
    for node in model.nodes(*ops):
        settings = {name: node.attr(name) for name in node.attribute_names}
        made_by = list(map(makers.get, node.input_names))
        site = Site(node.op_type, node.opset, settings, node.inputs, made_by, node.output_names)
        for bug, reach in bugs_at(site, release):
            if reach == wanted:
                yield Fault(f"{when.format(node.op_type)}: {release} {bug.effect}.", node.name, fix=fix)


RULES = [
    *(LintRule(name=name, severity="error", find=partial(_obstacles, kinds)) for name, kinds in _KINDS.items()),
    LintRule(name="runtime-bug", severity="error", find=partial(_bugs, "always")),
    LintRule(name="runtime-risk", severity="warning", find=partial(_bugs, "at times")),
]
