"""Times every command that takes a model, from the command line and from the library, beside what it cannot beat.

The floor of a command without samples is a process that loads the model with onnx. With samples, it is one that
tokenizes them and runs the original and its int8 copy on each.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

from processes import once, onnxlens, python
from run import compile_bytecode, memory, row, seconds, table, times

LIBRARY = """
import sys, time, onnx, onnxlens, sympy
model, small, out, texts = sys.argv[1:]
start = time.perf_counter()
onnxlens.{call}
print(time.perf_counter() - start)
"""
LOAD = "import sys, onnx; onnx.load(sys.argv[1])"
PLAIN_LOOP = """
import sys, pathlib, onnxruntime, tokenizers
*models, texts = map(pathlib.Path, sys.argv[1:])
tokenizer = tokenizers.Tokenizer.from_file(str(models[0].with_name("tokenizer.json")))
tokenizer.no_padding()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for session in (onnxruntime.InferenceSession(model, options) for model in models):
    for each in tokenizer.encode_batch(texts.read_text().splitlines()):
        feed = {"input_ids": each.ids, "attention_mask": each.attention_mask, "token_type_ids": each.type_ids}
        session.run(None, {value.name: [feed[value.name]] for value in session.get_inputs()})
"""
WITHOUT_SAMPLES = {
    "cost {model}": "cost(model)",
    "lint {model}": "lint(model)",
    "annotate {model} -o {out}.onnx": "annotate(model, out + '.onnx')",
    "partition {model}": "partition(model)",
    "advise {model} --ep webgpu": "advise(model, ep='webgpu')",
    "report {model} -o {out}.html": "report(model).render('html')",
    "check {model} --max parameters=1T": "check(model, max={'parameters': '1T'})",
    "diff {model} {small}": "diff(model, small)",
    "profile {model} --threads 1 --seconds 1": "profile(model, threads=1, seconds=1)",
    "transform simplify {model} --threads 1 -o {out}.onnx": "transform(model, 'simplify', out + '.onnx', threads=1)",
}
WITH_SAMPLES = {
    "diff {model} {small} --run": "diff(model, small, run=True, {})",
    "check {small} --baseline {model} --min cosine=0.5": "check(small, baseline=model, min={{'cosine': 0.5}}, {})",
    "transform quantize {model} -o {out}.onnx": "transform(model, 'quantize', out + '.onnx', {})",
    "optimize {model} -o {out}.onnx": "optimize(model, out + '.onnx', {})",
}


def timed(title, command, call, paths, floor):
    run = once(onnxlens(*(word.format(**paths) for word in command.split())), cpu_seconds=None)
    called = subprocess.run(python(LIBRARY.format(call=call), *paths.values()), capture_output=True, text=True)
    in_library = "fails" if called.returncode else f"{float(called.stdout):.2f} s"
    row(title, seconds(run), in_library, memory(run), times(run, floor))


def name_of(command):
    return " ".join(word for word in command.split()[:2] if "{" not in word)


def main(model, texts, counts, scratch):
    paths = {"model": model, "small": scratch / "small.onnx", "out": scratch / "out", "texts": scratch / "texts.txt"}
    quantize = onnxlens("transform", "quantize", model, "--no-verify", "-o", paths["small"])
    subprocess.run(quantize, check=True, capture_output=True)
    table("Command", "Command line", "Library", "Memory", "Against the floor")
    floor = once(python(LOAD, model))
    for command, call in WITHOUT_SAMPLES.items():
        timed(f"`{name_of(command)}`", command, call, paths, floor)
    for count in counts if texts else ():
        paths["texts"].write_text("".join(texts.read_text().splitlines(keepends=True)[:count]))
        floor = once(python(PLAIN_LOOP, model, paths["small"], paths["texts"]), cpu_seconds=None)
        for command, call in WITH_SAMPLES.items():
            with_flags = command + " --inputs {texts} --batch 1 --threads 1"
            with_arguments = call.format("inputs=texts, batch=1, threads=1")
            timed(f"`{name_of(command)}`, {count:,} samples", with_flags, with_arguments, paths, floor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("texts", nargs="?", type=Path, help="different lines, for the tokenizer.json beside the model")
    parser.add_argument("--samples", type=int, nargs="+", default=[100, 10_000], help="how many of the lines to take")
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.model, arguments.texts, arguments.samples, Path(folder))
