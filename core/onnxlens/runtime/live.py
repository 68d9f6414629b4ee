"""Asking a real provider which nodes it takes. That compiles them and can abort, so it has its own process."""

from __future__ import annotations

import importlib
import importlib.util
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onnxlens.model.save import by_reference
from onnxlens.model.storage import Model
from onnxlens.runtime.session import RunError, loading, onnxruntime, session_options
from onnxlens.support.errors import OnnxLensError, unknown_name

_SUFFIX = "ExecutionProvider"


class Placement(NamedTuple):
    """The name and op type of each node, as the runtime placed them."""

    provider: str
    partitions: list[list[tuple[str, str]]]
    on_cpu: list[tuple[str, str]]


def placement(
    model: Model, provider: str, options: Mapping[str, str], library: Path | None, optimize: bool
) -> Placement:
    """Where the runtime puts each node, when it loads the model with this provider."""
    serialised, weights = by_reference(model)
    with tempfile.TemporaryDirectory(prefix="onnxlens-") as folder:
        request = {
            "provider": provider,
            "options": {key: str(value) for key, value in options.items()},
            "library": library and str(library.resolve()),
            "weights": weights and str(weights),
            "optimize": optimize,
        }
        (Path(folder) / "model.onnx").write_bytes(serialised)
        # Providers print freely, so the answer comes back in a file.
        command = [sys.executable, "-P", "-m", __name__, folder, json.dumps(request)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if not (Path(folder) / "answer.json").exists():
            said = done.stderr.strip().rpartition("\n")[2][:300] or "nothing"
            raise RunError(f"{provider} ended its process with status {done.returncode}, saying: {said}")
        answer = json.loads((Path(folder) / "answer.json").read_text())
    if "error" in answer:
        raise RunError(answer["error"])
    return Placement(**answer)


def _ask(
    path: Path, provider: str, options: dict[str, str], library: str | None, weights: str | None, optimize: bool
) -> Placement:
    ort, settings = onnxruntime(), session_options(Path(weights) if weights else None)
    if optimize:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    name, built_in = _select(ort, settings, provider, options, library)
    with loading():
        session = ort.InferenceSession(path, settings, built_in, enable_fallback=False)
    if name not in session.get_providers():
        raise RunError(f"{name} is installed but did not start. Check its options and libraries.")
    parts = [
        (part.ep_name, [(node.name, node.op_type) for node in part.get_nodes()])
        for part in session.get_provider_graph_assignment_info()
    ]
    elsewhere = [node for owner, nodes in parts if owner != name for node in nodes]
    return Placement(name, [nodes for owner, nodes in parts if owner == name], elsewhere)


def _select(ort: Any, settings: Any, provider: str, options: dict[str, str], library: str | None) -> tuple[str, Any]:
    """The provider's full name, and the session's `providers` argument if it is built into the runtime."""
    short = provider.lower().removesuffix(_SUFFIX.lower())
    known = {name.lower().removesuffix(_SUFFIX.lower()): name for name in ort.get_available_providers()}
    if short in known and not library:
        return known[short], [(known[short], options)]
    name = provider.removesuffix(_SUFFIX) + _SUFFIX
    if not library:
        name, library = _installed_plugin(short, list(known.values()))
    try:
        before = {device.ep_name for device in ort.get_ep_devices()}
        ort.register_execution_provider_library(name, library)
    except Exception as error:
        raise RunError(f"The provider library {library} cannot be loaded: {error}") from error
    devices = [device for device in ort.get_ep_devices() if device.ep_name not in before]
    if not devices:
        raise RunError(f"{name} offers no device on this machine.")
    settings.add_provider_for_devices(devices[:1], options)
    return devices[0].ep_name, None


def _installed_plugin(short: str, built_in: list[str]) -> tuple[str, str]:
    """Plugin providers come as packages, such as onnxruntime_qnn, that say where their library is."""
    for package in (f"onnxruntime_{short}", f"onnxruntime_ep_{short}") if short.isidentifier() else ():
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            return module.get_ep_name(), module.get_library_path()
    raise RunError(f"{unknown_name('installed provider', short, built_in)} For a plugin, add --live-library.")


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    try:
        result = _ask(scratch / "model.onnx", **json.loads(sys.argv[2]))._asdict()
    except OnnxLensError as failure:
        result = {"error": str(failure)}
    (scratch / "answer.json").write_text(json.dumps(result))
