"""What a provider's table can ask of a node. Each field is a key of the table's format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class OperandRule:
    """Conditions on one input or output."""

    types: Sequence[str] = ()
    ranks: Sequence[int] | None = None
    min_rank: int = 0
    max_rank: int | None = None
    known_rank: bool = False
    static: bool = False
    nonempty: bool = False
    max_dim: int | None = None

    @property
    def needs_rank(self) -> bool:
        """Whether an operand of unknown rank fails."""
        return any((self.ranks, self.min_rank, self.max_rank, self.known_rank, self.static, self.max_dim))


@dataclass(frozen=True, kw_only=True)
class OpRule(OperandRule):
    """Conditions on a node. Those on an operand are for its first input."""

    all_inputs: OperandRule = field(default_factory=OperandRule)
    inputs: Mapping[int, OperandRule] = field(default_factory=dict)
    outputs: Mapping[int, OperandRule] = field(default_factory=dict)
    quantized: Sequence[str] = ()
    cpu_inputs: Sequence[int] = ()
    cpu_outputs: Sequence[int] = ()
    constant: Sequence[int] = ()
    constant_if_listed: Sequence[int] = ()
    attributes: Mapping[str, Sequence[object]] = field(default_factory=dict)
    min_version: int = 1
    max_version: int | None = None
    min_inputs: int = 0
    max_inputs: int | None = None
    max_outputs: int | None = None
    since: str = ""
    options_at_least: Mapping[str, int] = field(default_factory=dict)
    require: Sequence[str] = ()
    note: str = ""

    @classmethod
    def of(cls, written: Mapping[str, Any]) -> Self:
        """From a table's row. A plugin may keep keys of its own in one."""
        known = {key: value for key, value in written.items() if key in cls.__dataclass_fields__}
        known["all_inputs"] = OperandRule(**known.get("all_inputs", {}))
        for side in "inputs", "outputs":
            known[side] = {int(index): OperandRule(**rule) for index, rule in known.get(side, {}).items()}
        return cls(**known)
