"""ONNX Runtime itself. This runs in a child process, and imports neither onnx nor anything that does."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any, Literal, NamedTuple, TypeAlias

from onnxlens.runtime.machine import chosen_threads, peak_resident_bytes, resident_bytes
from onnxlens.support.errors import (
    NO_MEMORY,
    NotInstalled,
    OnnxLensError,
    OutOfMemory,
    RunError,
    out_of_memory,
    unknown_name,
)
from onnxlens.support.run_settings import LiveProvider
from onnxlens.support.temporary import no_room, temporary_folder

Level: TypeAlias = Literal["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"]

_FATAL_ONLY = 4
_SUFFIX = "ExecutionProvider"
_MORE_THAN_CACHES = 128 << 20
_KEPT_BYTES = 1 << 16  # enough for any operand whose contents a provider examines
_NUMBERS = {f"tensor({name})": name for name in "bool float16 int8 int16 int32 int64 uint8 uint16 uint32".split()}
_NUMBERS |= {"tensor(float)": "float32", "tensor(double)": "float64"}
_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|File too large")


class Loadable(NamedTuple):
    """A model, as bytes or a path, with the folder of its weights and the libraries of its custom ops."""

    model: bytes | str
    folder: Path | None
    op_libraries: Sequence[Path]


@dataclass(frozen=True)
class Setup:
    """How a session is made. By default it runs the graph as written, on the CPU, in little memory."""

    level: Level = "DISABLE_ALL"
    profile_in: Path | None = None
    provider: LiveProvider | None = None
    entries: Mapping[str, str] = field(default_factory=dict)
    deployed: bool = False
    """Whether to leave the runtime's own choices for speed, as a program that ships the model would."""
    threads: int | None = None
    save_as: Path | None = None
    """Where to write the optimised graph. Its large weights go nowhere."""
    log_level: int = _FATAL_ONLY
    """From 0, which is everything."""
    by_cpu_time: bool = False
    """Whether runs are timed by the calling thread's CPU time, which other programs hardly change."""


def onnxruntime() -> Any:
    """The module, imported late and with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        if NO_MEMORY.search(str(error)):
            raise out_of_memory("ONNX Runtime") from None
        raise NotInstalled(
            f"ONNX Runtime cannot be imported ({error}). Install onnxruntime, or one of its builds"
        ) from error
    return onnxruntime


def runtime_ops() -> list[tuple[str, str]]:
    """The domain and type of the ops that ONNX Runtime adds to ONNX's for models to use."""
    schemas = onnxruntime().capi._pybind_state.get_all_operator_schema()
    return [(schema.domain, schema.name) for schema in schemas if schema.domain in ("", "com.microsoft")]


def _options(source: Loadable, setup: Setup) -> Any:
    ort = onnxruntime()
    options = ort.SessionOptions()
    entries = dict(setup.entries)
    options.intra_op_num_threads = chosen_threads(setup.threads) or 0
    if not setup.deployed:
        entries["session.disable_prepacking"] = "1"
    if setup.save_as:
        options.optimized_model_filepath = str(setup.save_as)
        with suppress(OSError):  # where there are no links, the weights are written after all
            setup.save_as.with_name("unwritten").symlink_to(os.devnull)
        entries["session.optimized_model_external_initializers_file_name"] = "unwritten"
        entries["session.optimized_model_external_initializers_min_size_in_bytes"] = str(_KEPT_BYTES)
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{setup.level}")
    options.log_severity_level = setup.log_level
    if source.folder:
        entries["session.model_external_initializers_file_folder_path"] = str(source.folder)
    for entry in entries.items():
        options.add_session_config_entry(*entry)
    for library in source.op_libraries:
        with _failing(f"load the custom ops in {library}", NotInstalled):
            options.register_custom_ops_library(str(library))
    if setup.profile_in:
        options.enable_profiling = True
        options.profile_file_prefix = str(setup.profile_in / "profile")
    return options


class Footprint(NamedTuple):
    """What it took to load a model and run it, and in which runtime."""

    load_seconds: float
    peak_resident_bytes: int
    provider: str
    version: str


