"""Made-up pictures for sample.onnx, so that the examples need no download. Give a real model real samples."""

import numpy as np


def samples():
    random = np.random.default_rng(0)
    for _ in range(64):
        patches = random.standard_normal((3, 8, 8)) + random.standard_normal((3, 1, 1))
        yield {"image": patches.repeat(8, axis=1).repeat(8, axis=2).astype(np.float32)}
