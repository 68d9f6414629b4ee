"""A provider described as data: which ops it takes, and on what conditions."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from onnxlens.model.graph import OpKey
from onnxlens.providers.checker import EpChecker
from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens.support.errors import UsageError
from onnxlens_commands.providers.conditions import Predicate, failures
from onnxlens_commands.providers.qdq import qdq_units
from onnxlens_commands.providers.rules import OpRule


@dataclass(frozen=True)
class TableOptions:
    """The options of a checker that is only a table."""

    ort_version: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ProviderTable:
    """A table of ops and conditions, read from TOML or from ONNX Runtime's Markdown."""

    name: str
    summary: str = ""
    rules: Mapping[OpKey, Mapping[str, Any]]
    """By domain and op type, the conditions as the table writes them."""
    predicates: Mapping[str, Predicate] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    stop_ops: tuple[str, ...] = ()
    drop_groups_of: tuple[str, ...] = ()
    subgraphs: bool = False
    ignore_domains: bool = False
    qdq_units: bool = False
    node_by_node: bool = False
    channels_last: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: str | os.PathLike[str], predicates: Mapping[str, Predicate] | None = None) -> ProviderTable:
        """`predicates` are what the table's `require` lists may name."""
        from onnxlens_commands.providers import table_files

        path = Path(path)
        if path.suffix.lower() in (".md", ".markdown"):
            return cls(name=path.stem, rules=table_files.read_markdown(path))
        if path.suffix.lower() != ".toml":
            raise UsageError(f"{path} is not a provider table. Its name must end in .toml or .md.")
        return cls(**table_files.read_toml(path, predicates or {}), predicates=predicates or {})

    def rule(self, node: OfferedNode) -> Mapping[str, Any] | None:
        """The table's row for the node's op, or None if it has none."""
        return self.rules.get(self._op(node))

    def check(self, node: OfferedNode, options: Any) -> str | None:
        """Why the table refuses the node, or None."""
        if node.depth and not self.subgraphs:
            return "it is inside an If, Loop or Scan"
        rule = self._op_rules.get(self._op(node))
        if rule is None:
            return "the op is not supported"
        return next(failures(node, rule, options, self.predicates), None)

    def drop_group(self, group: Group, options: Any) -> str | None:
        """Why a group of nothing but `drop_groups_of` ops goes back to the CPU."""
        if all(node.op_type in self.drop_groups_of for node in group.nodes):
            return "its group only moves data, which is not worth a partition"
        return None

    def caveats(self, group: Group, options: Any) -> Iterator[str]:
        """The notes that the table has for a group's ops, and any op that is taken for another."""
        for node in group.nodes:
            if self.ignore_domains and node.domain not in ("", "com.microsoft"):
                yield f"{node.domain}::{node.op_type} is taken for ONNX's {node.op_type}, as domains are ignored"
            if (rule := self._op_rules.get(self._op(node))) and rule.note:
                yield f"{node.op_type}, not checked: {rule.note}"

    def _cpu_operands(self, node: OfferedNode, options: Any) -> Iterator[Operand]:
        rule = self._op_rules.get(self._op(node)) or OpRule()
        for operands, indices in (node.inputs, rule.cpu_inputs), (node.outputs, rule.cpu_outputs):
            yield from (operand for index, operand in enumerate(operands) if operand and index in indices)

    def checker(self, **overrides: Any) -> EpChecker:
        """The checker that this table describes. Any field of `EpChecker` may be given instead."""
        own: dict[str, Any] = {
            "name": self.name,
            "summary": self.summary,
            "options": TableOptions,
            "check": self.check,
            "stop_ops": lambda _: self.stop_ops,
            "drop_group": self.drop_group,
            "warnings": self.caveats,
            "notes": lambda _: self.notes,
            "units": qdq_units if self.qdq_units else None,
            "node_by_node": self.node_by_node,
            "channels_last": self.channels_last,
            "cpu_operands": self._cpu_operands,
        }
        return EpChecker(**own | overrides)

    @cached_property
    def _op_rules(self) -> dict[OpKey, OpRule]:
        return {op: OpRule.of(written) for op, written in self.rules.items()}

    def _op(self, node: OfferedNode) -> OpKey:
        return "" if self.ignore_domains else node.domain, node.op_type
