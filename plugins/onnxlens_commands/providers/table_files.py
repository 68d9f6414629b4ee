"""Reading provider tables as people save them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse
from pathlib import Path
from typing import Any, get_origin

from onnx import defs

from onnxlens.model.dtypes import dtype_code, dtype_names
from onnxlens.model.graph import OpKey
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.files import read_text
from onnxlens.support.options import field_types, item_type
from onnxlens_commands.providers.rules import OperandRule, OpRule
from onnxlens_commands.toml_file import TomlFile

TABLE_FORMAT = 1


@dataclass(frozen=True)
class _TopLevel:
    """The keys at the top of a TOML table."""

    format: int
    extends: str
    name: str
    summary: str
    notes: Sequence[str]
    stop_ops: Sequence[str]
    drop_groups_of: Sequence[str]
    subgraphs: bool
    ignore_domains: bool
    qdq_units: bool
    node_by_node: bool
    channels_last: Sequence[str]
    check_names: bool
    defaults: OpRule
    ops: Mapping[str, OpRule]


_KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table"}
_MAX_EXTENDS = 8
_DOMAIN_AND_OP = re.compile(r"(?:(.*?)\s*(?::+|\.))?\s*([^:.]*)", re.DOTALL)  # matches any text


@cache
def _onnx_ops() -> dict[str, OpKey]:
    return {schema.name: (schema.domain, schema.name) for schema in defs.get_all_schemas()}


@cache
def _runtime_ops() -> list[OpKey]:
    from onnxlens.runtime.hosted import runtime_ops

    return runtime_ops()


def _find_op(written: str, check: bool = True) -> OpKey:
    """An op as a table spells it: `Conv`, `ai.onnx:Conv`, `com.microsoft::Gelu` or `ai.onnx.ReduceSum`."""
    domain, op_type = _DOMAIN_AND_OP.fullmatch(written.strip()).groups()  # type: ignore[union-attr]
    if domain not in (None, "", "ai.onnx"):
        return domain, op_type
    if not check or defs.has(op_type):
        return "", op_type
    others = {op[1]: op for op in sorted(_runtime_ops(), reverse=True) if not (domain and op[0])}
    known = {**others, **_onnx_ops()}
    spelt = next((name for name in (op_type, *known) if name in known and name.lower() == op_type.lower()), None)
    if spelt is None:
        raise unknown_name("op", op_type, known)
    if spelt != op_type:
        warnings.warn(f"The op '{op_type}' in a provider table is read as '{spelt}'.", stacklevel=2)
    return known[spelt]


def read_markdown(path: Path) -> dict[OpKey, dict[str, Any]]:
    """The ops in the first column, each with the other columns as its note."""
    rules: dict[OpKey, dict[str, Any]] = {}
    for number, cells in _markdown_rows(read_text(path)):
        names = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", cells[0]).replace("`", "").replace("*", "")
        note = " ".join(re.sub(r"<br\s*/?>", " ", " ".join(cells[1:])).replace("\\|", "|").split())
        for name in filter(str.strip, names.split(",")):
            try:
                rules[_find_op(name)] = {"note": note}
            except UsageError as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
    if not rules:
        raise UsageError(f"{path} holds no table of ops. Rows look like |ai.onnx:Conv|a note|.")
    return rules


def _markdown_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the headings, with its line number."""
    lines = re.sub(r"(?s)<!--.*?-->", lambda comment: "\n" * comment[0].count("\n"), text).split("\n")
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    rules = ["|" in line and re.fullmatch(r"[-:|\s]*-[-:|\s]*", line) for _, line in filled]
    in_table = False
    for (number, line), is_rule, is_heading in zip(filled, rules, [*rules[1:], False], strict=False):
        in_table = bool(is_rule or (in_table and "|" in line))
        if not (is_rule or is_heading) and (in_table or line.startswith("|")):
            yield number, [cell.strip() for cell in re.split(r"(?<!\\)\|", line.removeprefix("|"))]


def read_toml(path: Path, predicates: Collection[str]) -> dict[str, Any]:
    """The fields of a ProviderTable."""
    content = _TomlTable(path, predicates).content(_MAX_EXTENDS)
    defaults, ops = content.pop("defaults", {}), content.pop("ops", {})
    if not ops:
        raise UsageError(f"{path} lists no ops. Add them under [ops], such as Relu = {{}}.")
    if not content.get("qdq_units") and any(rule.get("quantized") for rule in (defaults, *ops.values())):
        raise UsageError(f"{path} uses 'quantized', which needs qdq_units = true at the top.")
    domain_free = content.get("ignore_domains")
    rules = {("" if domain_free else op[0], op[1]): _merged(defaults, rule) for op, rule in ops.items()}
    fields = {key: tuple(value) if isinstance(value, list) else value for key, value in content.items()}
    return {"name": path.stem, **fields, "rules": rules}


