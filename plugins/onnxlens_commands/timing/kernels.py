"""Profiling a model's kernels, and giving each its nodes and MACs."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from onnx import GraphProto

from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.model.flatten import flattened
from onnxlens.model.graph import Graph
from onnxlens.model.load import load
from onnxlens.model.protos import graphs_in
from onnxlens.model.storage import Array, Model
from onnxlens.model.view import ModelView
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.support.errors import RunError, UsageError
from onnxlens_commands.timing.origins import Kernel, Origins, is_adapter
from onnxlens_commands.timing.trace import Profile, TracedKernel, read_profile

CPU = "CPUExecutionProvider"

_MAX_EVENTS = 50_000
_MAX_RUNS = 30


@dataclass(frozen=True)
class KernelTime:
    """One of the runtime's kernels, and the nodes of the user's model that it stands for."""

    name: str
    op: str
    provider: str
    seconds: float
    """In a typical run with the profiler on. A subgraph's kernels are not in the time of their If or Loop."""
    nodes: tuple[str, ...]
    """Empty if the runtime added the kernel."""
    macs: int | None
    """Those of its nodes. None if they are not known."""
    main_node: str | None
    """The node with the most MACs or, if none has any, the last. The kernel's time counts as that node's."""
    main_op: str | None
    """That node's op; or the kernel's own, if it replaced several nodes without MACs."""
    module: tuple[str, ...]


def profiled(view: ModelView, feed: Mapping[str, Array], setup: Setup, seconds: float) -> tuple[Profile, list[Kernel]]:
    """Runs the model with the profiler on. Also gives the graph that ran, unless a provider compiled it."""
    runs = min(max(_MAX_EVENTS // (len(view.graph.all_nodes()) + 1), 2), _MAX_RUNS)
    with tempfile.TemporaryDirectory(prefix="onnxlens-") as name:
        saved = None if setup.provider else Path(name) / "graph.onnx"
        setup = replace(setup, level="ENABLE_ALL", deployed=True, profile_in=Path(name), save_as=saved)
        with Session(named(view), setup) as session:
            session.call("warm_up", dict(feed))
            session.call("timed", seconds, 1, runs)
            profile = read_profile(Path(session.call("end_profiling")))
        return profile, _kernels_in(saved) if saved else likely_graph(view, profile)


def likely_graph(view: ModelView, profile: Profile) -> list[Kernel]:
    """For a profile from elsewhere: its kernels, with their edges wherever this machine makes the same."""
    is_blocked = any(kernel.op.startswith("Reorder") for kernel in profile.kernels)
    try:
        local = {kernel[:2]: kernel for kernel in optimised_kernels(view, laid_out=is_blocked)}
    except RunError:  # the names alone tell most
        local = {}
    return [local.get(kernel[:2]) or Kernel(kernel.name, kernel.op) for kernel in profile.kernels]


def optimised_kernels(view: ModelView, laid_out: bool) -> list[Kernel]:
    """The graph after the runtime's fusions and, if asked, its changes of layout."""
    with tempfile.TemporaryDirectory(prefix="onnxlens-") as name:
        saved = Path(name) / "graph.onnx"
        with Session(named(view), Setup("ENABLE_ALL" if laid_out else "ENABLE_EXTENDED", save_as=saved)) as session:
            session.call("footprint")
        return _kernels_in(saved)


def named(view: ModelView) -> Model:
    """The model with every node under the name that reports give it."""

    def finish(graph: Graph, proto: GraphProto) -> None:
        for node, copy in zip(graph.nodes, proto.node, strict=True):
            copy.name = node.name

    return flattened(view, finish)


def _kernels_in(path: Path) -> list[Kernel]:
    nodes = (node for graph in graphs_in(load(path).proto.graph) for node in graph.node)
    return [Kernel(node.name, node.op_type, node.input[:], node.output[:]) for node in nodes]


def kernel_times(view: ModelView, costs: NodeCosts, profile: Profile, graph: Sequence[Kernel]) -> list[KernelTime]:
    """Raises `UsageError` if the profile is of another model."""
    # Branches often use the same names, so only what ran is matched.
    edges, rows = {kernel[:2]: kernel for kernel in graph}, {row.number: row for row in costs.rows}
    graph = [edges.get(each[:2]) or Kernel(each.name, each.op) for each in profile.kernels]
    nodes = [node for node in view.graph.all_nodes() if node.index in rows]
    sizes = {name for node in nodes if _gives_sizes(rows[node.index]) for name in node.outputs}
    origins = Origins(nodes, graph, sizes)
    on_cpu = (each.provider == CPU and not is_adapter(each.op) for each in profile.kernels)
    known = list(compress(origins.recognised, on_cpu))
    if 2 * sum(known) < len(known):
        raise UsageError(
            f"The profile is of another model: only {sum(known):,} of its {len(known):,} kernels "
            f"are in {view.model.name}."
        )
    sources = ([rows[node.index] for node in each] for each in origins.nodes())
    return list(map(with_sources, profile.kernels, sources))


def _gives_sizes(row: NodeCost) -> bool:
    return row.output_types == ("int64",) and len(row.output_shapes[0] or ()) < 2


def with_sources(kernel: TracedKernel, rows: Sequence[NodeCost]) -> KernelTime:
    """A kernel with the nodes that it stands for."""
    is_known = all(type(row.macs) is int and row.uncounted is None for row in rows)
    main = max(reversed(rows), key=lambda row: row.macs if type(row.macs) is int else 1, default=None)
    if main and main.macs == 0:
        main = next((row for row in rows if row.op.rpartition("::")[2] == kernel.op), main)
    is_pattern = (
        main
        and (main.macs == 0 or kernel.provider != CPU)
        and len(rows) > 1
        and main.op.rpartition("::")[2] not in kernel.op
    )
    return KernelTime(
        name=kernel.name,
        op=kernel.op,
        provider=kernel.provider,
        seconds=kernel.seconds,
        nodes=tuple(row.name for row in rows),
        macs=sum(int(row.macs) for row in rows) if is_known else None,
        main_node=main.name if main else None,
        main_op=(f"{kernel.op.partition('_')[0]} (fused)" if is_pattern else main.op) if main else None,
        module=main.module if main else (),
    )
