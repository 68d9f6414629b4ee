"""What would be gained if a provider took all nodes of one op."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import islice
from statistics import mode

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
    by_op = now._ranked_problems(lambda rejection: rejection.op)
    for op, rejections in islice(by_op.items(), _MAX_OPS):

        def lenient(node: OfferedNode, options: object, op: str = op) -> str | None:
            is_taken = any(op_label((member.domain, member.op_type)) == op for member in node.unit)
            return None if is_taken else refusal(node, node.grouped_producers)

        checker = replace(provider.checker, check=lenient, live=None, warnings=None, channels_last=())
        result = predict(state.provider_input, replace(provider, checker=checker), graphs)
        if sum(rejection.op == op for rejection in result._problems) < len(rejections):
            commonest_reason = mode(rejection.reason for rejection in rejections)
            blocker = Blocker(op, len(rejections), commonest_reason, Standing._of(result))
            ranked.append((merit(result), blocker.nodes, blocker))
    return [blocker for *_, blocker in sorted(ranked, key=lambda entry: entry[:2], reverse=True)]


def _remembered(provider: Provider, now: ProviderResult) -> Callable[[OfferedNode, frozenset[OfferedNode]], str | None]:
    """A checker's answer changes only with the group that the node would join. A live one has answered already."""
    answered = {rejection.node: rejection.reason for rejection in now.rejected}

    @cache
    def refusal(node: OfferedNode, grouped_producers: frozenset[OfferedNode]) -> str | None:
        """The checker reads `grouped_producers` from the node. Here it is only part of the cache's key."""
        return answered.get(node.name) if now.live else provider.refusal(node)

    return refusal
