"""From a provider's assignment, predicted or real, to a result with MACs and bytes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

from onnxlens.model.graph import op_label
from onnxlens.providers.offer import OfferedNode, Operand
from onnxlens.runtime.placement import Placement
from onnxlens.support.errors import Crash, Hang, NotInstalled, OutOfMemory, RunError
from onnxlens.support.text import capped, plural
from onnxlens_commands.partition.result import Copy, Partition, ProviderResult, Rejection
from onnxlens_commands.providers import live
from onnxlens_commands.providers.assignment import Assignment, Graphs
from onnxlens_commands.providers.grouping import Provider
from onnxlens_commands.providers.provider_input import ProviderInput

_SHAPE_BYTES = 1024
_NAMED_NODES = 2
_NO_CPU_KERNEL = "Could not find an implementation"
_IN_PIECES = "A refused {op} is later offered again in pieces, which can add partitions."
_results = WeakKeyDictionary[ProviderInput, dict[Provider, ProviderResult]]()


def judge(provider_input: ProviderInput, provider: Provider) -> ProviderResult:
    """What one provider takes. It is asked once for each graph."""
    results = _results.setdefault(provider_input, {})
    if provider not in results:
        find = _ask if provider.checker.live else predict
        results[provider] = find(provider_input, provider, provider_input.offer.graphs())
    return results[provider]


def predict(provider_input: ProviderInput, provider: Provider, graphs: Graphs) -> ProviderResult:
    """What a checker makes of these graphs."""
    assignment = provider.assign(graphs)
    result = _Tally(provider_input, assignment).result(provider)
    refused = {entry.op for entry in result.rejected}
    in_pieces = (_IN_PIECES.format(op=op) for op in provider_input.divisible_ops if op in refused)
    result = replace(result, notes=(*result.notes, *in_pieces))
    error = provider_input.load_error
    if error and _NO_CPU_KERNEL in error and not assignment.refused:
        return replace(result, warnings=(*result.warnings, "the model loads only if no node falls back to the CPU"))
    return replace(result, failure=error, _failing_ops=frozenset()) if error else result


def _ask(provider_input: ProviderInput, provider: Provider, graphs: Graphs) -> ProviderResult:
    try:
        placed = live.ask(provider_input, provider)
    except NotInstalled:
        raise
    except (RunError, Crash) as error:
        untouched = Assignment(graphs, order=[node for nodes in graphs for node in nodes])
        result = _Tally(provider_input, untouched).result(provider)
        return replace(result, live=True, failure=str(error), _answered=not isinstance(error, Hang | OutOfMemory))
    return _as_placed(provider_input, provider, graphs, placed)


def _as_placed(provider_input: ProviderInput, provider: Provider, graphs: Graphs, placed: Placement) -> ProviderResult:
    """The nodes are the runtime's own. If one with MACs cannot be found among them, no share is known."""
    overlay = live.Overlay(placed, graphs, provider.checker.node_by_node)
    if any((provider_input.macs or {}).get(node.index) for node in overlay.removed):
        provider_input = replace(provider_input, macs=None)
    tally = _Tally(provider_input, overlay.assignment)
    result = tally.result(provider)
    names = [tuple(name for name, _ in part) for part in placed.partitions]
    if result.node_by_node:
        names = overlay.by_stretch(name for part in names for name in part)
    rejected = [
        replace(tally.rejection(node), node=name)
        if (node := overlay.find(name))
        else Rejection(name, op, placed.reasons.get(name, live.NO_REASON), None)
        for name, op in placed.on_cpu
    ]
    return replace(
        result,
        name=result.name if provider.is_described else placed.provider,
        live=True,
        order=(*(name for part in names for name in part), *(name for name, _ in placed.on_cpu)),
        partitions=tuple(replace(part, nodes=nodes) for part, nodes in zip(result.partitions, names, strict=True)),
        rejected=tuple(rejected),
        estimated_bytes=dict(placed.estimated_bytes),
    )


def _run_failures(assignment: Assignment) -> Iterator[str]:
    """One sentence for each op and reason, which names the first nodes."""
    names = defaultdict[tuple[str, str], list[str]](list)
    for node, reason in assignment.run_failures.items():
        names[node.op_type, reason].append(f"'{node.name}'")
    for (op_type, reason), nodes in names.items():
        yield f"the model will fail to run, at {op_type} {', '.join(capped(nodes, _NAMED_NODES))}: {reason}"


class _Tally:
    """Puts our MACs and bytes on an assignment."""

    def __init__(self, provider_input: ProviderInput, assignment: Assignment) -> None:
        self._macs = provider_input.macs
        self._bytes = provider_input.value_bytes
        self._assignment = assignment
        self._copied = {*assignment.uploads, *assignment.downloads}

    def result(self, provider: Provider) -> ProviderResult:
        assignment = self._assignment
        partitions = [
            Partition(tuple(n.name for n in g.nodes), self._sum(g.nodes), self._size(g.inputs), self._size(g.outputs))
            for g in assignment.groups
        ]
        failures = [f"the model will fail to load: {reason}" for reason in assignment.load_failures]
        failures += _run_failures(assignment)
        failing = () if assignment.load_failures else assignment.run_failures
        warnings = Counter([*failures, *assignment.warnings])
        copied = [self._copy(operand, to_cpu=False) for operand in assignment.uploads]
        copied += [self._copy(operand, to_cpu=True) for operand in assignment.downloads]
        return ProviderResult(
            name=provider.checker.name,
            order=tuple(node.name for node in assignment.order),
            subgraph_nodes=sum(map(len, assignment.graphs[1:])),
            macs=self._sum(assignment.nodes()),
            partitions=tuple(partitions),
            rejected=tuple(self.rejection(node) for node in assignment.nodes() if node in assignment.refused),
            warnings=tuple(f"{text} ({plural(n, 'time')})" if n > 1 else text for text, n in warnings.items()),
            notes=tuple(provider.notes()),
            node_by_node=assignment.node_by_node,
            copied=tuple(copied),
            failure=next(iter(failures), None),
            _failing_ops=frozenset(node.op_type for node in failing),
        )

    def rejection(self, node: OfferedNode) -> Rejection:
        op = op_label((node.domain, node.op_type))
        reason = self._assignment.refused[node]
        return Rejection(node.name, op, reason, self._sum([node]), self._is_free(node))

    def _copy(self, operand: Operand, to_cpu: bool) -> Copy:
        in_loop = any(node._in_loop for node in (operand.producer, *operand.consumers) if node)
        return Copy(operand.name, to_cpu, self._bytes.get(operand.name), in_loop)

    def _is_free(self, node: OfferedNode) -> bool:
        if not self._assignment.node_by_node or node.has_subgraphs or self._sum([node]):
            return False
        operands = [operand for operand in (*node.reads, *node.outputs) if operand]
        are_small = all(self._bytes.get(o.name, _SHAPE_BYTES) < _SHAPE_BYTES for o in operands if not o.stored)
        return are_small and self._copied.isdisjoint(operands)

    def _sum(self, nodes: Iterable[OfferedNode]) -> int | None:
        return None if self._macs is None else sum(self._macs.get(node.index, 0) for node in nodes)

    def _size(self, operands: Iterable[Operand]) -> int | None:
        """What of these crosses."""
        if self._assignment.node_by_node:
            operands = filter(self._copied.__contains__, operands)
        sizes = [self._bytes.get(operand.name) for operand in operands if not operand.stored]
        return None if None in sizes else sum(filter(None, sizes))