class Hosted:
    """A loaded model."""

    def __init__(self, source: Loadable, setup: Setup) -> None:
        ort = onnxruntime()
        options = _options(source, setup)
        self._provider = "CPUExecutionProvider"
        providers = ["CPUExecutionProvider"]
        if setup.provider:
            ort.set_default_logger_severity(setup.log_level)  # a provider's library reads it when it is registered
            self._provider, providers = _select(ort, options, setup.provider)
        elif not setup.deployed:
            # The default order widens every float16 weight before it uses any, which takes five times their size.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # sessions take turns
        ort.set_seed(0)  # for the model's own random ops
        self._resident = resident_bytes()
        start = perf_counter()
        with _failing("load the model"):
            self._session = ort.InferenceSession(source.model, options, providers, enable_fallback=False)
        self._load_seconds = perf_counter() - start
        self._feed = dict[str, Any]()
        self._clock = thread_time if setup.by_cpu_time else perf_counter
        if self._provider not in self._session.get_providers():
            raise RunError(f"{self._provider} is installed but did not start. Check its options and libraries")
        self._quiet = ort.RunOptions()
        self._quiet.log_severity_level = _FATAL_ONLY

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name."""
        with _failing("run the model"):
            outputs = self._session.run(None, self._typed(feed), self._quiet)
        return dict(zip((spec.name for spec in self._session.get_outputs()), outputs, strict=True))

    def _typed(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Numbers take the session's own types, as a transform may change them."""
        given = ((spec, feed[spec.name]) for spec in self._session.get_inputs() if spec.name in feed)
        return {s.name: each.astype(_NUMBERS[s.type], copy=False) if s.type in _NUMBERS else each for s, each in given}

    def first_run(self, feed: Mapping[str, Any]) -> None:
        """Keep a feed to be timed on, and run it once."""
        self._feed = self._typed(feed)
        self.timed(0, 1, 1)

    def timed(self, seconds: float, least: int, most: int) -> list[float]:
        """How long each run took."""
        times = list[float]()
        end = perf_counter() + seconds
        with _failing("run the model"):
            while len(times) < least or (perf_counter() < end and len(times) < most):
                start = self._clock()
                self._once()
                times.append(self._clock() - start)
        return times

    def _once(self) -> None:
        self._session.run(None, self._feed, self._quiet)

    def share_of_a_core(self, seconds: float) -> float:
        """What the calling thread gets while the model runs. On an idle machine, that is all of one."""
        start, used = perf_counter(), thread_time()
        self.timed(seconds, 1, 1 << 30)
        return (thread_time() - used) / (perf_counter() - start)

    def timed_cold(self, runs: int) -> list[float]:
        """The same, each after reading more memory than the processor's caches hold."""
        times = []
        for _ in range(runs):
            _beyond_caches().find(1)
            times += self.timed(0, 1, 1)
        return times

    def footprint(self) -> Footprint:
        """Only a fresh process gives a true figure for memory."""
        rise = max(peak_resident_bytes() - self._resident, 0)
        return Footprint(self._load_seconds, rise, self._provider, onnxruntime().__version__)

    def end_profiling(self) -> str:
        """The path of the profile."""
        return str(self._session.end_profiling())

    def assignment(self) -> tuple[str, list[tuple[str, list[tuple[str, str]]]]]:
        """The provider's full name; and each partition's provider, with its nodes' names and op types."""
        if not hasattr(self._session, "get_provider_graph_assignment_info"):
            raise NotInstalled("Only ONNX Runtime 1.24 and later tell where they place nodes")
        parts = self._session.get_provider_graph_assignment_info()
        return self._provider, [(p.ep_name, [(node.name, node.op_type) for node in p.get_nodes()]) for p in parts]


@cache
def _beyond_caches() -> bytes:
    return b"\2" * _MORE_THAN_CACHES


class LoneNode(NamedTuple):
    """A model of one node, with the name, type and shape of each input."""

    model: bytes
    inputs: Sequence[tuple[str, str, tuple[int, ...]]]


