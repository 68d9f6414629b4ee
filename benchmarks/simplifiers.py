"""Prints the nodes that `transform simplify` leaves, and its time and memory, beside onnxslim and onnxsim.

Usage: python simplifiers.py MODEL...
"""

import sys
import tempfile
from pathlib import Path

from processes import once, onnxlens, python
from run import row, table

import onnxlens as library

PEER = "import sys, onnx, {0}; model = onnx.load(sys.argv[1]); onnx.save({1}, sys.argv[2])"


def commands(source, target):
    """Each ends in a saved model that has not been run."""
    yield onnxlens("transform", "simplify", source, "--no-verify", "-o", target)
    yield python(PEER.format("onnxslim", "onnxslim.slim(model)"), source, target)
    yield python(PEER.format("onnxsim", "onnxsim.simplify(model)[0]"), source, target)


def nodes(path):
    """Subgraphs count, and Constant nodes do not."""
    return sum(count for op, count in library.cost(path).op_counts.items() if op != "Constant")


def cell(command, target):
    run = once(command)
    return f"{nodes(target):,} in {run.seconds:.1f} s, {run.mebibytes:,.0f} MiB" if run else "fails"


if __name__ == "__main__":
    table("Model", "Nodes", "onnxlens", "onnxslim", "onnxsim")
    for source in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "out.onnx"
            row(source.stem, f"{nodes(source):,}", *(cell(command, target) for command in commands(source, target)))
