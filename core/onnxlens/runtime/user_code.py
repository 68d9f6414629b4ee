"""The user's own code, where it cannot change our folder, print into our report or keep us waiting."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from onnxlens.runtime.child import Child

_CURE = "If it is only slow, raise --timeout."


class UserCode:
    """An object in a process of its own, which ends once this is closed or dropped. `SampleTarget.apart` makes one."""

    def __init__(self, name: str, timeout: float, make: Callable[..., object], *arguments: object) -> None:
        self.timeout = timeout
        """The seconds that one call may take."""
        self._child = Child(name)
        weakref.finalize(self, self._child.end)
        self._child.hold(make, *arguments)

    def call(self, method: str, *arguments: object) -> Any:
        """What a method of the object returns, or the `OnnxLensError` that it raises. Both must be picklable."""
        with self._child.limited(self.timeout, _CURE):
            return self._child.call(method, *arguments)

    def close(self) -> None:
        """End the process, and any that it started."""
        self._child.end()
