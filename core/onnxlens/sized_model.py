"""A model at given sizes, which is what every command works from."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from onnxlens.algebra import dims
from onnxlens.costs.counting import count_nodes
from onnxlens.costs.table import NodeCosts
from onnxlens.model.load import ModelSource, load
from onnxlens.model.neighbours import data_files
from onnxlens.model.storage import Array, Model
from onnxlens.model.view import ModelView
from onnxlens.registry import Registry
from onnxlens.shapes import reference
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.conditions import completed, conditions_of, decided_sizes, revealed
from onnxlens.shapes.constraints import Assumption
from onnxlens.shapes.samples import Sample
from onnxlens.shapes.steps import Trace
from onnxlens.shapes.walk import Inference, infer
from onnxlens.support import ledger
from onnxlens.support.errors import SizeError
from onnxlens.support.run_settings import RunSettings
from onnxlens.support.text import capped

if TYPE_CHECKING:
    from onnxlens.runtime.feeds import SampleFeeds

T = TypeVar("T")


class Figures(NamedTuple):
    """A model's costs as numbers, and the sizes at which they hold."""

    sizes: dict[str, int]
    costs: NodeCosts


@dataclass(frozen=True, eq=False)
class SizedModel:
    """Works out its shapes, its costs and its optimised graph when first asked, and only once."""

    view: ModelView
    sizes: Sizes
    registry: Registry
    trace: Trace | None = None
    """What a real run showed, if this model is measured."""

    @classmethod
    def open(
        cls, source: ModelSource | Model, sizes: Sizes, registry: Registry, settings: RunSettings | None = None
    ) -> SizedModel:
        """Reads the graph, and no weights."""
        model = load(source)
        if model.path and ledger.has_outputs():
            ledger.reads([model.path, *data_files(model)], "model")
        model.run_settings = replace(settings or model.run_settings, op_libraries=registry.custom_ops)
        return cls(ModelView(model, opaque=registry.mac_counters), sizes, registry)

    def beside(self, source: ModelSource | Model, sizes: Sizes | None = None) -> SizedModel:
        """Another model, with the same plugins and run settings and, by default, the same sizes."""
        return SizedModel.open(source, sizes or self.sizes, self.registry, self.view.model.run_settings)

    def at(self, sizes: Sizes) -> SizedModel:
        """The same model at other sizes."""
        return SizedModel(self.view, sizes, self.registry)

    @cached_property
    def inference(self) -> Inference:
        """Every value's type and shape."""
        return infer(self.view, self.sizes, self.registry.shape_rules, self.trace)

    @cached_property
    def costs(self) -> NodeCosts:
        """As formulas in the sizes that are open."""
        return count_nodes(self.inference, self.registry.mac_counters, lambda: self.guessed_sizes)

    @cached_property
    def model_bytes(self) -> int:
        """The file, its external data, and the files that its nodes refer to."""
        return self.view.model_bytes + self.costs.side_file_bytes

    def figures_at(self, sizes: Mapping[str, int]) -> Figures:
        """The costs with every open size given, but for those that others decide. Raises if the model cannot run.

        The formulas serve only where all that they assume is shown to hold. Elsewhere the model is walked again.
        """
        sizes = completed(sizes, decided_sizes(self.inference.constraints))
        inputs = self._of_inputs(sizes)
        if self.formulas_hold(sizes):
            with suppress(ZeroDivisionError):
                return Figures(sizes, self.costs.at(sizes))
        bound = self.at(replace(self.sizes.with_dims(inputs), shared=True))
        if not inputs or min(inputs.values()) < 0 or bound.figures is None:
            raise SizeError("No sizes were found at which the model runs.")
        found = {**sizes, **revealed(self.inference, bound.inference), **bound.figures.sizes}
        return Figures(found, bound.figures.costs)

    def formulas_hold(self, sizes: Mapping[str, int]) -> bool:
        """Whether putting these sizes into the formulas gives all that a walk at them would."""
        constraints = self.inference.constraints
        if self._of_inputs(sizes) and self._is_in_doubt:
            return False
        sizes = completed(sizes, decided_sizes(constraints))
        return all(condition.holds(sizes) for condition in conditions_of(constraints))

    @cached_property
    def figures(self) -> Figures | None:
        """At realistic sizes. None if none were found at which the model runs."""
        costs = self.costs  # first, as a counter may add a symbol
        if not reference.open_symbols(self.inference):
            return Figures({}, costs)
        for sizes in reference.realistic_sizes(self.inference, self.registry.axis_roles):
            with suppress(SizeError):
                return self.figures_at(sizes)
        return None

    @cached_property
    def guessed_sizes(self) -> dict[str, int]:
        """Sizes to rank by, which the model may not run at."""
        return next(reference.realistic_sizes(self.inference, self.registry.axis_roles))

    def small_sizes(self) -> Iterator[dict[str, int]]:
        """Sizes to run at, smallest first."""
        return reference.small_sizes(self.inference, self.registry.axis_roles)

    @cached_property
    def runnable(self) -> SizedModel:
        """A size that overrides one which the file fixes can be counted at, but is an error here."""
        return self.at(replace(self.sizes, overriding=frozenset()))

    @property
    def reference_sizes(self) -> dict[str, int]:
        """What the open sizes are taken to be, where a number is needed. Empty if no such sizes were found."""
        found = self.figures.sizes if self.figures else {}
        return {name: found[name] for name in reference.open_symbols(self.inference) if name in found}

    @property
    def input_sizes(self) -> dict[str, int]:
        """The reference sizes, less those that depend on data."""
        return self._of_inputs(self.reference_sizes)

    def _of_inputs(self, sizes: Mapping[str, int]) -> dict[str, int]:
        symbols = reference.open_symbols(self.inference)
        return {name: size for name, size in sizes.items() if name in symbols and symbols[name].origin == "input"}

    @cached_property
    def _is_in_doubt(self) -> bool:
        """Whether a walk at bound sizes could know more than the formulas do, even where their conditions hold."""
        stated = any(each.kind == "stated" for each in self.inference.constraints.assumptions.values())
        from_data = any(symbol.origin == "data" for symbol in reference.open_symbols(self.inference).values())
        return stated or from_data or bool(self.costs.lower_bounds)

    @cached_property
    def at_reference(self) -> SizedModel:
        """With the inputs' open axes bound to the reference sizes, if there are any."""
        known = {name: tensor.shape for name, tensor in self.inference.inputs.items() if tensor.shape is not None}
        sizes = self.reference_sizes
        if self.figures is None:
            return self
        shapes = {name: [dims.substitute(size, sizes) for size in shape] for name, shape in known.items()}
        return self.at(replace(self.sizes, dims={}, shapes=shapes, shared=True))

    @cached_property
    def unbound(self) -> SizedModel:
        """As its file is, with no size given."""
        return self.at(Sizes()) if self.sizes.dims or self.sizes.shapes or self.sizes.values else self

    @property
    def folders(self) -> Sequence[Path]:
        """Where the files that describe it may lie."""
        path = self.view.model.path
        return self.sizes.folders or ([path.parent, path.absolute().parent.parent] if path else [])

    def feed(self, sample: Sample) -> dict[str, Array]:
        """One of the user's samples, in the model's own types."""
        return self._feeds.of(sample)

    @cached_property
    def _feeds(self) -> SampleFeeds:
        from onnxlens.runtime.feeds import SampleFeeds

        return SampleFeeds(self.view.graph, self.sizes, {})

    @cached_property
    def measured(self) -> SizedModel:
        """With the sizes, branches and trips of one real run."""
        from onnxlens.runtime.measure import measure

        sizes = self._of_inputs(self.reference_sizes or self.guessed_sizes)
        measured = replace(self, sizes=self.sizes.with_dims(sizes), trace=measure(self.inference, self.sizes, sizes))
        if made_up := [name for name in self.inference.inputs if name not in self.sizes.values]:
            text = f"made-up contents for {', '.join(capped(made_up, 4))} behave as real ones"
            measured.inference.constraints.record(Assumption(f"{text}; see --inputs and --value", "", "data"))
        return measured

    def once(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(self, *arguments)`, kept for the next to ask. Several commands share the optimised graph so."""
        key = compute, *arguments
        if key not in self._computed:
            self._computed[key] = compute(self, *arguments)
        found: T = self._computed[key]
        return found

    @cached_property
    def _computed(self) -> dict[Hashable, Any]:
        return {}
