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


def loadable(model: Model) -> Loadable:
    """What a child process needs to load the model."""
    return Loadable(*by_reference(model), model.op_libraries)


class Remote:
    """An object in a child process. It is made when first called, and again after a crash."""

    def __init__(self, make: Callable[..., object], model: Model, *arguments: object, fresh: bool = False) -> None:
        self._make, self._model, self._arguments, self._fresh = make, model, arguments, fresh
        self._child: Child | None = None

    def call(self, method: str, *arguments: object) -> Any:
        """Raises `RunError` if the runtime refuses, and `Crash` if it dies."""
        if self._child is None or not self._child.is_alive:
            _warn_of_rival_builds()
            # A library, once loaded, stays in its process.
            self._fresh = self._fresh or bool(self._model.op_libraries)
            self._child = Child() if self._fresh else Child.spare()
            try:
                self._child.hold(self._make, self._loadable(), *self._arguments)
            except BaseException:
                self.close()
                raise
        return self._child.call(method, *arguments)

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
    """A model that is ready to run."""

    def __init__(self, model: Model, setup: Setup | None = None) -> None:
        setup = setup or Setup()
        super().__init__(Hosted, model, setup, fresh=setup.provider is not None)

    def run(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        """The outputs by name."""
        return dict(self.call("run", dict(feed)))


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


class Deployed(Remote):
    """A model as a program would ship it: read from its file by a fresh process, with the runtime's defaults."""

    def __init__(self, model: Model, setup: Setup) -> None:
        super().__init__(Hosted, model, replace(setup, level="ENABLE_ALL", deployed=True), fresh=True)

    def _loadable(self) -> Loadable:
        path = self._model.path
        if path is None or path.suffix.lower() in TEXT_FORMATS or not str(path).isprintable():
            return super()._loadable()
        return Loadable(str(path.absolute()), None, self._model.op_libraries)
