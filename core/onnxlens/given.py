"""The keyword arguments that commands share, each declared once."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypedDict, TypeVar

from onnxlens.model.load import ModelSource, path_of
from onnxlens.model.save import check_target
from onnxlens.model.storage import Model
from onnxlens.registry import Registry
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.samples import Samples
from onnxlens.sized_model import SizedModel
from onnxlens.support import ledger
from onnxlens.support.errors import UsageError
from onnxlens.support.files import FilePath
from onnxlens.support.progress import Progress, no_progress
from onnxlens.support.run_settings import DEFAULT_TIMEOUT, LiveProvider, RunSettings

P = ParamSpec("P")
R = TypeVar("R")


class CallArguments(TypedDict, total=False):
    """What every command takes."""

    registry: Registry | None
    """The plugins to use. By default, those installed."""
    progress: Progress | None


class SizeArguments(CallArguments, total=False):
    """What is said of a model's inputs."""

    dims: Mapping[str, int] | None
    """Sizes for the model's named dimensions."""
    shapes: Mapping[str, Sequence[int | str]] | None
    """Whole shapes for inputs, as numbers or new names."""
    values: Mapping[str, Any] | None
    """Contents for inputs, broadcast to their shapes."""


class SampleArguments(SizeArguments, total=False):
    """Real inputs."""

    inputs: Samples | None
    """The first gives both shapes and contents."""
    preprocess: str | os.PathLike[str] | None
    """A tokenizer.json or a preprocessor_config.json. By default, the one beside the model or a folder up."""
    timeout: float | None
    """The seconds after which a script is stopped, if it has given no new sample."""


class LiveArguments(TypedDict, total=False):
    """An installed execution provider."""

    live: str | None
    live_options: Mapping[str, str] | None
    live_library: str | os.PathLike[str] | None
    """Its shared library, if it is a plugin."""


class RunArguments(CallArguments, LiveArguments, total=False):
    """How a model is run."""

    threads: int | None
    """How many CPU threads run the model. By default, the runtime chooses."""
    timeout: float | None
    """The seconds after which one run is stopped."""


class MeasureArguments(SampleArguments, RunArguments, total=False):
    """For a command that runs a model on inputs."""


class JudgeArguments(MeasureArguments, total=False):
    """For a command that compares two models' outputs."""

    judge: Sequence[str] | None
    """The outputs that count, or rows of them such as "states[0]". By default, all."""
    mask: str | None
    """An input whose zeros mark padding, which is left out of the outputs."""
    task: str | Mapping[str, str] | Sequence[str] | None
    """What the answers are, such as "classification", or that by output. By default, what the model shows."""
    labels: str | os.PathLike[str] | None
    """The file with the samples' labels, if they lie elsewhere."""
    max_drop: Mapping[str, object] | None
    """How far a score against the labels may fall, such as `{"accuracy": "1%"}`."""
    batch: int | None
    """How many samples run at a time, where the model is judged and timed."""


def takes(*groups: type) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """For a function with `**arguments: Unpack[Group]`: shows the names in its signature, and refuses any other.

    A call of it is one command to the ledger of files.
    """
    names = [name for group in groups for name in group.__annotations__]
    shared = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        written = inspect.signature(function)
        *own, _ = written.parameters.values()
        signature = written.replace(parameters=[*own, *shared])

        @wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            for name in keywords.keys() - signature.parameters.keys():
                raise TypeError(f"{function.__name__}() got an unexpected keyword argument '{name}'")
            with ledger.one_command():
                return function(*arguments, **keywords)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate


@dataclass(frozen=True)
class Given:
    """One call's shared arguments, ready to open models with."""

    arguments: Mapping[str, Any]
    registry: Registry
    progress: Progress
    run_settings: RunSettings
    may_run_code: bool = True
    """False for samples that a config file names."""
    kin: Sequence[object] = ()
    """The models that are compared. The tokenizer or the preprocessor may lie beside any of them."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Given:
        """From any of the groups above."""
        timeout = arguments.get("timeout")
        provider = LiveProvider.of(*map(arguments.get, ("live", "live_options", "live_library")))
        settings = RunSettings(arguments.get("threads"), provider, DEFAULT_TIMEOUT if timeout is None else timeout)
        registry = arguments.get("registry") or Registry()
        ledger.reads(registry._files)
        ledger.reads([provider.library] if provider and provider.library else [])
        return cls(arguments, registry, arguments.get("progress") or no_progress, settings)

    def but(self, **arguments: Any) -> Given:
        """With other sizes or samples."""
        return replace(self, arguments={**self.arguments, **arguments})

    def open(self, source: ModelSource | Model, *, shared: bool = False, output: FilePath | None = None) -> SizedModel:
        """With its samples.

        Args:
            shared: The sizes are meant for several models, so this one need not know every name.
            output: Where a model that is made from this one will be saved. It is tested before any sample is read.
        """
        sizes = replace(Sizes.of(*map(self.arguments.get, ("dims", "shapes", "values"))), shared=shared)
        model = SizedModel.open(source, sizes, self.registry, self.run_settings)
        if output:
            check_target(Path(output), model.view.model)
        inputs, preprocess, labels = map(self.arguments.get, ("inputs", "preprocess", "labels"))
        if not inputs:
            for name in filter(self.arguments.get, ("preprocess", "labels", "task", "max_drop", "batch")):
                raise UsageError(f"--{name.replace('_', '-')} is for samples. Give some with --inputs.")
            return model
        from onnxlens.sampling.listing import read_samples

        kin = list(filter(None, map(path_of, self.kin)))
        found = read_samples(model, inputs, preprocess, labels, self.may_run_code, kin)
        return model.at(sizes.with_samples(found))
