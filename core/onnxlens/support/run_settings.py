"""What the user says of how models are to be run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onnxlens.support.errors import UsageError

DEFAULT_TIMEOUT = 60.0

_MAX_THREADS = 1024


class LiveProvider(NamedTuple):
    """An installed execution provider, or one in a shared library."""

    name: str
    options: Mapping[str, str] = {}
    library: Path | None = None

    @classmethod
    def of(
        cls, name: str | None, options: Mapping[str, str] | None, library: str | os.PathLike[str] | None
    ) -> LiveProvider | None:
        """From a caller's arguments. None if they name no provider."""
        if not name and (options or library):
            raise UsageError("Options or a library were given for a live provider, but none is named. Add --live.")
        return cls(name, options or {}, Path(library).resolve() if library else None) if name else None


@dataclass(frozen=True)
class RunSettings:
    """They go with a model, and with every copy that is made of it."""

    threads: int | None = None
    provider: LiveProvider | None = None
    """What outputs are compared on, and runs are timed on, in place of the CPU."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds after which one run is stopped."""
    op_libraries: tuple[Path, ...] = ()
    """The shared libraries that ONNX Runtime needs for custom ops."""

    def __post_init__(self) -> None:
        if self.threads is not None and not 0 < self.threads <= _MAX_THREADS:
            raise UsageError(f"The threads must be from 1 to {_MAX_THREADS:,}.")
        if not self.timeout > 0:
            raise UsageError("The timeout must be more than 0 seconds.")
