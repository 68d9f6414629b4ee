"""Loading and running a model in ONNX Runtime, on the CPU."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxlens.model.save import by_reference
from onnxlens.model.storage import Array, Model
from onnxlens.support.errors import OnnxLensError

_FATAL_ONLY = 4


class RunError(OnnxLensError):
    """ONNX Runtime could not load or run a model."""


def onnxruntime() -> Any:
    """The module, imported late and with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def runtime_ops() -> list[tuple[str, str]]:
    """The domain and type of the ops that ONNX Runtime adds to ONNX's for models to use."""
    schemas = onnxruntime().capi._pybind_state.get_all_operator_schema()
    return [(schema.domain, schema.name) for schema in schemas if schema.domain in ("", "com.microsoft")]


def session_options(folder: Path | None) -> Any:
    """Quiet, unoptimised options for a model from `by_reference`."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.disable_prepacking", "1")
    if folder:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return options


def open_session(model: Model, profile_in: Path | None = None) -> Any:
    """An unoptimised session on the CPU, with its profiler on if given a folder."""
    serialised, folder = by_reference(model)
    ort, options = onnxruntime(), session_options(folder)
    # The default order widens every float16 weight before it uses any, which takes five times their size.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    if profile_in:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile_in / "profile")
    ort.set_seed(0)  # for the model's own random ops
    with loading():
        return ort.InferenceSession(serialised, options, ["CPUExecutionProvider"], enable_fallback=False)


@contextmanager
def loading() -> Iterator[None]:
    """Turns the runtime's failure to load a model into a `RunError`."""
    try:
        yield
    except Exception as error:  # the runtime's exceptions share no other base
        raise RunError(f"ONNX Runtime cannot load the model: {reason(error)}") from error


def run(session: Any, feed: Mapping[str, Array]) -> list[Any]:
    """All the outputs, or a `RunError`."""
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
    return " ".join(re.sub(noise, "", str(error)).split())[:300].rstrip(". ")
