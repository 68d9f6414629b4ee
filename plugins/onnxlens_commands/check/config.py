"""`[tool.onnxlens]` in pyproject.toml."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from onnxlens.given import RunArguments
from onnxlens.model.load import ModelSource
from onnxlens.registry import Registry
from onnxlens.reporting.quantities import QUANTITIES
from onnxlens.shapes.samples import Samples
from onnxlens.support.errors import UsageError, unknown_name
from onnxlens.support.files import FilePath
from onnxlens_commands.check.budgets import Budget
from onnxlens_commands.judge.focus import Focus
from onnxlens_commands.judge.goals import known_metrics, read_drop, read_limit
from onnxlens_commands.providers.choice import Ep
from onnxlens_commands.toml_file import TomlFile

_SECTION = ("tool", "onnxlens")
_PATHS_WITH_STEM = "accuracy_baseline", "baseline", "inputs", "labels", "preprocess"
_PATHS = *_PATHS_WITH_STEM, "device"
_LISTS = "ep", "inputs", "judge", "lint_ignore", "task"


@dataclass(frozen=True)
class Config:
    """What is asked of a model. Each field is a key of the section, and None or an empty table if it is not given."""

    max: Mapping[str, Budget | float] = field(default_factory=dict)
    max_increase: Mapping[str, Budget] = field(default_factory=dict)
    min: Mapping[str, float] = field(default_factory=dict)
    max_drop: Mapping[str, float] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    ep_options: Mapping[str, Any] = field(default_factory=dict)
    baseline: ModelSource | None = None
    accuracy_baseline: ModelSource | None = None
    profile: bool | None = None
    ep: Ep | Sequence[Ep] | None = None
    ort_version: str | None = None
    partitions_as_is: bool | None = None
    inputs: Samples | None = None
    preprocess: FilePath | None = None
    labels: FilePath | None = None
    task: str | Mapping[str, str] | Sequence[str] | None = None
    batch: int | None = None
    mask: str | None = None
    judge: Sequence[str] | None = None
    device: FilePath | None = None
    lint: str | None = None
    lint_ignore: Sequence[str] | None = None

    @classmethod
    def given(cls, plugins: Registry, /, **arguments: Any) -> Config:
        """From a caller's arguments, less those that say how to run a model."""
        arguments = {name: value for name, value in arguments.items() if name not in RunArguments.__annotations__}
        for name in arguments.keys() - {*_TABLES, *_SETTINGS}:
            raise unknown_name("argument", name, [*_TABLES, *_SETTINGS])
        given: dict[str, Any] = {name: value for name, value in arguments.items() if value or value is False}
        for name in given.keys() & {"max", "max_drop", "max_increase", "min"}:
            given[name] = {
                quantity: _TABLES[name](plugins, quantity, amount) for quantity, amount in given[name].items()
            }
        if "lint" in given:
            given["lint"] = _severity(given["lint"])
        return cls(**given)

    @property
    def budgets(self) -> list[Budget]:
        """The limits, and then the increases."""
        return [each for each in (*self.max.values(), *self.max_increase.values()) if isinstance(each, Budget)]

    @property
    def judges_answers(self) -> bool:
        """Whether anything is asked that is measured on samples."""
        return bool(self.limits or self.max_drop)

    @property
    def limits(self) -> dict[str, float]:
        """The floors and the ceilings that are measured on samples."""
        return {**self.min, **{name: limit for name, limit in self.max.items() if isinstance(limit, float)}}

    def under(self, top: Config) -> Config:
        """These settings, with those of `top` winning key by key."""
        tables: dict[str, Any] = {name: {**getattr(self, name), **getattr(top, name)} for name in _TABLES}
        settings = {name: getattr(top, name) for name in _SETTINGS if getattr(top, name) is not None}
        return replace(self, **tables, **settings)


_SETTINGS = sorted(each.name for each in fields(Config) if each.default is None)


@dataclass(frozen=True)
class Project:
    """The settings that all models share, and those of each path or glob under `models`."""

    folder: Path = Path()
    shared: Config = field(default_factory=Config)
    entries: Mapping[str, Config] = field(default_factory=dict)

    @cached_property
    def matches(self) -> dict[str, list[Path]]:
        """The models of each entry. One that matches no file stands for itself, and so fails by its name."""
        return {pattern: _files(self.folder, pattern) or [self.folder / pattern] for pattern in self.entries}

    @property
    def models(self) -> list[Path]:
        """All that its entries match."""
        return list(dict.fromkeys(path for paths in self.matches.values() for path in paths))

    def lists(self, model: Path | None) -> bool:
        """Whether the model has an entry."""
        return bool(self._patterns(model))

    def own_config(self, model: Path | None) -> Config:
        """What its entries say, with an exact path winning over globs, and a later glob over an earlier one."""
        patterns = sorted(self._patterns(model), key=lambda pattern: (self.folder / pattern).is_file())
        return reduce(Config.under, (self.entries[pattern] for pattern in patterns), Config())

    def config_for(self, model: Path | None, flags: Config) -> Config:
        """Flags over its own settings over the shared ones. In paths, {stem} is its name without the suffix."""
        config = self.shared.under(self.own_config(model)).under(flags)
        if model is None:
            return config
        paths = {name: _with_stem(getattr(config, name), model.stem) for name in _PATHS_WITH_STEM}
        return replace(config, **paths)

    def files(self, models: Sequence[Path]) -> Iterator[Path]:
        """What a check of these models, or else of all, may read by this file's settings."""
        for model in models or self.models:
            yield model
            config = self.config_for(model, Config())
            for name in _PATHS:
                if named := getattr(config, name):
                    yield from named if name in _LISTS else [named]

    def _patterns(self, model: Path | None) -> list[str]:
        return [key for key, paths in self.matches.items() if model and _place(model) in map(_place, paths)]


