"""Estimating a model's fastest run, kernel by kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from onnxlens.algebra import dims
from onnxlens.algebra.types import Dim
from onnxlens.costs.latency import Classified, classified
from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.shapes.binding import overridden
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, SizeError, UsageError
from onnxlens.support.files import FilePath
from onnxlens_commands.estimate.device import Device
from onnxlens_commands.estimate.findings import Estimate
from onnxlens_commands.providers.optimise import optimised
from onnxlens_commands.timing.kernels import CPU, KernelTime, kernel_times, named, with_sources
from onnxlens_commands.timing.origins import Kernel
from onnxlens_commands.timing.trace import Profile, TracedKernel

Part: TypeAlias = list[tuple[float, Dim]]
"""Some of the time: the largest of these products of seconds and an amount."""

_FAR_BEYOND = 16  # times the largest kernel of its class that was timed
_UNLIKE = 1.5  # raises the upper end for a kernel that is unlike any that was timed
_NO_CLASS = 10  # a roofline is a lower bound, and kernels that nobody tuned are far from it


def fused(model: SizedModel) -> SizedModel:
    """The file after the runtime's fusions, which are the same on every CPU, at the same sizes."""
    graph, _ = optimised(named(model.view), "ENABLE_EXTENDED")
    return model.beside(graph, replace(model.sizes, shared=True))


