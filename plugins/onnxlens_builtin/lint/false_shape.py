"""Shapes that the file declares, and that the graph does not give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from onnxlens.api import Dim, Fault, Fix, LintRule, ReadOnlyModel, SizeError, is_static, shape_text, symbol_names
from onnxlens_builtin.lint.fixed_size import free_sizes, frozen_sizes, outputs_without_batch

_MOST_WALKS = 4
_OF_AN_OUTPUT = "A caller that sizes its buffers by the file will be wrong."
_OF_AN_INNER_VALUE = "A runtime that trusts the file may fail, or optimise wrongly."


def _false_shape(model: ReadOnlyModel) -> Iterator[Fault]:
    graph = model.proto.graph
    names = dict.fromkeys(value.name for value in (*graph.output, *graph.value_info))
    suspects = [name for name in names if _is_suspect(model, name)]
    if not suspects:
        return
    false = _proved(model, _without_frozen(model, suspects))
    outputs = model.outputs
    fix = Fix("fix-shapes", {} if false <= outputs.keys() else {"afresh": True}, certain=False)
    producers = {name: node.name for node in model.nodes() for name in node.output_names}
    for name in filter(false.__contains__, names):
        declared = shape_text(model.declared(name).shape)
        real = shape_text([model.resolve(size) for size in model.tensor(name).shape or ()])
        harm = _OF_AN_OUTPUT if name in outputs else _OF_AN_INNER_VALUE
        yield Fault(f"'{name}' is declared as {declared}, but is {real}. {harm}", producers.get(name), fix=fix)


def _is_suspect(model: ReadOnlyModel, name: str) -> bool:
    """Runtimes take a weight's shape from the weight."""
    return not model.tensor(name).weight and any(not _may_be_tied(model, *pair) for pair in _differences(model, name))


def _may_be_tied(model: ReadOnlyModel, declared: Dim, real: Dim) -> bool:
    """Whether callers may keep the two equal, as when a mask's `total` is the `past + seq` of other inputs."""
    if type(declared) is int or type(real) is int or symbol_names(declared) & symbol_names(real):
        return False
    return not any({declared, real} <= set(tensor.shape or ()) for tensor in model.inputs.values())


def _is_false(model: ReadOnlyModel, name: str) -> bool:
    """Two formulas that differ may yet be equal wherever the model runs. Two numbers are not."""
    return any(map(is_static, _differences(model, name)))


def _differences(model: ReadOnlyModel, name: str) -> list[tuple[Dim, Dim]]:
    """The ranks if they differ, or else the sizes that do: as declared, and as they are."""
    declared, real = model.declared(name).shape, model.tensor(name).shape
    if declared is None or real is None:
        return []
    if len(declared) != len(real):
        return [(len(declared), len(real))]
    pairs = ((model.resolve(a), model.resolve(b)) for a, b in zip(declared, real, strict=True) if a is not None)
    return [(a, b) for a, b in pairs if a != b]


def _without_frozen(model: ReadOnlyModel, suspects: Sequence[str]) -> list[str]:
    """Where tracing froze a size, the file says what was meant, and it is the graph that is wrong."""
    frozen = frozen_sizes(model)
    merged = outputs_without_batch(model)

    def is_explained(name: str) -> bool:
        return name in merged or all(symbol_names(declared) & frozen for declared, _ in _differences(model, name))

    return [name for name in suspects if not is_explained(name)]


def _proved(model: ReadOnlyModel, suspects: Sequence[str]) -> set[str]:
    """Those that are false at some sizes at which the model runs."""
    false = {name for name in suspects if _is_false(model, name)}
    if len(false) < len(suspects):
        for bound in islice(_examples(model), _MOST_WALKS):
            false |= {name for name in suspects if _is_false(bound, name)}
    return false


def _examples(model: ReadOnlyModel) -> Iterator[ReadOnlyModel]:
    """The model with each size at another multiple of the usual, so that no two are equal by chance; then fewer."""
    usual = free_sizes(model)
    spread = {name: size * factor for factor, (name, size) in enumerate(usual.items(), 2)}
    for example in spread, *({**usual, name: 2 * size} for name, size in usual.items()), usual:
        with suppress(SizeError):
            yield model.at(example)


RULES = [LintRule(name="false-shape", severity="warning", find=_false_shape)]
