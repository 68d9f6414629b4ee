"""Sentences, as the tokens, masks and positions that a model takes."""

from __future__ import annotations

import json
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from onnxlens.api import Array, Padding, Port, Sample, SampleTarget, SizeError, UsageError, input_role, read_text
from onnxlens_builtin.analyses.flow import position_limit
from onnxlens_builtin.samples.chats import as_prompts
from onnxlens_builtin.samples.lines import Line, labels_in_order, lines_in
from onnxlens_builtin.samples.reading import batches, labelled, naming

_OF_TOKENS = "ids", "mask", "types", "positions"
_PAD_TOKENS = "[PAD]", "<pad>", "<|pad|>", "<|endoftext|>"


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    if all(str(port.dtype).startswith("float") for port in target.inputs.values()):
        raise UsageError(f"{files[0]} is read as text, and the model takes only floats. Save numbers with numpy.save.")
    lines = [line for file in files for line in lines_in(file, target)]
    if target.labels:
        labels = labels_in_order(target.labels, len(lines), target)
        lines = [line._replace(label=label) for line, label in zip(lines, labels, strict=True)]
    lines = [line for line in lines if any(line.texts)]
    strings = {name: port for name, port in target.inputs.items() if port.dtype == "string"}
    if len(strings) == 1:  # the tokenizer is in the model
        ((name, port),) = strings.items()
        for line in lines:
            array = np.array(" ".join(np.hstack(line.texts)), object).reshape([1] * len(port.shape or ()))
            label = None if line.label is None else partial(copy, line.label)
            yield Sample(line.name, partial(dict, {name: array}), label)
    elif lines:
        lines = as_prompts(lines, target)
        feeder = _Feeder(files[0], lines, target)
        for batch in batches(lines, feeder.ids, has_batch=len(feeder.ids.shape or ()) == 2):
            labels = [None if line.label is None else partial(feeder.label, line) for line in batch]
            sides = range(2) if len(batch[0].texts) == 2 else ()
            parts = [Sample(batch[0].name, partial(feeder.feed, batch, side)) for side in sides]
            yield Sample(batch[0].name, partial(feeder.feed, batch), labelled(labels), parts, batch[0].is_prompt)


