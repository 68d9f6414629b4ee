"""Prints how fast chat models decode and how perplexed they are, in a plain loop that shares no code with onnxlens."""

import argparse
import itertools
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.quantization import quantize_dynamic
from run import row, table
from tokenizers import Tokenizer

CONTEXTS = 128, 1024
TURNS = 30


def opened(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options)


def step(session, tokens, cache):
    """The scores after these tokens, and the cache with them."""
    done = next(iter(cache.values())).shape[2]
    places = np.arange(done + len(tokens))[None]
    feed = {"input_ids": [tokens], "attention_mask": np.ones_like(places), "position_ids": places[:, done:], **cache}
    scores, *present = session.run(None, {each.name: np.asarray(feed[each.name]) for each in session.get_inputs()})
    return scores[0], dict(zip(cache, present, strict=True))


def cache_of(session, length):
    pasts = (each for each in session.get_inputs() if each.name.startswith("past"))
    return {each.name: np.ones((1, each.shape[1], length, each.shape[3]), np.float32) for each in pasts}


def perplexity(session, empty, texts):
    losses = []
    for text in texts:
        cache = empty
        for token, following in itertools.pairwise(text):
            (scores,), cache = step(session, [token], cache)
            losses.append(np.logaddexp.reduce(scores.astype(float)) - scores[following])
    return np.exp(np.mean(losses))


def step_seconds(sessions, cache):
    """The median for each, taken in turns."""
    times = np.empty((TURNS, len(sessions)))
    for turn, place in np.ndindex(times.shape):
        start = time.thread_time()
        step(sessions[place], [500], cache)
        times[turn, place] = time.thread_time() - start
    return np.median(times, 0)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Optimum's export")
    parser.add_argument("unseen", type=Path, help="lines of text")
    parser.add_argument("made", nargs="*", help="the .onnx files that were made from it")
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    texts = [tokenizer.encode(line).ids for line in args.unseen.read_text("utf-8").splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(args.folder / "model.onnx", peer := Path(folder) / "peer.onnx")
        sessions = list(map(opened, [args.folder / "model.onnx", peer, *args.made]))
    seconds = np.array([step_seconds(sessions, cache_of(sessions[0], context)) for context in CONTEXTS]).T
    table("Model", *(f"Tokens a second after {context:,}" for context in CONTEXTS), "Perplexity")
    for name, session, own in zip(["float32", "`quantize_dynamic`", *args.made], sessions, seconds, strict=True):
        rates = (f"{1 / each:.0f} ({first / each:.2f}×)" for each, first in zip(own, seconds[0], strict=True))
        row(name, *rates, f"{perplexity(session, cache_of(sessions[0], 0), texts):.1f}")
