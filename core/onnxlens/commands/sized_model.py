"""A model at given sizes, which is what every command works from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from onnxlens.algebra import dims
from onnxlens.costs.counting import count_nodes
from onnxlens.costs.table import NodeCosts
from onnxlens.model.load import ModelSource, load
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.providers.provider_input import ProviderInput
from onnxlens.registry import Registry
from onnxlens.shapes import reference
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.steps import Trace
from onnxlens.shapes.walk import Inference, infer
from onnxlens.support.errors import SizeError
from onnxlens.support.text import capped


@dataclass(frozen=True, eq=False)
class SizedModel:
    """Works out its shapes, its costs and its optimised graph when first asked, and only once."""

    view: ModelView
    sizes: Sizes
    registry: Registry
    trace: Trace | None = None
    """What a real run showed, if this model is measured."""

    @classmethod
    def open(cls, source: ModelSource | Model, sizes: Sizes, registry: Registry | None) -> SizedModel:
        """Reads the graph, and no weights. Without a registry, the installed plugins are used."""
        registry = registry or Registry()
        return cls(ModelView(load(source), opaque=registry.mac_counters), sizes, registry)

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
        return count_nodes(self.inference, self.registry.mac_counters, self.reference_sizes)

    @cached_property
    def reference_sizes(self) -> dict[str, int]:
        """What the open sizes are taken to be, where a number is needed."""
        return reference.realistic_sizes(self.inference)

    @property
    def input_sizes(self) -> dict[str, int]:
        """The reference sizes, less those that depend on data."""
        symbols = self.inference.constraints.table.symbols
        return {name: size for name, size in self.reference_sizes.items() if symbols[name].origin == "input"}

    @cached_property
    def at_reference(self) -> SizedModel:
        """With the inputs' open axes bound to the reference sizes."""
        known = {name: tensor.shape for name, tensor in self.inference.inputs.items() if tensor.shape is not None}
        shapes = {name: [dims.substitute(size, self.reference_sizes) for size in known[name]] for name in known}
        return self.at(replace(self.sizes, dims={}, shapes=shapes, shared=True))

    @cached_property
    def unbound(self) -> SizedModel:
        """As its file is, with no size given."""
        return self.at(Sizes()) if self.sizes.dims or self.sizes.shapes or self.sizes.values else self

    @cached_property
    def measured(self) -> SizedModel:
        """With the sizes, branches and trips of one real run."""
        from onnxlens.runtime.measure import measure

        trace = measure(self.inference, self.sizes, self.input_sizes)
        measured = replace(self, sizes=self.sizes.with_dims(self.input_sizes), trace=trace)
        if made_up := [name for name in self.inference.inputs if name not in self.sizes.values]:
            text = f"made-up contents for {', '.join(capped(made_up, 4))} behave as real ones"
            measured.inference.constraints.assume(f"{text}; see --inputs and --value", "")
        return measured

    def provider_input(self, optimize: bool, counted_at: Sizes | None = None) -> ProviderInput:
        """Providers see the sizes that are bound. MACs and bytes are by default at the reference sizes."""
        graph = self._optimised if optimize else self._as_written
        counted = SizedModel(graph.view, counted_at or self.at_reference.sizes, self.registry)
        try:
            return graph.with_costs(counted.inference, counted.costs, counted.reference_sizes)
        except SizeError:  # the reference sizes are only a guess
            return graph

    @cached_property
    def _optimised(self) -> ProviderInput:
        return ProviderInput.of(self.inference, optimize=True)

    @cached_property
    def _as_written(self) -> ProviderInput:
        return ProviderInput.of(self.inference, optimize=False)
