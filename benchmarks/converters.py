"""Prints what `optimize` makes of a model, beside ONNX Runtime's own quantizers, on samples that none of them saw.

Usage: python converters.py MODEL SAMPLES UNSEEN_SAMPLES FLOOR [BATCH]    (a floor is such as top1=98%)
"""

import logging
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from run import row, table

import onnxlens
from onnxlens.given import Given


def runtime_static(source, target, samples):
    model = Given.of({"inputs": samples}).open(source)
    feeds = map(model.feed, model.sizes.samples)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(source, target, reader, per_channel=True, activation_type=QuantType.QUInt8)


def ways(samples, floor, batch):
    floors = dict([floor.split("=")])
    yield "`quantize_dynamic`", quantize_dynamic
    yield "`quantize_static`", lambda source, target: runtime_static(source, target, samples)
    given = {"inputs": samples, "min": floors, "threads": 1, "batch": batch}
    yield f"`optimize --min {floor}`", lambda *files: onnxlens.optimize(*files, **given)


def figures(source, target, unseen, batch):
    report = onnxlens.diff(source, target, run=True, profile=True, threads=1, inputs=unseen, batch=batch)
    scores = report.outputs.answers.metrics.values()
    return (
        f"{report.profile.speedup.median:.2f}×",
        f"{report.after.model_bytes / report.before.model_bytes:.0%}",
        ", ".join(str(score) for score in scores if score.is_headline or score.before is not None),
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    source, samples, unseen, floor = sys.argv[1:5]
    batch = int(sys.argv[5]) if sys.argv[5:] else None
    table("Converter", "Speed-up", "Size", "On unseen samples")
    with tempfile.TemporaryDirectory() as folder:
        for way, convert in ways(samples, floor, batch):
            try:
                convert(source, Path(folder) / "out.onnx")
                row(way, *figures(source, Path(folder) / "out.onnx", unseen, batch))
            except Exception as error:
                row(way, f"fails: {str(error)[:150]}", "", "")
