"""Commands for people to paste into their own shell."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path


def command_line(words: Sequence[str | Path]) -> str:
    """Quoted for sh, PowerShell or cmd, whichever is in use. A path is never taken for a flag."""
    texts = [f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in words]
    return " ".join(map(_QUOTERS[_shell()], texts))


def _shell() -> str:
    if os.name != "nt" or "SHELL" in os.environ:  # Git Bash sets it
        return "sh"
    return "cmd" if "PROMPT" in os.environ else "powershell"


def _is_plain(word: str) -> bool:
    return bool(re.fullmatch(r"[\w./\\:=+-]+", word))


def _for_cmd(word: str) -> str:
    """A percent sign is live even in quotes, so it is escaped between two."""
    return word if _is_plain(word) else '"' + word.replace('"', '""').replace("%", '"^%"') + '"'


def _for_powershell(word: str) -> str:
    """It takes curly quotes for straight ones."""
    return word if _is_plain(word) else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'"


_QUOTERS = {"sh": shlex.quote, "cmd": _for_cmd, "powershell": _for_powershell}
