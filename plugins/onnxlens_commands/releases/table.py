"""The table that supported_ops/generate_releases.py writes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any, TypeAlias

from onnxlens.support.errors import UsageError

Types: TypeAlias = Sequence[str | None]
"""The types of a node's inputs or outputs, such as "float32" or "seq(tensor(float))". None is unknown."""
Constraints: TypeAlias = Mapping[str, frozenset[str]]

_REPEATS = "+"
_REPEATS_WITH_ANY_TYPE = "*"


@dataclass(frozen=True, eq=False)
class OpVersion:
    """One version of an op as a release knows it: its schema, and its kernels on the CPU."""

    version: int
    types: Constraints
    kernels: Sequence[Constraints]
    inputs: Sequence[str] = ()
    """Each one's constraint, or its type. The last may be marked as repeating."""
    outputs: Sequence[str] = ()
    min_inputs: int = 0
    attributes: Sequence[str] | None = None
    """None if it takes any."""
    expanded_at: Sequence[int] = ()
    """The opsets at which the runtime falls back on the op's function."""
    broken_at: Sequence[int] = ()
    """Those of them at which that fails."""
    refused: Sequence[Mapping[str, int]] = ()
    """Settings of attributes that its kernels do not take."""
    deprecated: bool = False

    def takes(self, inputs: int, outputs: int) -> bool:
        """Whether a node may list so many."""
        sides = (self.inputs, inputs), (self.outputs, outputs)
        return inputs >= self.min_inputs and all(len(_keys(formals, count)) == count for formals, count in sides)

    def bound(self, inputs: Types, outputs: Types = ()) -> list[tuple[str, str]]:
        """The constraint and the type of each operand whose type is known and must agree with others'."""
        return _bound(self, tuple(inputs), tuple(outputs))

    def allows(self, inputs: Types) -> bool:
        """Whether the schema takes these types. The runtime does not hold outputs to it."""
        bound = self.bound(inputs)
        chosen = dict(bound)
        return all(name == chosen[key] and name in self.types.get(key, (key,)) for key, name in bound)

    def has_kernel(self, inputs: Types, outputs: Types) -> bool:
        """Whether a kernel takes these types."""
        bound = self.bound(inputs, outputs)
        return any(all(name in kernel.get(key, (name,)) for key, name in bound) for kernel in self.kernels)

    def variants(self, inputs: Types, others: Mapping[str, Sequence[str]]) -> Iterator[Types]:
        """The inputs' types, in every way that the schema allows with some replaced by `others` of theirs."""
        chosen = dict(self.bound(inputs))
        keys = _keys(self.inputs, len(inputs))
        for names in product(*([name, *others.get(name, ())] for name in chosen.values())):
            replaced = dict(zip(chosen, names, strict=True))
            variant = [name and replaced.get(key, name) for key, name in zip(keys, inputs, strict=True)]
            if self.allows(variant):
                yield variant

    def output_types(self, inputs: Types, count: int) -> list[str | None]:
        """As far as the constraints tell."""
        only = {key: next(iter(names)) for key, names in self.types.items() if len(names) == 1}
        chosen = only | dict(reversed(self.bound(inputs)))
        keys = _keys(self.outputs, count)
        told = [chosen.get(key) if key in self.types else key or None for key in keys]
        return told + [None] * (count - len(told))


@cache  # a large graph has few distinct nodes
def _bound(op: OpVersion, inputs: Types, outputs: Types) -> list[tuple[str, str]]:
    sides = (op.inputs, inputs), (op.outputs, outputs)
    pairs = (pair for formals, types in sides for pair in zip(_keys(formals, len(types)), types, strict=False))
    return [(key, name) for key, name in pairs if key and name]


def _keys(formals: Sequence[str], count: int) -> list[str]:
    """The constraints of so many operands, or of as many as there can be. It is empty where each has its own type."""
    keys = list(formals)
    if keys and keys[-1].endswith((_REPEATS, _REPEATS_WITH_ANY_TYPE)):
        last = keys.pop()
        keys += [last.removesuffix(_REPEATS) if last.endswith(_REPEATS) else ""] * count
    return keys[:count]


def releases() -> tuple[str, ...]:
    """The releases of ONNX Runtime that the table holds, oldest first, such as "1.16"."""
    return tuple(_table()["releases"])


def release_number(release: str) -> tuple[int, ...]:
    """(1, 23) for "1.23" or "1.23.2"."""
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", release):
        raise UsageError(f"An ONNX Runtime version looks like 1.23, not '{release}'.")
    return tuple(map(int, release.split(".")[:2]))


def limits(release: str) -> tuple[int, Mapping[str, int | None]]:
    """The newest IR version, and the newest opset of each domain that the release knows. None stands for any."""
    entry = _table()["releases"][release]
    return entry["ir_version"], entry["opsets"]


def releases_with_bug(name: str, op_type: str) -> Sequence[str]:
    """Those that load the op, and in which a probe of the bug fails or gives another result than in the newest."""
    found: Sequence[str] = _table()["bugs"].get(name, {}).get(op_type, ())
    return found


@cache
def op_version(release: str, label: str, opset: int) -> OpVersion | None:
    """The version of an op that a release uses at an opset, if it has one."""
    number = release_number(release)
    for row in reversed(_table()["ops"].get(label, ())):
        first, last = map(release_number, row["releases"])
        if row["version"] <= opset and first <= number <= last:
            facts = {key: value for key, value in row.items() if key != "releases"}
            facts["types"] = _constraints(row["types"])
            facts["kernels"] = [_constraints(kernel) for kernel in row["kernels"]]
            return OpVersion(**facts)
    return None


def _constraints(numbered: Mapping[str, int]) -> Constraints:
    return {key: frozenset(_table()["type_sets"][number].split("|")) for key, number in numbered.items()}


@cache
def _table() -> Any:
    return json.loads(files("onnxlens_supported_ops").joinpath("releases.json").read_bytes())