def total_terms(model: SizedModel) -> tuple[dict[tuple[str, str], int], dict[tuple[str, str], int]]:
    """By class and term, the amounts in a model with fixed shapes; and the most that one call of a kernel has."""
    totals: dict[tuple[str, str], int] = Counter()
    largest: dict[tuple[str, str], int] = Counter()
    for kernel in classified(model.inference, model.costs, model.registry.latency_models):
        for term, amount in kernel.terms.items():
            key = kernel.name or "", term
            totals[key] += int(amount)
            largest[key] = max(largest[key], int(amount) // max(int(kernel.work.calls), 1))
    return totals, largest


class Estimator:
    """For one model on one device, at any sizes."""

    def __init__(self, model: SizedModel, device: FilePath) -> None:
        self._model = model
        self._device = Device.read(device)

    @classmethod
    def of(cls, model: SizedModel, device: FilePath | None) -> Estimator | None:
        """None without a device."""
        return None if device is None else cls(model, device)

    @cached_property
    def _fused(self) -> SizedModel | None:
        """None if the runtime cannot load the file, or would fold in a size that is overridden."""
        with suppress(OnnxLensError):
            if not overridden(self._model.view.graph, self._model.inference.inputs):
                return fused(self._model)
        return None

    def estimate(self, model: SizedModel | None = None) -> Estimate | None:
        """At the reference sizes of this model, or of the same at other sizes. None if there are none."""
        model = model or self._model
        if model.figures is None:
            return None
        if not self._device.classes:
            return self._roofline(model, model.figures.costs)
        if self._fused and not _has_given_data_sizes(model):
            with suppress(SizeError, UsageError):
                graph = self._fused.at(model.at_reference.sizes)
                if graph.figures and graph.costs.complete >= model.figures.costs.complete:
                    return self._by_class(model, graph)
        return self._by_class(model, model)

    def _roofline(self, model: SizedModel, costs: NodeCosts) -> Estimate:
        limits = [[seconds * int(amount) for seconds, amount in self._limits(row)] for row in costs.rows]
        kernels = [with_sources(_traced(row, max(both)), [row]) for row, both in zip(costs.rows, limits, strict=True)]
        computing = sum(compute for compute, memory in limits if compute > memory)
        return self._found(model, kernels, compute_share=computing / (sum(map(max, limits)) or 1))

    def _limits(self, row: NodeCost) -> Part:
        return [(1 / self._device.macs_per_second, row.macs), (1 / self._device.bytes_per_second, row.traffic)]

    def _rates(self, kernel: Classified) -> Mapping[str, float] | None:
        return self._device.classes.get(kernel.name or "")

    def _parts(self, kernel: Classified) -> list[Part]:
        """A kernel that the device has no class for gets its roofline."""
        rates = self._rates(kernel)
        if not rates:
            return [self._limits(kernel.row)]
        return [[(rates.get(term, 0), amount)] for term, amount in kernel.terms.items()]

    def _doubt(self, kernel: Classified, sizes: Mapping[str, int]) -> float:
        """How many times longer than its estimate a kernel may take, beyond the device's own range."""
        rates = self._rates(kernel)
        if not rates:
            return _NO_CLASS
        calls = max(dims.for_ranking(kernel.work.calls, sizes), 1)
        timed = self._device.largest_timed.get(kernel.name or "", {})
        amounts = {term: dims.for_ranking(amount, sizes) / calls for term, amount in kernel.terms.items()}
        lacks_rate = any(amount and term not in rates for term, amount in amounts.items())
        is_beyond = any(amounts.get(term, 0) > _FAR_BEYOND * most for term, most in timed.items())
        return _UNLIKE if lacks_rate or is_beyond else 1

    def _by_class(self, model: SizedModel, graph: SizedModel) -> Estimate:
        """`graph` is the model after the runtime's fusions, or else the model itself."""
        sizes = graph.figures.sizes if graph.figures else {}
        traced = []
        unclassed = defaultdict[str, float](float)
        most = 0.0
        for kernel in classified(graph.inference, graph.costs, model.registry.latency_models):
            parts = ((rate * dims.for_ranking(amount, sizes) for rate, amount in part) for part in self._parts(kernel))
            seconds = float(sum(map(max, parts)))
            traced.append(_traced(kernel.row, seconds))
            most += seconds * self._doubt(kernel, sizes)
            if not self._rates(kernel):
                unclassed[kernel.row.op] += seconds
        edges = [Kernel(node.name, node.op[1], node.inputs, node.outputs) for node in graph.view.graph.all_nodes()]
        costs = model.figures.costs if model.figures else model.costs
        kernels = kernel_times(model.view, costs, Profile(traced, []), edges)
        total = sum(kernel.seconds for kernel in kernels) or 1
        shares = {op: seconds / total for op, seconds in sorted(unclassed.items(), key=lambda item: -item[1])}
        found = self._found(model, kernels)
        low, high = self._device.range
        return replace(
            found,
            low_seconds=found.latency_seconds * low,
            high_seconds=most * high if found.complete else None,
            unclassified=shares,
            fused=graph is not model,
        )

    def _found(self, model: SizedModel, kernels: list[KernelTime], compute_share: float | None = None) -> Estimate:
        gaps = model.figures.costs.lower_bounds if model.figures else ()
        seconds = sum(kernel.seconds for kernel in kernels)
        return Estimate(
            device=self._device.name,
            latency_seconds=seconds,
            low_seconds=seconds,
            high_seconds=None,
            sizes=model.reference_sizes,
            complete=not {"macs", "memory_traffic_bytes"}.intersection(gaps),
            compute_share=compute_share,
            _kernels=tuple(kernels),
            _device_digest=self._device.digest,
        )

    def formula(self) -> Iterator[Part]:
        """Parts that add up to the latency, in the open sizes."""
        if not self._device.classes:
            yield from map(self._limits, self._model.costs.rows)
            return
        graph = self._fused or self._model
        for kernel in classified(graph.inference, graph.costs, graph.registry.latency_models):
            yield from self._parts(kernel)


def _has_given_data_sizes(model: SizedModel) -> bool:
    """Sizes that were measured or bound go by nodes that the fused graph may not have."""
    table = model.inference.constraints.table
    return model.trace is not None or any(table.symbols[name].origin == "data" for name in table.settled)


def _traced(row: NodeCost, seconds: float) -> TracedKernel:
    return TracedKernel(row.name, row.op.rpartition("::")[2], CPU, seconds, ())
