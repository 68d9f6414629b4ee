"""Giving a plugin's analysis its model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from onnxlens.given import Given, SizeArguments, takes
from onnxlens.model.load import ModelSource
from onnxlens.readonly import ReadOnlyModel
from onnxlens.reporting.report import Report
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.conditions import decided_sizes
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import OnnxLensError, PluginError, PluginFault, SizeError, unknown_name
from onnxlens.support.files import FilePath
from onnxlens.support.options import build_options
from onnxlens.support.records import Guard
from onnxlens_commands.cost.breakdown import Breakdown, By, Costs, Ranking
from onnxlens_commands.cost.command import report_costs
from onnxlens_commands.cost.report import CostReport
from onnxlens_commands.estimate.estimator import Estimator
from onnxlens_commands.estimate.findings import Estimate
from onnxlens_commands.folders.opening import as_files


class CostModel:
    """A model whose costs an analysis can ask for at any sizes. These raise `SizeError` where it cannot run."""

    def __init__(self, model: SizedModel, estimator: Estimator | None) -> None:
        self._model, self._estimator = model, estimator
        self.graph = ReadOnlyModel(model)
        """Its nodes, shapes and weights."""
        self._decided: dict[str, SizedModel] = {}

    def cost(
        self, dims: Mapping[str, int] | None = None, values: Mapping[str, Any] | None = None, by: By = "op"
    ) -> CostReport:
        """The whole report, with every row. Without arguments it has the inputs and the symbols that are open."""
        return report_costs(self._at(dims, values), Ranking(by, top=0))

    def totals(self, dims: Mapping[str, int], values: Mapping[str, Any] | None = None) -> Costs:
        """Only the totals, as numbers, which is quicker. Sizes that are left open get their reference values."""
        model = self._decided.setdefault(repr(values), self._at(None, values))
        if model.figures is None or model.input_sizes != model.reference_sizes:  # sizes from data follow the others
            figures = self._at(dims, values).figures
        else:
            following = decided_sizes(model.inference.constraints)
            held = {name: size for name, size in model.input_sizes.items() if name not in following}
            figures = model.figures_at({**held, **dims}) if dims else model.figures
        if figures is None:
            raise SizeError("No sizes were found at which the model runs.")
        return Breakdown(figures.costs, figures.costs, {}, Ranking()).total(figures.costs)

    def estimate(self, dims: Mapping[str, int], values: Mapping[str, Any] | None = None) -> Estimate | None:
        """The latency on the user's device. None without one."""
        return self._estimator.estimate(self._at(dims, values)) if self._estimator else None

    def _at(self, dims: Mapping[str, int] | None, values: Mapping[str, Any] | None) -> SizedModel:
        if not dims and not values:
            return self._model
        given = self._model.sizes
        more = Sizes.of(dims, values=values)
        typed = given.fixed_values | more.fixed_values
        sizes = replace(given.with_dims(more.dims), values={**given.values, **more.values}, fixed_values=typed)
        return self._model.at(sizes)


@takes(SizeArguments)
def analyse(
    model: ModelSource,
    name: str,
    *,
    options: Mapping[str, Any] | None = None,
    device: FilePath | None = None,
    **arguments: Unpack[SizeArguments],
) -> Report:
    """Run an analysis that a plugin provides, such as "llm", with its options. The rest is as for `cost`."""
    given = Given.of(arguments)
    registry = given.registry
    if name not in registry.analyses:
        raise unknown_name("analysis", name, registry.analyses)
    analysis = registry.analyses[name]
    file, *others = as_files([model], in_use=True)
    sized = given.open(model if others else file)  # a folder of several is refused, with their names
    subject = CostModel(sized, Estimator.of(sized, device))
    settings = build_options(analysis.options, options or {}, name)
    try:
        with Guard(analysis, answers=(OnnxLensError,)):
            report = analysis.run(subject, settings)
            if not isinstance(report, Report):
                raise TypeError(f"it gave {report!r:.40} where a Report belongs")
    except PluginFault as fault:
        raise PluginError(f"No report was made: {fault}") from fault
    return report