class _Feeder:
    """Padding and cutting follow the model, and not what the tokenizer's file was last used with."""

    def __init__(self, file: Path, lines: Sequence[Line], target: SampleTarget) -> None:
        self._ports = target.inputs
        self._roles = {name: input_role(target.first_names[name], *port) for name, port in target.inputs.items()}
        takers = [name for name, role in self._roles.items() if role == "ids"]
        takers = [name for name in takers if target.first_names[name] == "input_ids"] or takers
        if len(takers) != 1:
            raise UsageError(f"{file} holds text, and it is not clear which input takes its tokens. Use a script.")
        self._roles = {name: role for name, role in self._roles.items() if role != "ids" or name in takers}
        self.ids = target.inputs[takers[0]]
        self._tokenizer, self._pads_left = _tokenizer(file, target)
        self._pad = _pad_id(self._tokenizer)
        target.padding = Padding({takers[0]: self._pad}, self._pads_left)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._length = (self.ids.shape or (None,))[-1]
        self._cut_to_fit([len(self._encoded(line)) for line in lines], target)

    def _cut_to_fit(self, lengths: Sequence[int], target: SampleTarget) -> None:
        most = self._length or self._longest(max(lengths), target)
        if cut := sum(length > most for length in lengths):
            self._tokenizer.enable_truncation(most)
            target.note(f"{cut:,} of {len(lengths):,} lines were cut to {most:,} tokens")

    def _longest(self, needed: int, target: SampleTarget) -> int:
        def is_too_long(length: int) -> bool:
            blank = self._arrays(dict.fromkeys(_OF_TOKENS, np.zeros((1, length), np.int64)))
            return not target.runs_at({name: array.shape for name, array in blank.items()})

        with suppress(SizeError):
            needed = min(needed, position_limit(target.model) or needed)
        if not is_too_long(needed):
            return needed
        return bisect_left(range(1, needed), True, key=is_too_long) or needed

    def _encoded(self, line: Line, side: int | None = None) -> Any:
        """A chat template writes its own special tokens."""
        texts = line.texts if side is None else [line.texts[side]]
        are_words = isinstance(texts[0], list)
        return self._tokenizer.encode(*texts, is_pretokenized=are_words, add_special_tokens=not line.is_prompt)

    def label(self, line: Line) -> Any:
        """A word's label goes to its first token."""
        words = line.texts[0]
        if not (isinstance(words, list) and isinstance(line.label, list)):
            return line.label
        if len(words) != len(line.label):
            raise UsageError(f"It has {len(line.label)} tags for {len(words)} words.")
        places = self._encoded(line).word_ids
        return [None if word in (None, earlier) else line.label[word] for earlier, word in pairwise([None, *places])]

    def feed(self, lines: Sequence[Line], side: int | None = None) -> dict[str, Array]:
        """With a `side`, only that text of each pair."""
        encodings = [self._encoded(line, side) for line in lines]
        length = self._length or max(map(len, encodings))
        for encoding in encodings:
            encoding.pad(length, pad_id=self._pad, direction="left" if self._pads_left else "right")
        mask = np.array([encoding.attention_mask for encoding in encodings])
        counted = np.maximum(mask.cumsum(1) - 1, 0) if self._pads_left else np.tile(np.arange(length), (len(lines), 1))
        ids = np.array([encoding.ids for encoding in encodings])
        types = np.array([encoding.type_ids for encoding in encodings])
        return self._arrays({"ids": ids, "mask": mask, "types": types, "positions": counted})

    def _arrays(self, tokens: Mapping[str, Array]) -> dict[str, Array]:
        arrays = {}
        for name, role in self._roles.items():
            port = self._ports[name]
            if role in ("cache", "flag"):
                arrays[name] = _empty_cache(name, port, len(tokens["ids"]))
            elif role != "other":
                arrays[name] = tokens[role][0] if len(port.shape or ()) == 1 else tokens[role]
        return arrays


def _empty_cache(name: str, port: Port, rows: int) -> Array:
    """Also a flag that says whether to use the cache, which is then false."""
    shape = list(port.shape or ())
    if len(shape) < 3:
        return np.zeros([size or 1 for size in shape], np.int64)
    length_axis = -2 if shape[-2] is None or None not in shape[1:] else shape.index(None, 1)
    shape[0], shape[length_axis] = shape[0] or rows, shape[length_axis] or 0
    if None in shape:
        raise UsageError(f"The cache '{name}' has an open size besides its length. Give it with --dim.")
    return np.zeros([size or 0 for size in shape], np.float32)


def _tokenizer(file: Path, target: SampleTarget) -> tuple[Any, bool]:
    """And whether it pads on the left, which its own file says or the tokenizer_config.json beside it."""
    path = target.companion("tokenizer.json")
    if path is None:
        raise UsageError(
            f"{file} needs a tokenizer.json, and there is none beside the model. Name one with --preprocess."
        )
    target.note(f"Text was tokenized by {path}")
    with naming(path, "a tokenizer.json", "Name the one that the model was published with."):
        tokenizer = Tokenizer.from_str(read_text(path))
    side = (tokenizer.padding or {}).get("direction")
    if (config := path.with_name("tokenizer_config.json")).is_file():
        with naming(config, "JSON", "Mend it, or move it out."):
            side = json.loads(read_text(config)).get("padding_side", side)
    return tokenizer, side == "left"


def _pad_id(tokenizer: Any) -> int:
    known = (tokenizer.token_to_id(token) for token in _PAD_TOKENS)
    return int(tokenizer.padding["pad_id"] if tokenizer.padding else next((n for n in known if n is not None), 0))
