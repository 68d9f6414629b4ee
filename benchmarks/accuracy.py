"""Converts published models with onnxlens and with other tools, and prints their speeds and scores on public test sets.

docs/benchmarks.md says what EXPORTS and DATA hold. A model that is in MADE already is not converted again.
"""

import argparse
import contextlib
import logging
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from converters import by_nncf, dynamic, fused_and_dynamic, genai_builder, static
from processes import onnxlens
from run import row, table
from workloads import Boxes, Pairs, Paragraphs, Photos, Sentences

TURNS = 8  # in which the models go through the test set, so that a change in the machine's pace hits all alike
QUANTIZERS = {"`quantize_dynamic`": dynamic, "`quantize_static`": static, "NNCF": by_nncf}
FOR_BERT = {"ONNX Runtime's optimizer, then `quantize_dynamic`": fused_and_dynamic, **QUANTIZERS}
FOR_SMOLLM2 = {
    "`quantize_dynamic`": dynamic,
    "GenAI's builder, int4": partial(genai_builder, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


class Case(NamedTuple):
    workload: type
    tuning: str
    test: str
    peers: dict[str, Callable]
    flags: str
    """For `optimize`, with paths in DATA."""
    prunes: bool = False


CASES = {
    "sst2": Case(
        Sentences,
        "sst2/train.tsv",
        "sst2/test.tsv",
        FOR_BERT,
        "--test-inputs sst2/dev.tsv --max-drop accuracy=1% --batch 1",
        prunes=True,
    ),
    "minilm": Case(
        Pairs,
        "stsb/train.csv",
        "stsb/test.csv",
        FOR_BERT,
        "--test-inputs stsb/dev.csv --max-drop spearman=1% --batch 32",
        prunes=True,
    ),
    "resnet50": Case(Photos, "imagenet/tune", "imagenet/test", QUANTIZERS, "--max-drop accuracy=1% --batch 1"),
    "vit": Case(Photos, "imagenet/tune", "imagenet/test", QUANTIZERS, "--max-drop accuracy=2% --batch 1", prunes=True),
    "detr": Case(Boxes, "coco/tune", "coco/test", QUANTIZERS, "--max-drop map=1% --batch 1 --seconds 600"),
    "smollm2": Case(
        Paragraphs, "wikitext/tune.txt", "wikitext/test.txt", FOR_SMOLLM2, "--max-drop perplexity=10% --seconds 900"
    ),
}


def converted(name, case, folders):
    """Yields each converter's title and the folder of its model."""
    export = folders.exports / name
    yield "The original", export
    for title, convert in case.peers.items():
        made = folders.made / f"{name}-{getattr(convert, 'func', convert).__name__}"
        if not (made / "model.onnx").exists():
            made.mkdir(parents=True, exist_ok=True)
            with contextlib.redirect_stdout(sys.stderr):
                convert(export, made, lambda: case.workload(export, folders.data / case.tuning).feeds)
        yield title, made
    for suffix, more in ({"fast": [], "pruned": ["--prune"]} if case.prunes else {"fast": []}).items():
        made = folders.made / f"{name}-{suffix}"
        if not made.exists():
            flags = "--inputs", case.tuning, *case.flags.split(), *more, "--threads", "1", "-o", made
            subprocess.run(onnxlens("optimize", export, *flags), cwd=folders.data, stdout=sys.stderr, check=True)
        yield f"`{' '.join(['onnxlens optimize', *more])}`", made


def on_one_thread(folder):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(folder / "model.onnx", options)


def answers_and_seconds(workload, sessions):
    for session in sessions:
        workload.answer(session, workload.feeds[0])  # the first run sets the session up
    answers, seconds = [[] for _ in sessions], np.zeros(len(sessions))
    for turn in np.array_split(range(len(workload.feeds)), TURNS):
        for place, session in enumerate(sessions):
            start = time.thread_time()
            answers[place] += [workload.answer(session, workload.feeds[index]) for index in turn]
            seconds[place] += time.thread_time() - start
    return answers, seconds


def compare(name, case, folders):
    models = dict(converted(name, case, folders))
    workload = case.workload(folders.exports / name, folders.data / case.test)
    answers, seconds = answers_and_seconds(workload, list(map(on_one_thread, models.values())))
    row(f"**{name}: {workload.title}**", "", "", "")
    for (title, folder), own_answers, own_seconds in zip(models.items(), answers, seconds, strict=True):
        size = sum(path.stat().st_size for path in folder.glob("model.onnx*"))
        row(title, f"{seconds[0] / own_seconds:.2f}×", f"{size / 2**20:.0f} MiB", workload.score(own_answers))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in "exports", "data", "made":
        parser.add_argument(folder, type=lambda text: Path(text).resolve(), metavar=folder.upper())
    parser.add_argument("--only", action="append", choices=CASES)
    arguments = parser.parse_args()
    table("Model and converter", "Speed-up", "Size", "Score")
    for name in arguments.only or CASES:
        compare(name, CASES[name], arguments)
