"""Profiling a model's kernels, and giving each its nodes and MACs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from onnx import GraphProto

from onnxlens.algebra import dims
from onnxlens.costs.latency import call_counts
from onnxlens.costs.table import NodeCost, NodeCosts
from onnxlens.model.flatten import flattened
from onnxlens.model.graph import Graph
from onnxlens.model.load import load
from onnxlens.model.protos import graphs_in
from onnxlens.model.storage import Array, Model
from onnxlens.model.view import ModelView
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError, UsageError
from onnxlens.support.temporary import temporary_folder
from onnxlens_commands.timing.origins import Kernel, Origins, is_adapter
from onnxlens_commands.timing.trace import Profile, TracedKernel, read_profile

CPU = "CPUExecutionProvider"

_MAX_EVENTS = 50_000
_MAX_STEPS = 30_000  # of one run. Each is an event of over a kilobyte, and three runs are the least.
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


def profiled(
    model: SizedModel, feed: Mapping[str, Array], setup: Setup, seconds: float
) -> tuple[Profile, list[Kernel]] | None:
    """Runs the model with the profiler on, and gives the graph that ran too. None if it has too many steps."""
    calls = call_counts(model.inference.body)
    steps = sum(dims.for_ranking(times, {}) for times in calls.values())
    if steps > max(_MAX_STEPS, len(calls)):
        return None
    runs = min(max(_MAX_EVENTS // (steps + 1), 1), _MAX_RUNS)
    with temporary_folder() as folder:
        saved = None if setup.provider else folder / "graph.onnx"  # a provider may compile its nodes
        setup = replace(setup, level="ENABLE_ALL", deployed=True, profile_in=folder, save_as=saved)
        with Session(named(model.view), setup) as session:
            session.warm_up(feed)
            session.timed(seconds, 1, runs)
            profile = read_profile(Path(session.call("end_profiling")))
        return (profile, _kernels_in(saved)) if saved else with_likely_graph(model.view, profile)


def with_likely_graph(view: ModelView, profile: Profile) -> tuple[Profile, list[Kernel]]:
    """For a profile from elsewhere: its kernels, with their edges wherever this machine makes the same."""
    is_blocked = any(kernel.op.startswith("Reorder") for kernel in profile.kernels)
    try:
        made_here = optimised_kernels(view, laid_out=is_blocked)
    except RunError:  # the names alone tell most
        made_here = []
    if not all(node.proto.name for node in view.graph.all_nodes()):
        written = [Kernel(node.name, node.op[1]) for node in view.graph.all_nodes()]
        profile = profile._replace(kernels=list(_renamed(profile.kernels, made_here or written)))
    return profile, _with_edges(profile, made_here)


def _with_edges(profile: Profile, graph: Sequence[Kernel]) -> list[Kernel]:
    """Each kernel that ran, as the graph has it if it does."""
    known = {(kernel.name, kernel.op): kernel for kernel in graph}
    return [known.get((each.name, each.op)) or Kernel(each.name, each.op) for each in profile.kernels]


def _renamed(traced: Sequence[TracedKernel], local: Sequence[Kernel]) -> Iterator[TracedKernel]:
    """The runtime numbers nodes that have no name. Kernels of one op are matched in order, if they are as many."""
    names = defaultdict(list)
    for kernel in reversed(local):
        names[kernel.op].append(kernel.name)
    counts = Counter(kernel.op for kernel in traced)
    matched = {op for op, count in counts.items() if count == len(names[op])}
    for each in traced:
        yield each._replace(name=names[each.op].pop()) if each.op in matched else each


def optimised_kernels(view: ModelView, laid_out: bool) -> list[Kernel]:
    """The graph after the runtime's fusions and, if asked, its changes of layout."""
    with temporary_folder() as folder:
        saved = folder / "graph.onnx"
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
    rows = {row.number: row for row in costs.rows}
    nodes = [node for node in view.graph.all_nodes() if node.index in rows]
    sizes = {name for node in nodes if _gives_sizes(rows[node.index]) for name in node.outputs}
    # Branches often use the same names, so only what ran is matched.
    origins = Origins(nodes, _with_edges(profile, graph), sizes)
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
    main = _main_row(kernel, rows)
    return KernelTime(
        name=kernel.name,
        op=kernel.op,
        provider=kernel.provider,
        seconds=kernel.seconds,
        nodes=tuple(row.name for row in rows),
        macs=sum(int(row.macs) for row in rows) if is_known else None,
        main_node=main.name if main else None,
        main_op=_op_name(kernel, main, len(rows)) if main else None,
        module=main.module if main else (),
    )


def _main_row(kernel: TracedKernel, rows: Sequence[NodeCost]) -> NodeCost | None:
    dearest = max(reversed(rows), key=lambda row: row.macs if type(row.macs) is int else 1, default=None)
    if dearest is None or dearest.macs != 0:
        return dearest
    return next((row for row in rows if _op_type(row) == kernel.op), dearest)


def _op_name(kernel: TracedKernel, main: NodeCost, nodes: int) -> str:
    """A pattern goes by the kernel that it was fused into."""
    is_unlike_main = nodes > 1 and _op_type(main) not in kernel.op
    if is_unlike_main and (main.macs == 0 or kernel.provider != CPU):
        return f"{kernel.op.partition('_')[0]} (fused)"
    return main.op


def _op_type(row: NodeCost) -> str:
    return row.op.rpartition("::")[2]
