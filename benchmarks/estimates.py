"""Prints estimates beside measurements: `estimates.py DEVICE.toml MODEL...`, calibrated here on one thread."""

import sys
from pathlib import Path

from run import row, table

import onnxlens

if __name__ == "__main__":
    table("Model", "Fastest run", "Estimate", "Error")
    for path in map(Path, sys.argv[2:]):
        measured = onnxlens.profile(path, threads=1, seconds=1).latency_seconds.min
        estimated = onnxlens.cost(path, device=sys.argv[1]).estimate.latency_seconds
        row(path.stem, f"{1000 * measured:.1f} ms", f"{1000 * estimated:.1f} ms", f"{estimated / measured - 1:+.0%}")
