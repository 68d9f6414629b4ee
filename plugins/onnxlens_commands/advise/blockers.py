"""What would be gained if a provider took all nodes of one op."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from onnxlens.model.graph import op_label
from onnxlens.providers.offer import OfferedNode
from onnxlens_commands.advise.planning import State, merit
from onnxlens_commands.advise.report import Blocker, Standing
from onnxlens_commands.partition.judging import predict
from onnxlens_commands.partition.result import ProviderResult
from onnxlens_commands.providers.grouping import Provider

_MAX_OPS = 24  # each costs a pass over the graph


def blockers(state: State, provider: Provider) -> list[Blocker]:
    """The most rewarding first."""
    now = state.result(provider)
    graphs = state.provider_input.offer.graphs()
    refusal = _remembered(provider, now)
    ranked = []
    for op, reasons in _dearest_ops(now):

        def lenient(node: OfferedNode, options: object, op: str = op) -> str | None:
            is_taken = any(op_label((member.domain, member.op_type)) == op for member in node.unit)
            return None if is_taken else refusal(node, node.grouped_producers)

        checker = replace(provider.checker, check=lenient, live=None, warnings=None, channels_last=())
        result = predict(state.provider_input, replace(provider, checker=checker), graphs)
        if sum(rejection.op == op for rejection in result._problems) < reasons.total():
            blocker = Blocker(op, reasons.total(), reasons.most_common(1)[0][0], Standing._of(result))
            ranked.append((merit(result), blocker.nodes, blocker))
    return [blocker for *_, blocker in sorted(ranked, key=lambda entry: entry[:2], reverse=True)]


def _dearest_ops(result: ProviderResult) -> list[tuple[str, Counter[str]]]:
    """The refused ops with the most MACs and then nodes, and how often each reason is given for them."""
    reasons = defaultdict[str, Counter[str]](Counter)
    macs = Counter[str]()
    for rejection in result._problems:
        reasons[rejection.op][rejection.reason] += 1
        macs[rejection.op] += rejection.macs or 0
    return sorted(reasons.items(), key=lambda entry: (macs[entry[0]], entry[1].total()), reverse=True)[:_MAX_OPS]


def _remembered(provider: Provider, now: ProviderResult) -> Callable[[OfferedNode, frozenset[OfferedNode]], str | None]:
    """A checker's answer changes only with the group that the node would join. A live one has answered already."""
    answered = {rejection.node: rejection.reason for rejection in now.rejected}

    @cache
    def refusal(node: OfferedNode, grouped_producers: frozenset[OfferedNode]) -> str | None:
        """The checker reads `grouped_producers` from the node. Here it is only part of the cache's key."""
        return answered.get(node.name) if now.live else provider.refusal(node)

    return refusal