class Trial:
    """Whether a model loads, and in which release."""

    def __init__(self, source: Loadable) -> None:
        self._source = source

    def version(self) -> str:
        """Such as "1.24.1"."""
        return str(onnxruntime().__version__)

    def load(self) -> None:
        """Nothing is computed, not even constants."""
        Hosted(self._source, Setup(threads=1))

    def failures(self, nodes: Sequence[LoneNode]) -> list[str | None]:
        """For each node, why it does not run on ones. One that does not load by itself is not judged."""
        return list(map(self._failure, nodes))

    def _failure(self, node: LoneNode) -> str | None:
        import numpy as np

        try:
            loaded = Hosted(Loadable(node.model, None, ()), Setup(threads=1))
        except RunError:
            return None
        try:
            loaded.run({name: np.ones(shape, dtype) for name, dtype, shape in node.inputs})
        except OutOfMemory:
            raise
        except RunError as error:
            return str(error).partition("Status Message: ")[2] or None  # without one, no kernel spoke
        return None


class Optimiser:
    """Gives a model as the runtime holds it after its optimisations, without its large weights."""

    def __init__(self, source: Loadable, level: Level = "ENABLE_BASIC") -> None:
        self._source, self._level = source, level

    def has_compiler(self) -> bool:
        """Whether the runtime can give the graph before it widens the float16 nodes that the CPU lacks."""
        return tuple(map(int, onnxruntime().__version__.split(".")[:2])) >= (1, 24)

    def optimised(self) -> bytes:
        """From the compiler, as a session's file has Casts around float16 nodes that no provider sees."""
        ort = onnxruntime()
        if not self.has_compiler():
            return self._from_session()

        def place(name: str, value: Any, _: Any) -> Any:
            size = value.tensor_size_in_bytes()
            return ort.OrtExternalInitializerInfo("unwritten", 0, size) if size > _KEPT_BYTES else None

        with _failing("load the model"):
            compiler = ort.ModelCompiler(
                _options(self._source, Setup()),
                self._source.model,
                graph_optimization_level=getattr(ort.GraphOptimizationLevel, f"ORT_{self._level}"),
                get_initializer_location_func=place,
            )
            return bytes(compiler.compile_to_bytes())

    def _from_session(self) -> bytes:
        with temporary_folder() as folder:
            saved = folder / "model.onnx"
            Hosted(self._source, Setup(self._level, save_as=saved))
            return saved.read_bytes()


def _select(ort: Any, settings: Any, wanted: LiveProvider) -> tuple[str, Any]:
    """The provider's full name, and the session's `providers` argument if it is built into the runtime."""
    provider = wanted.name
    options = {key: str(value) for key, value in wanted.options.items()}
    library = str(wanted.library) if wanted.library else None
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
        raise NotInstalled(f"The provider library {library} cannot be loaded: {error}") from error
    devices = [device for device in ort.get_ep_devices() if device.ep_name not in before]
    if not devices:
        raise NotInstalled(f"{name} offers no device on this machine")
    settings.add_provider_for_devices(devices[:1], options)
    return devices[0].ep_name, None


def _installed_plugin(short: str, built_in: list[str]) -> tuple[str, str]:
    """Plugin providers come as packages, such as onnxruntime_qnn, that say where their library is."""
    for package in (f"onnxruntime_{short}", f"onnxruntime_ep_{short}") if short.isidentifier() else ():
        if importlib.util.find_spec(package):
            module = importlib.import_module(package)
            return module.get_ep_name(), module.get_library_path()
    raise NotInstalled(f"{unknown_name('installed provider', short, built_in)} For a plugin, add --live-library")


@contextmanager
def _failing(work: str, kind: type[RunError] = RunError) -> Iterator[None]:
    try:
        yield
    except (OnnxLensError, MemoryError):
        raise
    except Exception as error:  # the runtime's exceptions share no other base
        if NO_MEMORY.search(str(error)):
            raise out_of_memory("ONNX Runtime") from None
        if _NO_ROOM.search(str(error)):
            raise no_room() from None
        raise kind(f"ONNX Runtime cannot {work}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    """The runtime's message without its status codes, scratch paths, C++ source locations and a sample's index."""
    noise = (
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|Non-zero status code returned "
        r"|\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? |(?<= idx)=-?\d+"
    )
    return " ".join(re.sub(noise, "", str(error)).split())[:300].rstrip(". ")
