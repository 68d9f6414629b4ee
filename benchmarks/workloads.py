"""Labelled data sets, run in plain loops and scored by their usual measures. No code of onnxlens' judge takes part."""

import contextlib
import csv
import io
import itertools
import json
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import log_softmax, softmax
from scipy.stats import spearmanr
from tokenizers import Tokenizer

from onnxlens.given import Given


def rows_of(path):
    style = {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if path.suffix == ".tsv" else {}
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **style))


def tokenizer_of(export):
    return Tokenizer.from_file(str(export / "tokenizer.json"))


def text_feeds(export, texts, batch):
    tokenizer = tokenizer_of(export)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    for start in range(0, len(texts), batch):
        encodings = tokenizer.encode_batch(texts[start : start + batch])
        yield {name: np.array([getattr(each, field) for each in encodings]) for name, field in fields.items()}


def picture_feeds(export, folder):
    """By file name. onnxlens prepares the pictures, for every converter alike."""
    model = Given.of({"inputs": folder}).open(export / "model.onnx")
    return {Path(sample.name).name: model.feed(sample) for sample in model.sizes.samples}


def outputs(session, feed):
    return session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})


class Classes:
    def answer(self, session, feed):
        return outputs(session, feed)[0].argmax()

    def score(self, answers):
        right = sum(answer == label for answer, label in zip(answers, self.labels, strict=True))
        return f"{right / len(answers):.1%} ({right:,})"


class Sentences(Classes):
    def __init__(self, export, path):
        rows = rows_of(path)
        self.feeds = list(text_feeds(export, [row["sentence"] for row in rows], batch=1))
        self.labels = [int(row["label"]) for row in rows]
        self.title = f"accuracy on {len(rows):,} sentences"


class Photos(Classes):
    def __init__(self, export, folder):
        rows = rows_of(folder / "metadata.csv")
        feeds = picture_feeds(export, folder)
        self.feeds = [feeds[row["file_name"]] for row in rows]
        self.labels = [int(row["label"]) for row in rows]
        self.title = f"accuracy on {len(rows):,} photos"


class Pairs:
    def __init__(self, export, path):
        rows = rows_of(path)
        texts = [row[side] for row in rows for side in ("sentence1", "sentence2")]
        self.feeds = list(text_feeds(export, texts, batch=32))
        self.labels = [float(row["score"]) for row in rows]
        self.title = f"Spearman on {len(rows):,} pairs"

    def answer(self, session, feed):
        sums = np.einsum("btw,bt->bw", outputs(session, feed)[0], feed["attention_mask"].astype(np.float32))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def score(self, answers):
        vectors = np.concatenate(answers)
        similarities = np.sum(vectors[0::2] * vectors[1::2], axis=1)
        return f"{spearmanr(similarities, self.labels).statistic:.1%}"


class Boxes:
    """As DETR gives them: relative centres and sizes, and a last class for "nothing"."""

    def __init__(self, export, folder):
        with contextlib.redirect_stdout(io.StringIO()):
            self.truth = COCO(folder / "annotations.json")
        self.images = self.truth.dataset["images"]
        feeds = picture_feeds(export, folder)
        self.feeds = [feeds[image["file_name"]] for image in self.images]
        self.title = f"mAP on {len(self.images):,} pictures"

    def answer(self, session, feed):
        return outputs(session, feed)[:2]

    def score(self, answers):
        found = []
        for image, (logits, boxes) in zip(self.images, answers, strict=True):
            centres, sizes = np.hsplit(boxes[0] * np.tile([image["width"], image["height"]], 2), 2)
            chances = softmax(logits[0], axis=1)[:, :-1]
            for box, chance in zip(np.hstack([centres - sizes / 2, sizes]).tolist(), chances, strict=True):
                guess = {"category_id": int(chance.argmax()), "score": float(chance.max()), "bbox": box}
                found.append({"image_id": image["id"], **guess})
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self.truth, self.truth.loadRes(found), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return f"{evaluation.stats[0]:.1%}"


class Paragraphs:
    """Each is fed token by token through the cache, as when a model writes."""

    def __init__(self, export, path):
        config = json.loads((export / "config.json").read_text())
        head_size = config["hidden_size"] // config["num_attention_heads"]
        self.empty = np.zeros((1, config["num_key_value_heads"], 0, head_size), np.float32)
        lines = path.read_text("utf-8").splitlines()
        self.feeds = [encoding.ids for encoding in tokenizer_of(export).encode_batch(lines)]
        self.title = f"perplexity on {sum(len(tokens) - 1 for tokens in self.feeds):,} tokens"

    def answer(self, session, tokens):
        cache = {each.name: self.empty for each in session.get_inputs() if each.name.startswith("past")}
        names = [each.name.replace("present", "past_key_values") for each in session.get_outputs()]
        losses = []
        for place, (token, following) in enumerate(itertools.pairwise(tokens)):
            step = {"input_ids": [[token]], "attention_mask": [[1] * (place + 1)], "position_ids": [[place]]}
            cache = dict(zip(names, outputs(session, step | cache), strict=True))
            losses.append(-log_softmax(cache["logits"][0, 0])[following])
        return losses

    def score(self, answers):
        return f"{np.exp(np.concatenate(answers).mean()):.1f}"
