"""Trains the demo's transformer on made-up reviews, and writes it here with its tokenizer and labelled samples.

It needs `pip install autograd`, and takes a few minutes on one core.
"""

import json
from pathlib import Path
from random import Random

import autograd.numpy as np
from autograd import grad
from autograd.misc.optimizers import adam
from export import HEAD_SIZE, HEADS, HIDDEN, LAYERS, WIDTH, export
from reviews import CLASSES, distinct_reviews
from tokenizers import Tokenizer, models, pre_tokenizers, processors

HERE = Path(__file__).parent
POSITIONS = 64
BATCH, STEPS, RATE = 32, 1200, 5e-4
SAMPLES = 1000  # in each of the two tables


def word_tokenizer(texts):
    words = sorted({word for text in texts for word in text.split()})
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[UNK]", "[CLS]", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer.enable_padding()
    tokenizer.enable_truncation(POSITIONS)
    return tokenizer


def first_weights(words):
    random = np.random.default_rng(0)
    angles = np.arange(POSITIONS)[:, None] * np.geomspace(2, 0.02, WIDTH // 2)
    weights = {"words": random.normal(size=(words, WIDTH)), "positions": np.hstack([np.sin(angles), np.cos(angles)])}
    sizes = {"head": (WIDTH, len(CLASSES))}
    for layer in range(LAYERS):
        sizes |= {f"{name}{layer}": (WIDTH, WIDTH) for name in ("query", "key", "value", "output")}
        sizes |= {f"up{layer}": (WIDTH, HIDDEN), f"down{layer}": (HIDDEN, WIDTH)}
        weights[f"key{layer}"] = weights[f"query{layer}"] = random.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5
    for name, (rows, columns) in sizes.items():
        # Queries and keys start out equal, so that a word first attends to its neighbours.
        weights.setdefault(name, random.normal(size=(rows, columns)) / (4 * rows) ** 0.5)
        weights[f"{name}_bias"] = np.zeros(columns)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def normalized(x):
    centred = x - np.mean(x, -1, keepdims=True)
    return centred / np.sqrt(np.mean(centred * centred, -1, keepdims=True) + 1e-5)


def softmax(x):
    powers = np.exp(x - np.max(x, -1, keepdims=True))
    return powers / np.sum(powers, -1, keepdims=True)


def logits(weights, ids):
    def linear(name, x):
        return np.dot(x, weights[name]) + weights[f"{name}_bias"]

    def heads(name, x):
        return np.swapaxes(np.reshape(linear(name, x), (*ids.shape, HEADS, HEAD_SIZE)), 1, 2)

    padding = np.float32(-10000) * (ids == 0)[:, None, None]
    x = weights["words"][ids.ravel()] + np.tile(weights["positions"][: ids.shape[1]], (len(ids), 1))
    for layer in range(LAYERS):
        queries, keys, values = (heads(f"{name}{layer}", normalized(x)) for name in ("query", "key", "value"))
        attention = softmax(queries @ np.swapaxes(keys, 2, 3) / HEAD_SIZE**0.5 + padding)
        x = x + linear(f"output{layer}", np.reshape(np.swapaxes(attention @ values, 1, 2), x.shape))
        inner = linear(f"up{layer}", normalized(x))
        x = x + linear(f"down{layer}", inner * (inner > 0))
    return linear("head", normalized(x[:: ids.shape[1]]))


def encoded(tokenizer, reviews):
    texts, labels = zip(*reviews, strict=True)
    return np.array([each.ids for each in tokenizer.encode_batch(texts)]), np.array(labels)


def trained(tokenizer, reviews):
    alike_in_length = sorted(reviews, key=lambda review: review[0].count(" "))
    batches = [alike_in_length[start : start + BATCH] for start in range(0, len(reviews), BATCH)]
    Random(0).shuffle(batches)

    def loss(weights, step):
        ids, labels = encoded(tokenizer, batches[step])
        return -np.mean(np.log(softmax(logits(weights, ids))[np.arange(len(ids)), labels]))

    return adam(grad(loss), first_weights(tokenizer.get_vocab_size()), num_iters=len(batches), step_size=RATE)


if __name__ == "__main__":
    reviews = distinct_reviews(Random(0), 2 * SAMPLES + STEPS * BATCH)
    tables = {"samples.tsv": reviews[:SAMPLES], "test.tsv": reviews[SAMPLES : 2 * SAMPLES]}
    tokenizer = word_tokenizer(text for text, _ in reviews)
    weights = trained(tokenizer, reviews[2 * SAMPLES :])

    export(weights, HERE / "model.onnx")
    tokenizer.save(str(HERE / "tokenizer.json"), pretty=False)
    config = {"architectures": ["ReviewsForSequenceClassification"], "id2label": dict(enumerate(CLASSES))}
    (HERE / "config.json").write_text(json.dumps(config | {"max_position_embeddings": POSITIONS}, indent=2))
    for name, rows in tables.items():
        (HERE / name).write_text("text\tlabel\n" + "".join(f"{text}\t{CLASSES[label]}\n" for text, label in rows))
    ids, labels = encoded(tokenizer, tables["test.tsv"])
    print(f"Accuracy on test.tsv: {np.mean(logits(weights, ids).argmax(-1) == labels):.1%}")
