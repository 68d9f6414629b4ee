"""A small network and its samples, and sessions whose speeds are scripted so that no test depends on the machine."""

from collections import UserDict
from itertools import repeat
from types import ModuleType, SimpleNamespace

import numpy as np

import onnxlens
from onnxlens.api import Transform, hookimpl
from toys import model, op_types

WIDTH = 64


def samples(count, seed=0):
    return [{"x": row} for row in np.random.default_rng(seed).standard_normal((count, 1, WIDTH), np.float32)]


def stack(feeds):
    return {"x": np.concatenate([feed["x"] for feed in feeds])}


def network(fragile=False):
    """With `fragile`, one large weight in each column of layer1 leaves the others few steps."""
    random = np.random.default_rng(3)
    weights = {f"w{n}": np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32) for n in range(4)}
    if fragile:
        weights["w0"][:, 0] = 0
        weights["w1"][0] = 300
    text = " ".join(f"[layer{n}] v{n + 1} = MatMul({f'v{n}' if n else 'x'}, w{n})" for n in range(4))
    return model(f"(float[n,{WIDTH}] x) => (float[n,{WIDTH}] features) {{ {text} features = Identity(v4) }}", **weights)


def with_plugin(name, apply, recipe, **fields):
    vendor = ModuleType("vendor")
    vendor.onnxlens_transforms = hookimpl(
        lambda: [Transform(name=name, summary="", apply=apply, recipes=[recipe], **fields)]
    )
    return onnxlens.Registry([vendor])


class Speeds(UserDict):
    """By op or by a node's name, how much each such node adds to the speed-up."""

    noise = repeat(1)
    """What each timing is multiplied by."""
    share_of_a_core = 1

    def session(self, timed, setup):
        graph = timed.proto.graph
        factor = 1 + sum(self.get(key, 0) for key in (*op_types(graph), *(node.name for node in graph.node)))
        return _Session(self, factor)


class _Session:
    def __init__(self, speeds, factor):
        self._speeds, self._factor = speeds, factor

    def timed(self, *_):
        return [next(self._speeds.noise) / self._factor]

    def call(self, method, *_):
        return self._speeds.share_of_a_core if method == "share_of_a_core" else SimpleNamespace(provider="", version="")

    def __enter__(self):
        return self

    def _nothing(self, *_):
        pass

    warm_up = close = __exit__ = _nothing
