"""Qualcomm's QNN. What it takes depends on its own fusions, so its compiler is asked, which needs no device."""

from __future__ import annotations

import importlib.util
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from onnxlens.api import EpChecker, Placement, UsageError, temporary_folder

_SOCS = {"SM8550": 43, "SM8650": 57, "SM8750": 69, "SM8850": 87, "SC8380XP": 60}
_ESTIMATES = {"spill": "spill", "fill": "fill", "read_total": "memory reads", "write_total": "memory writes"}
_PLAIN_WORDS = {
    "Cannot get shape|must be static": "its shapes must be fixed when the model loads; see transform fix-shapes",
    "Operators of type .* are not supported": "the op is not supported, unless it is part of a pattern that QNN fuses",
    "configured to not take (DQ|Q) nodes": "QNN leaves the quantization of a model's inputs and outputs to the CPU",
    "Failed to (add|create .*) node": "QNN has the op, but not for these types, ranks or attributes",
}


@dataclass(frozen=True)
class QnnOptions:
    soc_model: str = "SM8650"
    """A part number, or QNN's own number for it. The default is the Snapdragon 8 Gen 3."""
    timeout: float = 300

    def __post_init__(self) -> None:
        if not str(self.soc_model).isdecimal() and str(self.soc_model).upper() not in _SOCS:
            raise ValueError(f"soc_model must be {', '.join(_SOCS)} or QNN's number for a SoC, not '{self.soc_model}'.")
        if not self.timeout > 0:
            raise ValueError("timeout must be more than 0 seconds.")


def _ask(load: Callable[..., Placement], options: QnnOptions) -> Placement:
    if not importlib.util.find_spec("onnxruntime_qnn"):
        raise UsageError(
            "qnn asks Qualcomm's compiler, which is not installed. In onnxlens's folder: pip install \".[qnn]\""
        )
    with temporary_folder() as folder:
        settings = {
            "backend_type": "htp",
            "soc_model": _SOCS.get(str(options.soc_model).upper(), options.soc_model),
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": str(folder),
        }
        placed = load("qnn", settings, verbose=True, timeout=options.timeout)
        if "SetupBackend failed" in placed.log:  # it would otherwise seem to refuse every node
            raise UsageError(f"QNN does not start for the soc_model {options.soc_model}. Try {', '.join(_SOCS)}.")
        return replace(placed, reasons=dict(_reasons(folder)), estimated_bytes=dict(_estimates(placed.log)))


def _reasons(folder: Path) -> Iterator[tuple[str, str]]:
    for trace in folder.glob("*.json"):
        for node in json.loads(trace.read_text(encoding="utf-8", errors="replace")).get("unsupported_nodes", ()):
            said = " ".join(node["reason"].replace(f"`{node['node_name']}`", "").split())
            plain = (words for pattern, words in _PLAIN_WORDS.items() if re.search(pattern, said))
            yield node["node_name"], next(plain, f"QNN says: {said:.200}")


def _estimates(log: str) -> Iterator[tuple[str, int]]:
    """The compiler prints each figure once for each partition."""
    for key, label in _ESTIMATES.items():
        if sizes := re.findall(rf"\b{key}_bytes=(\d+)", log):
            yield label, sum(map(int, sizes))


def _notes(options: QnnOptions) -> Iterator[str]:
    yield f"Qualcomm's compiler is asked, for the SoC {options.soc_model}. It has not been compared with a device."


def checker() -> EpChecker:
    summary = "Qualcomm's NPUs, by asking their compiler. Needs the extra 'qnn'."
    return EpChecker(name="qnn", summary=summary, options=QnnOptions, live=_ask, notes=_notes)
