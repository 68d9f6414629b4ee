"""Wherever the original runs in ONNX Runtime, the result gives the same."""

import os
import random

import numpy as np
import pytest

import onnxlens
from builtin.transforms.random_layers import RandomLayers
from core.shapes.random_graphs import RandomGraph
from toys import floats, ort

SEEDS = int(os.environ.get("ONNXLENS_SEEDS", 100))
SIZES = 0, 1, 1, 2, 3, 5


def session(proto):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.enable_mem_reuse = False
    return ort.InferenceSession(proto.SerializeToString(), options)


def graph_feed(choose):
    return {"x": floats(*choose.choices(SIZES, k=3))}


def layers_feed(choose):
    n, w = choose.choices(SIZES, k=2)
    return {"x": floats(n, 4, w), "z": -floats(choose.choice([n, n, 1, 2]), 4, choose.choice([w, w, 1]))}


def compare(graph, feeds):
    """Returns on how many feeds the original ran."""
    try:
        before = session(graph.proto)
    except Exception:
        return 0
    runs = []
    for feed in feeds:
        try:
            runs.append((feed, before.run(None, feed)))
        except Exception:
            continue
    if not runs:
        return 0
    after = session(onnxlens.transform(graph.proto, "simplify", verify=False).to_proto())
    for feed, wanted in runs:
        where = f"{[array.shape for array in feed.values()]}\n{graph.text}"
        for got, expected in zip(after.run(None, feed), wanted, strict=True):
            assert got.shape == expected.shape, where
            np.testing.assert_allclose(got, expected, 2e-3, 1e-4 * np.abs(expected).max(initial=1), err_msg=where)
    return len(runs)


@pytest.mark.skipif(ort.__version__.startswith("1.23."), reason="it crashes on some empty tensors")
@pytest.mark.parametrize("part", range(5))
@pytest.mark.parametrize(("kind", "feed"), [(RandomGraph, graph_feed), (RandomLayers, layers_feed)])
def test_random_graphs(kind, feed, part):
    seeds = range(part, SEEDS, 5)
    runs = sum(compare(kind(seed), [feed(random.Random(seed * 99 + n)) for n in range(16)]) for seed in seeds)
    assert runs > 2 * len(seeds)
