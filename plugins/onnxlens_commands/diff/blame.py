"""The layers' errors, for people."""

import math
from collections.abc import Iterator, Sequence

from onnxlens.reporting.sections import Cell, Note, Section, Table
from onnxlens_commands.diff.layer_errors import LayerError
from onnxlens_commands.judge.answers import figure_text
from onnxlens_commands.shell import command_line

_MAX_LAYERS = 8
_MAX_EXCLUDED = 6
_POINTS = 10
_HARMLESS_DB = 80


def layer_sections(layers: Sequence[LayerError], limit: int) -> Iterator[Section]:
    """The worst layers, how the error builds up, and what to leave alone. A limit of 0 shows all."""
    if layers[0].own_sqnr_db >= _HARMLESS_DB:
        yield Note("Layers", [f"None of {len(layers):,} adds more than rounding error."]).keyed("layers")
        return
    worst = layers
    if limit:
        worst = [layer for layer in layers[: min(limit, _MAX_LAYERS)] if layer.own_sqnr_db < _HARMLESS_DB]
    rows: list[Sequence[str | Cell]] = [
        (layer.node, *map(_decibels, (layer.own_sqnr_db, layer.sqnr_db, layer.weight_sqnr_db))) for layer in worst
    ]
    title = "Layers by their own error, as SQNR (less is worse)"
    yield Table(title, ("Node", "Own", "Built up", "Weight"), rows).keyed("layers")
    ordered = sorted([layer for layer in layers if layer.has_weights] or layers, key=lambda layer: layer.position)
    step = math.ceil(len(ordered) / _POINTS) if limit else 1
    along = [(layer.node, _with_bar(layer.sqnr_db)) for layer in ordered[::-step][::-1]]
    yield Table("Error along the graph", ("After", "SQNR, and the noise"), along).keyed("error_path")
    if names := [layer.node for layer in worst if layer.has_weights][:_MAX_EXCLUDED]:
        flags = [command_line(["--exclude", name]) for name in names]
        yield Note("To keep the worst layers as they were", flags, commands=True).keyed("exclude")


def _decibels(sqnr: float | None) -> Cell:
    return Cell("") if sqnr is None else Cell(figure_text("dB", sqnr), sqnr)


def _with_bar(sqnr: float) -> Cell:
    """The bar is full where the noise is as strong as the signal, and empty at 60 dB."""
    return _decibels(sqnr)._replace(share=min(max(1 - sqnr / 60, 0), 1))
