"""Loading and running a model in ONNX Runtime, in a process of its own."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from onnxlens.model.load import TEXT_FORMATS
from onnxlens.model.save import by_reference
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.child import Child
from onnxlens.runtime.hosted import Hosted, Loadable, Setup

NEVER_ENDS = "The model may loop without end. If it is only slow, raise --timeout."

_MAX_RUNS = 100_000


def loadable(model: Model) -> Loadable:
    """What a child process needs to load the model."""
    return Loadable(*by_reference(model), model.run_settings.op_libraries)


class Remote:
    """An object in a child process. It is made when first called, and again after a crash."""

    def __init__(self, make: Callable[..., object], model: Model, *arguments: object, fresh: bool = False) -> None:
        self._make, self._model, self._arguments, self._fresh = make, model, arguments, fresh
        self._child: Child | None = None

    def call(self, method: str, *arguments: object) -> Any:
        """Raises `RunError` if the runtime refuses, and `Crash` if it dies."""
        return self._started().call(method, *arguments)

    def _started(self) -> Child:
        if self._child is None or not self._child.is_alive:
            _warn_of_rival_builds()
            # A library, once loaded, stays in its process.
            self._fresh = self._fresh or bool(self._model.run_settings.op_libraries)
            self._child = Child() if self._fresh else Child.spare()
            try:
                self._child.hold(self._make, self._loadable(), *self._arguments)
            except BaseException:
                self.close()
                raise
        return self._child

    def _loadable(self) -> Loadable:
        return loadable(self._model)

    def close(self) -> None:
        """Once this returns, the runtime has let go of the model's files."""
        child, self._child = self._child, None
        if child and self._fresh:
            child.end()
        elif child:
            child.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session(Remote):
    """A model that is ready to run. A run that takes longer than the model's timeout is stopped, and raises `Hang`."""

    def __init__(self, model: Model, setup: Setup | None = None, *, fresh: bool = False) -> None:
        setup = setup or Setup()
        setup = replace(setup, threads=setup.threads or model.run_settings.threads)
        super().__init__(Hosted, model, setup, fresh=fresh or setup.provider is not None)

    def run(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        """The outputs by name."""
        return dict(self._running(1, "run", dict(feed)))

    def warm_up(self, feed: Mapping[str, Array]) -> None:
        """Keep a feed to be timed on, and run it until the runtime has planned its memory."""
        self._running(1, "first_run", dict(feed))
        self.timed(0, 1)

    def timed(self, seconds: float, least: int, most: int = _MAX_RUNS) -> list[float]:
        """How long each run on that feed took."""
        return list(self._running(least + seconds / self._model.run_settings.timeout, "timed", seconds, least, most))

    def timed_cold(self, runs: int) -> list[float]:
        """The same, with the processor's caches emptied before each run."""
        return list(self._running(runs, "timed_cold", runs))

    def _running(self, timeouts: float, method: str, *arguments: object) -> Any:
        child = self._started()
        with child.limited(timeouts * self._model.run_settings.timeout, NEVER_ENDS):
            return child.call(method, *arguments)


def rival_builds(package: Path) -> list[str]:
    """The distributions that have installed files into the runtime's folder."""
    records = sorted(package.parent.glob("onnxruntime*.dist-info/RECORD"))
    owners = (record.parent.name for record in records if b"\nonnxruntime/__init__.py," in b"\n" + record.read_bytes())
    return [owner.partition("-")[0].replace("_", "-") for owner in owners]


@cache
def _warn_of_rival_builds() -> None:
    spec = importlib.util.find_spec("onnxruntime")
    builds = rival_builds(Path(spec.origin).parent) if spec and spec.origin else []
    if len(builds) > 1:
        warnings.warn(
            f"{' and '.join(builds)} are both installed, and overwrite each other's files. To keep {max(builds)}: "
            f"pip uninstall -y {' '.join(builds)}, then pip install {max(builds)}",
            stacklevel=2,
        )


class Deployed(Session):
    """A model as a program would ship it: read from its file by a fresh process, with the runtime's defaults."""

    def __init__(self, model: Model, setup: Setup) -> None:
        super().__init__(model, replace(setup, level="ENABLE_ALL", deployed=True), fresh=True)

    def _loadable(self) -> Loadable:
        path = self._model.path
        if path is None or path.suffix.lower() in TEXT_FORMATS or not str(path).isprintable():
            return super()._loadable()
        return Loadable(str(path.absolute()), None, self._model.run_settings.op_libraries)
