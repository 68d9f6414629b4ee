"""What a language model needs: its cache, its memory, and the work of prefill and of one decode step."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxlens.api import (
    Analysis,
    AnalysisReport,
    Cell,
    CostModel,
    Note,
    SizeError,
    Table,
    UsageError,
    amount_cell,
    read_amount,
)
from onnxlens_builtin.analyses.decoder import Decoder

_USUAL_CONTEXTS = 128, 1024, 4096
_ENDLESS = 2**24
_RUNTIME_BYTES = 32 << 20  # what ONNX Runtime takes beside weights and activations
_WEIGHT_COPIES = 2.1  # the runtime packs a weight while it still holds the one that it read
_ARENA = 2  # its arena grows by doubling, and does not give back what it has freed
_ARENA_WITH_SCORES = 3.5  # a second run plans one block for all scores, beside the first's; 2.9 was measured
_WIDENED = 3  # the CPU provider holds a float16 value in float32 too
_COUNTED = (
    "Tensors are the weights and the most that are live in prefill or in a decode step, with prefill's logits, and "
    "past and present as two copies. A run in ONNX Runtime also holds packed weights, its arena and room for kernels."
)


@dataclass(frozen=True)
class LlmOptions:
    context: tuple[int, ...] = field(
        default=(), metadata={"help": "The context lengths, in tokens, including the new one.", "metavar": "A,B,C"}
    )
    memory: str | None = field(
        default=None, metadata={"help": "A memory budget, to find the longest context that fits.", "metavar": "SIZE"}
    )

    def __post_init__(self) -> None:
        if not all(0 < length <= _ENDLESS for length in self.context):
            raise ValueError(f"a context is from 1 to {_ENDLESS:,} tokens.")
        if self.memory is not None and self.memory_bytes is None:
            raise ValueError(f"--memory is a size such as 8GiB or 500MB, not '{self.memory}'.")

    @property
    def memory_bytes(self) -> int | None:
        amount = read_amount(self.memory)
        return int(amount.value) if amount and amount.kind in ("bare", "count", "bytes") else None


class _Llm:
    def __init__(self, model: CostModel) -> None:
        self._model = model
        self.decoder = Decoder(model)

    def runs(self, context: int) -> bool:
        try:
            self._totals(context)
        except SizeError:
            return False
        return True

    def _totals(self, context: int, new: int = 1) -> Any:
        if self.decoder.limit and context > self.decoder.limit:
            raise SizeError(f"Its cache or its table of positions ends at {self.decoder.limit:,}.")
        return self._model.totals(*self.decoder.step(new, context - new))

    def row(self, context: int) -> dict[str, Any]:
        try:
            prefill, decode = self._totals(context, new=context), self._totals(context)
        except SizeError as error:
            raise SizeError(f"The model cannot take a context of {context:,}. {error}") from error
        steps = self.prefill_steps(context)
        return {
            "context": context,
            "kv_bytes": (self.decoder.capacity or context) * self.decoder.bytes_per_token,
            "memory_bytes": int(max(prefill.peak_memory_bytes, decode.peak_memory_bytes)),
            "prefill_macs": steps * int(prefill.macs),
            "prefill_bytes": steps * int(prefill.memory_traffic_bytes),
            "decode_macs": int(decode.macs),
            "decode_bytes": int(decode.memory_traffic_bytes),
        }

    def prefill_steps(self, context: int) -> int:
        return 1 if self.decoder.can_prefill else context

    def run_bytes(self, context: int) -> int:
        """An estimate from above of what a process needs to load the model, and to prefill."""
        prefill, decode = self._totals(context, new=context), self._totals(context)
        weights = prefill.weight_bytes + prefill.derived_weight_bytes + self.decoder.half_weight_bytes
        new = context // self.prefill_steps(context)
        scores = 4 * self.decoder.sequences * self.decoder.fused_heads * new * (self.decoder.capacity or context)
        activations = max(prefill.peak_activation_bytes, decode.peak_activation_bytes)
        if self.decoder.computes_in_half:
            activations *= _WIDENED
        arena = _ARENA if self.decoder.fused_heads else _ARENA_WITH_SCORES
        return int(_RUNTIME_BYTES + _WEIGHT_COPIES * weights + arena * (activations + scores))

    def estimates(self, context: int) -> list[Any]:
        """Of prefill and of a decode step. Empty without a device."""
        found = (self._model.estimate(*self.decoder.step(new, context - new)) for new in (context, 1))
        return list(filter(None, found))

    def active_parameters(self) -> int | None:
        """One token's MACs in a layer of experts are the weights that it uses. None for a model without experts."""
        step = self.decoder.step(1, 1)
        if any("MoE" in op for op in self.decoder.opened.op_counts):
            rows = [row for row in self._model.cost(*step, by="op").breakdown if "MoE" in row.name]
        elif "TopK" in self.decoder.opened.op_counts:
            nodes = self._model.cost(*step, by="node").breakdown
            rows = [row for row in nodes if "expert" in row.name and row.parameters > 1]
        else:
            return None
        idle = sum(row.parameters - row.macs for row in rows)
        is_known = rows and (isinstance(idle, int) or idle.is_Integer)
        return self.decoder.opened.parameters - int(idle) if is_known and idle > 0 else None


