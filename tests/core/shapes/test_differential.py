"""Wherever ONNX Runtime runs a graph, a bound walk agrees with it, and so do the formulas where they claim to.

A walk that assumes nothing, whose shapes are the ones that get saved, must agree at every size.

ONNXLENS_SEEDS=20000 searches further.
"""

import os
import random

import numpy as np
import pytest

import onnxlens
from core.shapes.random_graphs import RandomGraph
from onnxlens.algebra import dims
from onnxlens.shapes.binding import Sizes
from onnxlens.shapes.conditions import completed, conditions_of, decided_sizes
from onnxlens.sized_model import SizedModel
from toys import ort, profiled

REGISTRY = onnxlens.Registry()
SEEDS = int(os.environ.get("ONNXLENS_SEEDS", "300"))
BATCH = 25
QUANTITIES = "macs", "memory_traffic_bytes", "peak_activation_bytes"


def real_run(proto, shape, folder):
    try:
        return profiled(proto, folder, x=np.ones(shape, np.float32))
    except Exception:
        return None  # the graph cannot run at these sizes


def claims_to_hold(opened, sizes):
    """Whether every listed assumption can be tested, and holds. Sizes from data are not known here."""
    constraints = opened.inference.constraints
    sizes = completed(sizes, decided_sizes(constraints))
    testable = all(each.zero != 0 for each in constraints.assumptions.values())
    known = all(symbol.origin == "input" for symbol in constraints.table.symbols.values())
    return testable and known and all(each.holds(sizes) for each in conditions_of(constraints))


def disagreements(seed, folder):
    """Yields for each trial whether the formulas were compared too."""
    graph, choose = RandomGraph(seed), random.Random(seed)
    for _ in range(4):
        sizes = {name: choose.choice([0, 1, 1, 2, 3, 4, 5, 7, 12, 70]) for name in "abc"}
        if (real := real_run(graph.proto, list(sizes.values()), folder)) is None:
            continue
        where = f"seed {seed} at {sizes}:\n{graph.text}\n{ {name: w.tolist() for name, w in graph.weights.items()} }"
        try:
            bound = onnxlens.cost(graph.proto, dims=sizes, registry=REGISTRY)
            opened = onnxlens.cost(graph.proto, registry=REGISTRY)
        except onnxlens.OnnxLensError as error:
            raise AssertionError(f"{error} {where}") from error
        assert ([port.shape for port in bound.outputs], bound.macs) == real, f"bound, {where}"
        certain = SizedModel.open(graph.proto, Sizes(may_assume=False), REGISTRY).inference
        for tensor, shape in zip(certain.body.outputs, real[0], strict=True):
            axes = (dims.substitute(certain.constraints.resolve(size), sizes) for size in tensor.shape or ())
            assert all(type(a) is not int or a == b for a, b in zip(axes, shape, strict=False)), f"certain, {where}"
        compared = not opened.lower_bounds and claims_to_hold(SizedModel.open(graph.proto, Sizes(), REGISTRY), sizes)
        if compared:
            shapes = [tuple(dims.substitute(size, sizes) for size in port.shape) for port in opened.outputs]
            assert shapes == real[0], f"formulas, {where}"
            for name in QUANTITIES:
                assert dims.substitute(getattr(opened, name), sizes) == getattr(bound, name), f"{name}, {where}"
        yield compared


@pytest.mark.skipif(ort.__version__.startswith("1.23."), reason="it crashes on some empty tensors")
@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_formulas_bound_walks_and_the_runtime_agree(first, tmp_path):
    compared = [each for seed in range(first, first + BATCH) for each in disagreements(seed, tmp_path)]
    assert len(compared) > BATCH
    assert sum(compared) > len(compared) / 5
