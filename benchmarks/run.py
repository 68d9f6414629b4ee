"""Runs onnxlens beside its peers, as whole processes in one environment, and prints Markdown tables."""

import argparse
import compileall
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import once, onnxlens, python, side_by_side

ONNX_TOOL = """
import json, sys, numpy, onnx, onnx_tool
model, shapes = onnx_tool.Model(sys.argv[1]), json.loads(sys.argv[2])
inputs = [value for value in model.mproto.graph.input if value.name in shapes]
dtypes = [onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in inputs]
model.graph.graph_reorder_nodes()
model.graph.shape_infer({v.name: numpy.ones(shapes[v.name], t) for v, t in zip(inputs, dtypes)})
model.graph.profile()
"""
ONNXSIM = "import sys, onnx; from onnxsim.model_info import ModelInfo; ModelInfo(onnx.load(sys.argv[1])).macs"
LARGE_BYTES = 100e6


def compile_bytecode():
    for package in "onnxlens", "onnxlens_builtin", "onnxlens_commands", "onnxlens_supported_ops":
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)


def job(name, path):
    command = [sys.executable, Path(__file__).with_name("models.py"), name, path]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def made(name, path):
    if not path.exists():
        job(name, path)
    return path


def shapes_of(path):
    return json.loads(job("shapes", path))


def shape_flags(shapes):
    return [f"--shape={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*columns):
    print()
    row(*columns)
    row(*["---"] * len(columns))


def seconds(run):
    return f"{run.seconds:.2f} s" if run else "fails"


def memory(run):
    return f"{run.mebibytes:,.0f} MiB" if run else "fails"


def times(slow, fast):
    return f"{slow.seconds / fast.seconds:.1f}×" if slow and fast else "–"


def start_up(models, scratch):
    table("Process", "Time", "Memory", "Against `import onnx`")
    commands = {"`import onnx`": python("import onnx"), "`onnxlens --help`": onnxlens("--help")}
    for path in models:
        commands[f"`cost` of {path.stem}, at fixed sizes"] = onnxlens("cost", path, *shape_flags(shapes_of(path)))
        commands[f"`cost` of {path.stem}, as formulas"] = onnxlens("cost", path)
    runs = side_by_side(*commands.values())
    for name, run in zip(commands, runs, strict=True):
        row(name, seconds(run), memory(run), times(run, runs[0]))


def fixed(models, scratch):
    table("Model, at fixed sizes", "onnxlens", "onnx-tool", "Speed-up")
    for path in models:
        shapes = shapes_of(path)
        flags = shape_flags(shapes)
        ours, theirs = side_by_side(onnxlens("cost", path, *flags), python(ONNX_TOOL, path, json.dumps(shapes)))
        row(path.stem, seconds(ours), seconds(theirs), times(theirs, ours))


def symbolic(models, scratch):
    table("Model, as formulas", "onnxlens", "onnxsim", "Speed-up", "onnxlens memory", "onnxsim memory")
    ratios = []
    for path in [path for path in models if path.stat().st_size >= LARGE_BYTES] or models:
        ours, theirs = side_by_side(onnxlens("cost", path), python(ONNXSIM, path))
        row(path.stem, seconds(ours), seconds(theirs), times(theirs, ours), memory(ours), memory(theirs))
        ratios += [theirs.seconds / ours.seconds] if ours and theirs else []
    if ratios:
        row("geometric mean", "", "", f"{statistics.geometric_mean(ratios):.1f}×", "", "")


def scale(models, scratch):
    table("Built model, as formulas", "Time", "Memory", "Against 7,000 nodes")
    small, large = side_by_side(*(onnxlens("cost", made("deep", scratch / f"{n}.onnx")) for n in (7000, 70000)))
    huge = once(onnxlens("cost", made("huge", scratch / "huge.onnx")))
    for name, run in {"7,000 nodes": small, "70,000 nodes": large, "5 GB of external data": huge}.items():
        row(name, seconds(run), memory(run), times(run, small))


def partition(models, scratch):
    same = "--ep=nnapi", "--ep=coreml-neuralnetwork", "--ep=coreml-mlprogram"
    table("Partitions for three providers", "onnxlens", "ONNX Runtime's checker", "Speed-up")
    for path in [path for path in models if path.stem == "minilm"] or models[:1]:
        checker = [sys.executable, "-m", "onnxruntime.tools.check_onnx_model_mobile_usability", path]
        ours, theirs = side_by_side(onnxlens("partition", path, *same), checker)
        row(path.stem, seconds(ours), seconds(theirs), times(theirs, ours))


def advice(models, scratch):
    table("Built model, on NNAPI", "`advise`", "`partition`", "Ratio")
    (scratch / "ragged").mkdir()
    for count in 700, 7000:
        path = made("ragged", scratch / f"ragged/{count}.onnx")
        advise, floor = side_by_side(*(onnxlens(command, path, "--ep=nnapi") for command in ("advise", "partition")))
        row(f"{count:,} nodes, half of them refused", seconds(advise), seconds(floor), times(advise, floor))
    table("Largest model, on every provider", "`report`", "`partition`", "Ratio")
    path = max(models, key=lambda path: path.stat().st_size)
    report, floor = side_by_side(onnxlens("report", path), onnxlens("partition", path))
    row(path.stem, seconds(report), seconds(floor), times(report, floor))


def transform(models, scratch):
    table("Transform", "onnxlens", "Memory", "`onnx.load` and `onnx.save`", "Ratio")
    pruned, target = made("pruned", scratch / "pruned.onnx"), scratch / "out.onnx"
    copy = python("import sys, onnx; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])", pruned, target)
    ours, floor = side_by_side(onnxlens("transform", "sparsify", pruned, "-o", target, "--no-verify"), copy)
    row("sparsify, 100 million weights, unverified", seconds(ours), memory(ours), seconds(floor), times(ours, floor))
    huge = made("huge", scratch / "huge.onnx")
    for label, flags in {"unverified": ["--no-verify"], "verified": []}.items():
        wrap = once(onnxlens("transform", "wrap-fp16", huge, "-o", target, *flags))
        row(f"wrap-fp16, 5 GB of external data, {label}", seconds(wrap), memory(wrap), "–", "–")


PARTS = {part.__name__: part for part in (start_up, fixed, symbolic, scale, partition, advice, transform)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder of models; by default MiniLM and two built ones")
    parser.add_argument("--only", action="append", choices=PARTS)
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.models:
            models = sorted(arguments.models.glob("*.onnx"))
        else:
            own = {"minilm": "minilm.onnx", "deep": "7000.onnx", "pruned": "pruned.onnx"}
            models = [made(name, scratch / file) for name, file in own.items()]
        for name in arguments.only or PARTS:
            PARTS[name](models, scratch)


if __name__ == "__main__":
    main()