def _longest(holds: Callable[[int], bool], most: int) -> int:
    """The last of 1 to `most` that holds, or 0. Doubling first keeps the trials few and the sizes small."""
    end = 256
    while end < most and holds(end):
        end *= 4
    start = 1 if end == 256 else end // 4
    return start - 1 + bisect_left(range(start, min(end, most) + 1), True, key=lambda context: not holds(context))


def _run(model: CostModel, options: LlmOptions) -> AnalysisReport:
    llm = _Llm(model)
    opened, memory = llm.decoder.opened, options.memory_bytes
    one_step = model.cost(*llm.decoder.step(1, 1))
    if one_step.lower_bounds:
        raise UsageError(f"Part of {opened.model} cannot be counted, so neither can this. `onnxlens cost` says why.")
    llm.row(2)  # where it cannot run at all, this says why
    limit = None if llm.runs(_ENDLESS) else _longest(llm.runs, _ENDLESS)
    fitting = None if memory is None else _longest(lambda n: llm.run_bytes(n) <= memory, limit or _ENDLESS)
    contexts = options.context or dict.fromkeys(min(each, limit or each) for each in _USUAL_CONTEXTS)
    rows = [llm.row(context) for context in contexts]
    estimates = {n: llm.estimates(n) for n in contexts}
    facts = {
        "model": opened.model,
        "kv_bytes_per_token": llm.decoder.bytes_per_token,
        "sequences": llm.decoder.sequences,
        "parameters": opened.parameters,
        "active_parameters": llm.active_parameters(),
        "model_context": limit,
        "memory_context": fitting,
        "longest_context": limit if fitting is None else fitting,
        "other_sizes": llm.decoder.other_sizes,
        "depends_on_data": any(symbol.origin == "data" for symbol in one_step.symbols),
        "rows": rows,
        "estimated_memory": [{"context": context, "run_bytes": llm.run_bytes(context)} for context in contexts],
        "estimate": _estimate_data(llm, estimates),
    }
    title = f"{opened.model}: {amount_cell(llm.decoder.bytes_per_token, 'bytes').text} of cache for each token"
    if llm.decoder.sequences > 1:
        title += f" of a batch of {llm.decoder.sequences}"
    return AnalysisReport("llm", title, list(_sections(facts, options, estimates)), facts)


def _estimate_data(llm: _Llm, estimates: dict[int, list[Any]]) -> dict[str, Any] | None:
    if not all(estimates.values()):
        return None
    rows = [
        {
            "context": n,
            "first_token_seconds": llm.prefill_steps(n) * prefill.latency_seconds,
            "tokens_per_second": 1 / decode.latency_seconds,
        }
        for n, (prefill, decode) in estimates.items()
    ]
    first = next(iter(estimates.values()))[0]
    return {"device": first.device, "roofline": first.is_roofline, "rows": rows}


def _sections(facts: dict[str, Any], options: LlmOptions, estimates: dict[int, list[Any]]) -> Iterator[Table | Note]:
    yield Note("The model", list(_summary(facts, options))).keyed("summary")
    title = "For one sequence" if facts["sequences"] == 1 else f"For a batch of {facts['sequences']}"
    columns = "Cache", "Tensors", "Prefill MACs", "Prefill traffic", "Step MACs", "Step traffic"
    yield _by_context(title, columns, facts["rows"]).keyed("contexts")
    yield _by_context("Estimated memory of a run", ["At most"], facts["estimated_memory"]).keyed("run_memory")
    notes = [_COUNTED]
    if estimate := facts["estimate"]:
        title = f"{'At best' if estimate['roofline'] else 'Estimated'} on {estimate['device']}"
        yield _by_context(title, ("First token", "Tokens/s"), estimate["rows"]).keyed("estimates")
        notes += next(iter(estimates.values()))[1].caveats
    if facts["depends_on_data"]:
        notes.append("Some sizes depend on data, such as each expert's share. They are at their reference values.")
    if facts["other_sizes"]:
        sizes = ", ".join(f"{name}={size}" for name, size in facts["other_sizes"].items())
        notes.append(f"It takes {sizes}; see --dim.")
    yield Note("What is counted", notes).keyed("notes")


def _summary(facts: dict[str, Any], options: LlmOptions) -> Iterator[str]:
    active = f", {amount_cell(count).text} of them active for a token" if (count := facts["active_parameters"]) else ""
    yield f"{amount_cell(facts['parameters']).text} parameters{active}"
    limit, fitting = facts["model_context"], facts["memory_context"]
    yield f"It allows a context of {limit:,}" if limit else "Its graph sets no limit to the context"
    if fitting:
        yield f"A context of {fitting:,} fits in {options.memory}"
    elif fitting == 0:
        yield f"Not one token fits in {options.memory}"


def _by_context(title: str, columns: Sequence[str], rows: Sequence[dict[str, Any]]) -> Table:
    """A column for each key of the rows, the first of which is the context."""
    return Table(title, ("Context", *columns), [[_cell(key, value) for key, value in row.items()] for row in rows])


def _cell(key: str, value: float) -> Cell:
    """A key ends in its unit."""
    if key == "context":
        return Cell(f"{value:,}", value)
    if key.endswith("_bytes"):
        return amount_cell(value, "bytes")
    return amount_cell(value, "seconds" if key.endswith("_seconds") else "count")


ANALYSIS = Analysis(
    name="llm", summary="Size a language model's cache, memory and work by context.", run=_run, options=LlmOptions
)