def _place(path: Path) -> Path:
    """Two links to one file are two models."""
    return path.parent.resolve() / path.name


def _files(folder: Path, pattern: str) -> list[Path]:
    if (folder / pattern).is_file():  # a name may hold brackets
        return [folder / pattern]
    found = sorted(glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207  (it may be absolute)
    return [folder / name for name in found if (folder / name).is_file()]


def _with_stem(paths: Any, stem: str) -> Any:
    if isinstance(paths, list):
        return [_with_stem(path, stem) for path in paths]
    return Path(str(paths).replace("{stem}", stem)) if isinstance(paths, str | Path) else paths


def nearest_config(folder: Path) -> Path | None:
    """The pyproject.toml of the project that a folder is in."""
    return next(filter(Path.is_file, (parent / "pyproject.toml" for parent in (folder, *folder.parents))), None)


def read_project(path: Path, registry: Registry) -> Project:
    """Paths in it are relative to the file."""
    file = TomlFile(path)
    tools = file.table(["tool"], file.content.get("tool", {}))
    written = dict(file.table(_SECTION, tools.get("onnxlens", {})))
    models = file.table([*_SECTION, "models"], written.pop("models", {}))
    entries = {
        pattern.replace("\\", "/"): _entry(file, registry, pattern, content) for pattern, content in models.items()
    }
    return Project(path.parent, _config(file, registry, _SECTION, written), entries)


def _entry(file: TomlFile, registry: Registry, pattern: str, content: Any) -> Config:
    keys = [*_SECTION, "models", pattern]
    if "onnx" in file.table(keys, content):
        raise file.error(keys, f'A model\'s path needs quotes: [tool.onnxlens.models."{pattern}.onnx"].')
    return _config(file, registry, keys, content)


def _config(file: TomlFile, registry: Registry, section: Sequence[str], written: Mapping[str, Any]) -> Config:
    config: dict[str, Any] = {}
    for key, content in written.items():
        name = key.replace("-", "_")
        keys = [*section, key]
        if name in _TABLES:
            entries = file.table(keys, content).items()
            config[name] = {k: _checked(file, [*keys, k], _TABLES[name], registry, k, value) for k, value in entries}
        elif name in _SETTINGS:
            config[name] = _checked(file, keys, _setting, name, content, file.path.parent)
        else:
            raise file.error(keys, unknown_name("key", key, [*_TABLES, *_SETTINGS, "models"]))
    return Config(**config)


def _checked(file: TomlFile, keys: list[str], read: Callable[..., Any], *arguments: object) -> Any:
    try:
        return read(*arguments)
    except UsageError as error:
        raise file.error(keys, error) from None


def _setting(name: str, content: Any, folder: Path) -> Any:
    if name in ("partitions_as_is", "profile"):
        if str(content).lower() not in ("true", "false"):
            raise UsageError(f"'{name}' must be true or false.")
        return str(content).lower() == "true"
    if name == "lint":
        return _severity(content)
    if name == "batch":
        return Focus.of({name: _size(name, content)}).batch
    if name == "task" and isinstance(content, Mapping):
        content = [f"{output}={task}" for output, task in content.items()]
    words = content if name in _LISTS and isinstance(content, list) else [content]
    if not all(isinstance(word, str) for word in words):
        raise UsageError(f"'{name}' must be text in quotes.")
    if name in _PATHS:
        words = [folder / word for word in words]
    if name == "ep":
        words = [folder / word if Path(word).suffix else word for word in words]
    return words if name in _LISTS else words[0]


def _severity(written: object) -> str:
    if written not in ("errors", "warnings"):
        raise UsageError(f"lint takes errors or warnings, not '{written}'.")
    return str(written)


def _ceiling(registry: Registry, quantity: str, written: object) -> Budget | float:
    if quantity in QUANTITIES or quantity not in known_metrics(registry):
        return Budget.read(quantity, written)
    return read_limit(registry, quantity, written, is_ceiling=True)


def _size(name: str, written: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(written).strip()):
        hint = " A name with dots needs quotes." if isinstance(written, Mapping) else ""
        raise UsageError(f"The size for '{name}' must be a whole number.{hint}")
    return int(str(written))


def _shape(name: str, written: object) -> list[int]:
    return [_size(name, axis) for axis in (written if isinstance(written, list) else re.split("[,x×]", str(written)))]


_TABLES: dict[str, Callable[[Registry, str, Any], Any]] = {
    "max": _ceiling,
    "max_increase": lambda _, name, written: Budget.read(name, written, relative=True),
    "min": read_limit,
    "max_drop": lambda _, name, written: read_drop(name, written),
    "dims": lambda _, name, written: _size(name, written),
    "shapes": lambda _, name, written: _shape(name, written),
    "values": lambda _, name, written: written,
    "ep_options": lambda _, name, written: written,
}
