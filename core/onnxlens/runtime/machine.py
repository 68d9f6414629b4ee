"""This process's memory, and the machine's name."""

import os
import platform
import re
import sys
from pathlib import Path
from typing import Any


def resident_bytes() -> int:
    """What this process holds in memory now."""
    return int(_psutil().Process().memory_info().rss)


def peak_resident_bytes() -> int:
    """The most that it has held. psutil knows that only on Windows."""
    if sys.platform == "win32":
        return int(_psutil().Process().memory_info().peak_wset)
    if found := _from_proc("self/status", r"VmHWM:\s*(\d+)"):  # Linux's getrusage counts the parent's peak too
        return 1024 * int(found)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def chosen_threads(given: int | None) -> int | None:
    """Those that were given, or else set in the environment. Only newer runtimes read that themselves."""
    variable = os.environ.get("ORT_INTRA_OP_NUM_THREADS", "")
    return given or (int(variable) if variable.isdecimal() else 0) or None


def threads_used(given: int | None) -> int:
    """Unless it is told, the runtime takes one for each core."""
    return int(chosen_threads(given) or _psutil().cpu_count(logical=False) or _psutil().cpu_count() or 1)


def machine_name() -> str:
    """Such as "Apple M2, Darwin arm64"."""
    processor = _from_proc("cpuinfo", r"(?m)^(?:model name|Model)\s*: (.*)") or platform.processor()
    return ", ".join(filter(None, [processor, f"{platform.system()} {platform.machine()}"]))


def _psutil() -> Any:
    """Imported late, as only measuring needs it."""
    import psutil

    return psutil


def _from_proc(name: str, pattern: str) -> str | None:
    file = Path("/proc", name)
    found = re.search(pattern, file.read_text(errors="replace")) if file.exists() else None
    return found[1] if found else None
