"""Prints what `optimize` has made of a model, beside ONNX Runtime's quantizers and NNCF, on samples that none saw."""

import argparse
import logging
import os
import shutil
import tempfile
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from run import row, table

import onnxlens
from onnxlens.given import Given

CALIBRATED = 300  # samples, which is NNCF's default


def feeds_of(source, samples):
    model = Given.of({"inputs": samples}).open(source)
    feeds = (model.feed(part) for sample in model.sizes.samples for part in sample.parts or [sample])
    return islice(feeds, CALIBRATED)


def runtime_static(source, target, samples):
    feeds = feeds_of(source, samples)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(source, target, reader, per_channel=True, activation_type=QuantType.QUInt8)


def by_nncf(source, target, samples):
    """As its manual has it, for a transformer if the model has a Softmax."""
    os.environ["NNCF_CI"] = "1"  # or it sends telemetry
    import nncf

    model = onnx.load(source)
    kind = nncf.ModelType.TRANSFORMER if any(node.op_type == "Softmax" for node in model.graph.node) else None
    feeds = list(feeds_of(source, samples))
    onnx.save(nncf.quantize(model, nncf.Dataset(feeds), model_type=kind), target)


def ways(samples, made):
    yield "`quantize_dynamic`", quantize_dynamic
    yield "`quantize_static`", lambda source, target: runtime_static(source, target, samples)
    yield "NNCF", lambda source, target: by_nncf(source, target, samples)
    for path in made:
        yield path.name, lambda _, target, path=path: shutil.copyfile(path, target)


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
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "model", "samples", "unseen":
        parser.add_argument(name)
    parser.add_argument("made", nargs="*", type=Path, help="files that `optimize` has written")
    parser.add_argument("--batch", type=int)
    args = parser.parse_args()
    table("Converter", "Speed-up", "Size", "On unseen samples")
    with tempfile.TemporaryDirectory() as folder:
        for way, convert in ways(args.samples, args.made):
            try:
                convert(args.model, Path(folder) / "out.onnx")
                row(way, *figures(args.model, Path(folder) / "out.onnx", args.unseen, args.batch))
            except Exception as error:
                row(way, f"fails: {str(error)[:150]}", "", "")
