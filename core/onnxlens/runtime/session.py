"""Loading and running a model in ONNX Runtime, on the CPU."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxlens.errors import OnnxLensError, first_line
from onnxlens.model.save import save_scratch
from onnxlens.model.storage import Array, Model

_FATAL_ONLY = 4


class RunError(OnnxLensError):
    """ONNX Runtime could not load or run a model."""


def onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


@contextmanager
def staged(model: Model) -> Iterator[Path]:
    """A copy of the model in a scratch folder, where the runtime can read it whatever its layout was."""
    with tempfile.TemporaryDirectory(prefix="onnxlens-") as folder:
        path = Path(folder) / "model.onnx"
        save_scratch(model, path)
        yield path


def unoptimised_options() -> Any:
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def open_session(path: Path, options: Any) -> Any:
    ort = onnxruntime()
    ort.set_seed(0)  # for the model's own random ops
    try:
        return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # the runtime's exceptions share no other base
        raise RunError(f"ONNX Runtime cannot load the model: {reason(error)}") from error


def run(session: Any, feed: Mapping[str, Array]) -> list[Any]:
    options = onnxruntime().RunOptions()
    options.log_severity_level = _FATAL_ONLY
    try:
        return list(session.run(None, dict(feed), options))
    except Exception as error:
        raise RunError(f"ONNX Runtime cannot run the model: {reason(error)}") from error


def reason(error: Exception) -> str:
    """The runtime's message without its status codes, scratch paths and C++ source locations."""
    noise = (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned "
        r"|\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? "
    )
    return first_line(Exception(re.sub(noise, "", str(error)))).rstrip(". ")
