"""What one release does with one node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from onnx import ModelProto, NodeProto, helper

from onnxlens.model.graph import opset_versions
from onnxlens.support.errors import UsageError
from onnxlens.support.text import plural
from onnxlens_commands.releases.table import (
    OpVersion,
    Types,
    limits,
    op_version,
    release_number,
    releases,
    releases_with_bug,
)
from onnxlens_commands.releases.types import TypedNode, typed_body


@dataclass(frozen=True)
class Obstacle:
    """Why a release of ONNX Runtime does not load a model."""

    kind: Literal["ir-version", "opset", "unknown-op", "no-kernel"]
    node: str | None
    """None if it is the model as a whole."""
    release: str
    reason: str
    """Such as "it has no op Gelu at opset 17". It does not name the node."""

    @property
    def message(self) -> str:
        """A sentence that says what will happen."""
        return f"ONNX Runtime {self.release} will not load the model: {self.reason}."


class Release:
    """A release of ONNX Runtime, such as "1.17" or "1.17.3", on the CPU. Raises `UsageError` if it is not known."""

    def __init__(self, release: str, opset: int | None = None) -> None:
        """With an `opset`, it is taken to load no newer one, and no newer IR version than that came with."""
        self.name = ".".join(map(str, release_number(release)))
        known = releases()
        if self.name not in known:
            raise UsageError(f"ONNX Runtime {release} is not known. The known releases are {known[0]} to {known[-1]}.")
        ir_version, opsets = limits(self.name)
        if opset and opset < (opsets[""] or 0):
            ir_version = min(ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)], True))
            opsets = {**opsets, "": opset}
        self.ir_version = ir_version
        """The newest that it loads."""
        self.opsets: Mapping[str, int] = {domain: opset for domain, opset in opsets.items() if opset}
        """The newest of each domain that it limits. ONNX's own domain is the empty string."""

    def __str__(self) -> str:
        return f"ONNX Runtime {self.name}"

    def version_obstacles(self, model: ModelProto) -> Iterator[Obstacle]:
        """An IR version and opsets that are too new for it."""
        if model.ir_version > self.ir_version:
            reason = f"it reads IR versions up to {self.ir_version}, and the model has {model.ir_version}"
            yield Obstacle("ir-version", None, self.name, reason)
        for domain, opset in opset_versions(model.opset_import).items():
            if opset > self.opsets.get(domain, opset):
                which = f"opsets of {domain}" if domain else "opsets"
                reason = f"it knows {which} up to {self.opsets[domain]}, and the model has {opset}"
                yield Obstacle("opset", None, self.name, reason)

    def obstacle(self, node: TypedNode) -> Obstacle | None:
        """Why it cannot run a node. Where the node's opset is too new, it is judged at the release's newest."""
        version = self._version(node)
        if version is None or version.deprecated:
            where = "" if node.domain else f" at opset {self._opset(node)}"
            return Obstacle("unknown-op", node.name, self.name, f"it has no op {node.op}{where}")
        if misfit := _misfit(node.proto, version):
            return Obstacle("unknown-op", node.name, self.name, f"its {node.op} {misfit}")
        if which := _refused_setting(node.proto, version) or self._refused_types(node, version):
            return Obstacle("no-kernel", node.name, self.name, f"it has no CPU kernel for {node.op} {which}")
        return None

    def has_bug(self, name: str, op_type: str) -> bool:
        """Whether it gets an op wrong in the way that the table's `bugs` call so."""
        return self.name in releases_with_bug(name, op_type)

    def retyped(self, node: TypedNode, others: Mapping[str, Sequence[str]]) -> TypedNode | None:
        """The node as it could run if inputs were cast. `others` has the types that may stand for each, best first."""
        version = self._version(node)
        if version is None or self.obstacle(replace(node, inputs=[None] * len(node.inputs), outputs=())):
            return None
        for inputs in version.variants(node.inputs, others):
            told = version.output_types(inputs, len(node.outputs))
            outputs = [old and (new or old) for old, new in zip(node.outputs, told, strict=True)]
            variant = replace(node, inputs=inputs, outputs=outputs)
            if not self.obstacle(variant):
                return variant
        return None

    def _opset(self, node: TypedNode) -> int:
        newest = self.opsets.get(node.domain, 1)
        return min(node.opsets.get(node.domain, newest), newest)

    def _version(self, node: TypedNode) -> OpVersion | None:
        return op_version(self.name, node.op, self._opset(node))

    def _refused_types(self, node: TypedNode, version: OpVersion) -> str | None:
        if version.allows(node.inputs) and self._runs(node, version):
            return None
        types = dict.fromkeys(name for key, name in version.bound(node.inputs, node.outputs) if name != key)
        has_any = version.kernels or version.expanded_at
        return f"on {' and '.join(types)}" if has_any and types else f"at opset {self._opset(node)}"

    def _runs(self, node: TypedNode, version: OpVersion) -> bool:
        """The runtime tries a kernel, then the op's function, and last float32 in place of float16."""
        if version.has_kernel(node.inputs, node.outputs):
            return True
        if self._opset(node) in version.broken_at:
            return False
        if self._opset(node) in version.expanded_at:
            is_typed = all(known or not name for name, known in zip(node.proto.input, node.inputs, strict=True))
            return not is_typed or not any(map(self.obstacle, typed_body(node)))
        return "float16" in node.inputs and version.has_kernel(_widened(node.inputs), _widened(node.outputs))


def _misfit(node: NodeProto, version: OpVersion) -> str | None:
    """The runtime's own ops gain operands and attributes from release to release, all at version 1."""
    if not version.takes(len(node.input), len(node.output)):
        return f"does not take {plural(len(node.input), 'input')} with {plural(len(node.output), 'output')}"
    if version.attributes is None:
        return None
    names = (attribute.name for attribute in node.attribute if not attribute.name.startswith("__"))
    return next((f"has no attribute '{name}'" for name in names if name not in version.attributes), None)


def _refused_setting(node: NodeProto, version: OpVersion) -> str | None:
    given = {attribute.name: attribute.i for attribute in node.attribute}
    refused = next((setting for setting in version.refused if setting.items() <= given.items()), None)
    return f"with {' and '.join(f'{name}={value}' for name, value in refused.items())}" if refused else None


def _widened(types: Types) -> Types:
    return ["float32" if name == "float16" else name for name in types]
