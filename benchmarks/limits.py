"""What a model's true score loses where the default limits just pass it.

Usage: python benchmarks/limits.py MODEL LABELLED_SAMPLES

The model is quantized in full in three ways. Its weights also get noise, whose size is found by halving so that the
result only just passes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import onnxlens

CONVERSIONS = {"int8": {}, "static int8": {"static": True}, "int4": {"bits": 4}}
LEAST_NOISE, MOST_NOISE = 0.004, 0.4
HALVINGS = 5


def passes(name: str, changed: Path, model: Path, samples: Path) -> bool:
    """`check` needs some limit, and this one always holds, so the defaults decide."""
    report = onnxlens.check(changed, baseline=model, inputs=samples, min={"sqnr_db": -200}, batch=1)
    scores = report.verification.answers.metrics.values() if report.verification.answers else ()
    shown = [str(score) for score in scores if score.value is not None and (score.default or score.before)]
    print(f"{name:14} {'passes' if report.passed else 'fails ':6}  {', '.join(shown)}", flush=True)
    return report.passed


def with_noise(model: Path, share: float, output: Path) -> None:
    """Each matrix gets noise of that share of its rows' own deviation."""
    proto = onnx.load(model)
    random = np.random.default_rng(0)
    constants = (each.t for node in proto.graph.node for each in node.attribute if node.op_type == "Constant")
    for tensor in (*proto.graph.initializer, *constants):
        if tensor.data_type == onnx.TensorProto.FLOAT and sum(size > 1 for size in tensor.dims) > 1:
            weights = onnx.numpy_helper.to_array(tensor)
            deviation = weights.std(tuple(range(1, weights.ndim)), keepdims=True)
            noisy = weights + share * deviation * random.standard_normal(weights.shape, np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(noisy, tensor.name))
    onnx.save(proto, output)


def main(model: Path, samples: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        changed = Path(folder, "changed.onnx")
        for name, options in CONVERSIONS.items():
            onnxlens.transform(
                model, "quantize", changed, options=options, inputs=samples, verify=False, max_samples=64
            )
            passes(name, changed, model, samples)
        low, high = LEAST_NOISE, MOST_NOISE
        for _ in range(HALVINGS):
            share = (low * high) ** 0.5
            with_noise(model, share, changed)
            low, high = (share, high) if passes(f"noise {share:.1%}", changed, model, samples) else (low, share)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
