"""Reading a profile that ONNX Runtime wrote."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from onnxlens.support.errors import UsageError, first_line
from onnxlens.support.files import read_text

_KERNEL = "_kernel_time"
_TELLING_KERNELS = 32


class TracedKernel(NamedTuple):
    """One node of the runtime's own graph, over all runs."""

    name: str
    op: str
    provider: str
    seconds: float
    """In a typical run, without the time of the subgraphs that it runs."""
    input_shapes: Sequence[Sequence[int]]


class Profile(NamedTuple):
    """The kernels in the order that they first ran, and the time of each run."""

    kernels: list[TracedKernel]
    run_seconds: list[float]


def read_profile(path: Path) -> Profile:
    """The first of several runs is left out, as it plans memory and warms caches."""
    try:
        content = json.loads(read_text(path))
        profile = _profile(content["traceEvents"] if isinstance(content, dict) else content)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path} is not a profile from ONNX Runtime ({first_line(error)}). {_HOW}") from error
    if not profile.kernels:
        raise UsageError(f"{path} records no kernel. {_HOW}")
    return profile


_HOW = "Set enable_profiling, run the model, and take the file that end_profiling() names."


def _profile(events: Sequence[Mapping[str, Any]]) -> Profile:
    runs = sorted((event["ts"], event["dur"]) for event in events if event.get("name") == "model_run")
    starts = [start for start, _ in runs[1:]]
    by_run: dict[int, list[tuple[Mapping[str, Any], int]]] = defaultdict(list)
    for event, microseconds in _own_times([event for event in events if event.get("name", "").endswith(_KERNEL)]):
        by_run[bisect_right(starts, event["ts"])].append((event, microseconds))
    counted = _alike({run: [event for event, _ in by_run[run]] for run in range(1, len(runs)) or range(1)})
    latest = dict[tuple[str, str], Mapping[str, Any]]()
    spent: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for run in counted:
        for event, microseconds in by_run[run]:
            key = event["name"].removesuffix(_KERNEL), event["args"]["op_name"]
            latest[key] = event["args"]
            spent[key][run] += microseconds
    kernels = [
        TracedKernel(
            *key,
            provider=str(arguments.get("provider", "CPUExecutionProvider")),
            seconds=median(spent[key][run] for run in counted) / 1e6,
            input_shapes=[shape for each in arguments.get("input_type_shape", ()) for shape in each.values()],
        )
        for key, arguments in latest.items()
    ]
    return Profile(kernels, [runs[run][1] / 1e6 for run in counted if runs])


def _alike(kernels: Mapping[int, Sequence[Mapping[str, Any]]]) -> list[int]:
    """The runs at the commonest sizes, as their first kernels show them: later ones may depend on data."""
    by_sizes = defaultdict(list)
    for run, events in kernels.items():
        if events:
            by_sizes[repr([event["args"].get("input_type_shape") for event in events[:_TELLING_KERNELS]])].append(run)
    return max(by_sizes.values(), key=lambda runs: (len(runs), runs[-1]), default=[])


def _own_times(events: Sequence[Mapping[str, Any]]) -> Iterator[tuple[Mapping[str, Any], int]]:
    """A kernel is recorded when it ends, so those of its subgraphs are the earlier ones that began after it.

    The gaps between those are mostly the profiler's own work, and count for nobody, as they do in the main graph.
    """
    finished: dict[object, list[Mapping[str, Any]]] = defaultdict(list)
    for event in events:
        earlier = finished[event.get("tid")]
        inner = []
        while earlier and earlier[-1]["ts"] >= event["ts"]:
            inner.append(earlier.pop())
        earlier.append(event)
        span = inner[0]["ts"] + inner[0]["dur"] - inner[-1]["ts"] if inner else 0
        yield event, max(event["dur"] - span, 0)
