"""Runs models in the importable release of ONNX Runtime. real_releases.py starts it.

It reads a pickled list of models with their feeds, and writes for each its outputs, or the error as text.
"""

import os
import pickle
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

FATAL_ONLY = 4


def outputs(model, feed):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = FATAL_ONLY
    try:
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
        return session.run(None, feed)
    except Exception as error:  # the runtime's exceptions share no other base
        return str(error)


def outcomes(jobs):
    """In a worker, as some models crash an old release."""
    worker = ProcessPoolExecutor(1)
    for job in jobs:
        try:
            yield worker.submit(outputs, *job).result()
        except BrokenProcessPool:
            worker = ProcessPoolExecutor(1)
            yield "It crashed."


if __name__ == "__main__":
    ort.set_default_logger_severity(FATAL_ONLY)
    with os.fdopen(os.dup(1), "wb") as answers:
        for stream in 1, 2:  # some kernels print their complaints
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        pickle.dump(list(outcomes(pickle.load(sys.stdin.buffer))), answers)
