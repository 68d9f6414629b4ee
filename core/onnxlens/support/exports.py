"""Names that a module offers, and imports only when they are first used."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path


def lazy_exports(module: str, file: str) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Its `__getattr__`, `__dir__` and `__all__`. They come from its stub, so that type checkers see the same names."""
    stub = Path(file).with_suffix(".pyi").read_text(encoding="utf-8")
    homes = {name: home for home, name in re.findall(r"^from (\S+) import (\w+) as ", stub, re.MULTILINE)}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        found = getattr(import_module(homes[name]), name)
        setattr(sys.modules[module], name, found)
        return found

    return find, lambda: sorted(homes), sorted(homes)