def _merged(base: Mapping[Any, Any], more: Mapping[Any, Any]) -> dict[Any, Any]:
    """Later values win, except that tables are merged and `require` lists are joined."""
    merged = dict(base)
    for key, value in more.items():
        if key in base and isinstance(value, dict):
            value = _merged(base[key], value)
        elif key in base and key in ("require", "notes"):
            value = [*base[key], *value]
        merged[key] = value
    return merged


class _TomlTable:
    def __init__(self, path: Path, predicates: Collection[str]) -> None:
        self._file = TomlFile(path)
        self._predicates = predicates
        self._check_names = True

    def content(self, extends_left: int) -> dict[str, Any]:
        file = self._file
        if isinstance(version := file.content.get("format"), int) and version > TABLE_FORMAT:
            raise file.error(["format"], f"This table is in format {version}. Upgrade onnxlens to read it.")
        content = self._typed([], file.content, _TopLevel)
        content.pop("format", None)
        self._check_names = content.pop("check_names", True)
        for key in content.keys() & {"stop_ops", "drop_groups_of", "channels_last"}:
            content[key] = [self._op([key, name], name)[1] for name in content[key]]
        content["defaults"] = self._rule(["defaults"], content.get("defaults", {}))
        content["ops"] = self._ops(content.get("ops", {}))
        if "extends" not in content:
            return content
        if not extends_left:
            raise file.error(["extends"], "Tables extend each other in a circle.")
        base = _TomlTable(file.path.parent / content.pop("extends"), self._predicates).content(extends_left - 1)
        base.pop("name", None)
        return _merged(base, content)

    def _ops(self, written: Mapping[str, Any]) -> dict[OpKey, dict[str, Any]]:
        ops: dict[OpKey, dict[str, Any]] = {}
        for names, content in written.items():
            rule = self._rule(["ops", names], content)
            for name in names.replace(",", " ").split():
                op = self._op(["ops", names], name)
                ops[op] = _merged(ops.get(op, {}), rule)
        return ops

    def _op(self, keys: Sequence[str], name: str) -> OpKey:
        try:
            return _find_op(name, self._check_names)
        except UsageError as error:
            raise self._file.error(keys, error) from None

    def _rule(self, keys: list[str], content: Any) -> dict[str, Any]:
        rule = self._typed(keys, content, OpRule)
        if "all_inputs" in rule:
            rule["all_inputs"] = self._typed([*keys, "all_inputs"], rule["all_inputs"], OperandRule)
        for side in "inputs", "outputs":
            for index, operand in rule.get(side, {}).items():
                self._expect(index.isdecimal(), [*keys, side, index], f"{side.title()} are numbered from 0.")
                rule[side][index] = self._typed([*keys, side, index], operand, OperandRule)
        for name, allowed in rule.get("attributes", {}).items():
            self._expect(isinstance(allowed, list), [*keys, name], f"List the allowed values: {name} = [...].")
        for name, least in rule.get("options_at_least", {}).items():
            self._expect(type(least) is int, [*keys, name], f"'{name}' must be a whole number.")
        for name in rule.get("require", ()):
            if name not in self._predicates:
                raise self._file.error([*keys, name], unknown_name("predicate", name, self._predicates))
        is_release = re.fullmatch(r"\d+\.\d+(\.\d+)?", rule.get("since", "1.0"))
        self._expect(is_release, [*keys, "since"], 'Write it as "1.24".')
        return rule

    def _typed(self, keys: list[str], content: Any, form: type) -> dict[str, Any]:
        """A table with known keys and values of the right kinds. One value may stand for a list of one."""
        allowed = field_types(form)
        table = dict(self._file.table(keys, content, allowed))
        for key, value in table.items():
            listed = get_origin(allowed[key]) is Sequence
            kind = item_type(allowed[key]) if listed else allowed[key]
            kind = kind if kind in _KINDS else dict
            items = value if listed and isinstance(value, list) else [value]
            wanted = f"a list, each item {_KINDS[kind]}" if listed else _KINDS[kind]
            self._expect(all(type(item) is kind for item in items), [*keys, key], f"'{key}' must be {wanted}.")
            table[key] = items if listed else value
        for key in "types", "quantized":
            for name in filterfalse(dtype_code, table.get(key, ())):
                raise self._file.error([*keys, key], unknown_name("type", name, dtype_names()))
        return table

    def _expect(self, holds: object, keys: Sequence[str], message: object) -> None:
        if not holds:
            raise self._file.error(keys, message)
