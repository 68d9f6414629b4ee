"""A model that writes, loaded in a process of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onnxlens.model.storage import Array, Model
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session, loadable
from onnxlens.shapes.samples import Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support.errors import RunError, UsageError
from onnxlens.support.files import read_text
from onnxlens_commands.folders.finding import ENCODER, FIRST, LATER
from onnxlens_commands.folders.joining import prefix
from onnxlens_commands.folders.parting import files_in_use, front_of, is_joined
from onnxlens_commands.generation.loop import ANSWER, Files, Loop
from onnxlens_commands.generation.ports import decoder_ports
from onnxlens_commands.generation.rules import rules_in
from onnxlens_commands.generation.script import Ports, Prompt, Rules, Written

_TIMED_PROMPT = _TIMED_ANSWER = 16  # tokens, where the samples are plain text
_ROOM = 2  # times as long as a text, for its translation
_RUNS_AN_ANSWER = 10  # for the timeout


def _ports(files: Mapping[str, Model], fixed: frozenset[str]) -> Ports | None:
    return decoder_ports([file.proto for held, file in files.items() if held != ENCODER], fixed)


class Writer(Session):
    """Its files are those that a program would load. What it times is a whole answer."""

    def __init__(self, model: Model, setup: Setup, generation: Generation, *, fresh: bool = False) -> None:
        super().__init__(model, setup, fresh=fresh)
        self._make, self.generation = Loop, generation

    def _loadable(self) -> Any:
        generation, models = self.generation, files_in_use(self._model)
        ports = _ports(models, generation.model.sizes.fixed_values)
        files = {held: loadable(model) for held, model in models.items()}
        if ports is None or (ENCODER in files) != generation.has_encoder:
            raise RunError("It does not take tokens and a cache as the original does")
        self._arguments = self._arguments[0], ports, generation.rules
        encoder, later = files.pop(ENCODER, None), files.pop(LATER, None)
        return Files(next(iter(files.values())), later, encoder)

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of `Loop`, under the timeout."""
        return self._running(_RUNS_AN_ANSWER, method, *arguments)

    def answer(
        self, prompt: Prompt, along: Sequence[int] | None = None, *, in_runs: bool = False, writes: bool = False
    ) -> tuple[Written, Array]:
        """As `Loop.answer`, with any answer of its own in words too."""
        written, scores = self.ask("answer", prompt, along, in_runs, writes)
        text = None if written.own is None else self.generation.in_words(written.own)
        return written._replace(text=text, is_bound=self.generation.has_encoder), scores


@dataclass(frozen=True, eq=False)
class Generation:
    """How one model, and any that is made from it, writes."""

    model: SizedModel
    ports: Ports

    @classmethod
    def of(cls, model: SizedModel) -> Generation | None:
        """None if it answers in one run, or if its samples come with caches of their own."""
        return model.once(_generation)

    @property
    def has_encoder(self) -> bool:
        """Whether its samples go to another part than the decoder."""
        whole = self.model.view.model
        return is_joined(whole) and ENCODER in whole.parts

    @cached_property
    def rules(self) -> Rules:
        """By the files beside it."""
        return rules_in(self.model.folders, self.has_encoder)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        for path in filter(Path.is_file, (folder / "tokenizer.json" for folder in self.model.folders)):
            try:
                return Tokenizer.from_str(read_text(path))
            except Exception as error:  # the library has no class of its own
                raise UsageError(f"{path} cannot be read as a tokenizer ({error}).") from error
        return None

    @property
    def has_words(self) -> bool:
        """Whether there is a tokenizer to turn its tokens into text."""
        return self._tokenizer is not None

    def in_words(self, tokens: Sequence[int]) -> str:
        """Without a tokenizer, each token's number is a word."""
        return str(self._tokenizer.decode(list(tokens))).strip() if self.has_words else " ".join(map(str, tokens))

    def prompt(self, sample: Sample) -> Prompt:
        """Without any padding. A text whose label is in words is a question too."""
        label = sample.label and sample.label()
        is_answered = isinstance(label, str) and any(map(str.isalpha, label))
        return self.prompt_in(front_of(self.model).feed(sample), sample.is_prompt or is_answered)

    def prompt_in(self, feed: Mapping[str, Array], is_prompt: bool) -> Prompt:
        """From what the first part is fed."""
        if self.has_encoder:
            # A small model may repeat itself without end, and those steps would outnumber all others.
            limits = [max(_ROOM * feed["input_ids"].size, Rules().most)] if "input_ids" in feed else []
            return Prompt(feed, [self.rules.start[0] or 0], False, *limits)
        masks = [feed[name][0] != 0 for name, (role, *_) in self.ports.roles.items() if role == "mask" and name in feed]
        ids = feed[self.ports.ids][0]
        return Prompt(feed, (ids[masks[0][-len(ids) :]] if masks else ids).tolist(), is_text=not is_prompt)

    def step_feeds(self, writer: Writer, prompt: Prompt, tokens: Sequence[int]) -> list[dict[str, Array]]:
        """What the model's graph is really fed along these tokens: in a first step, and in a later one."""
        first, later = writer.ask("fed", prompt.feed, tokens)
        whole = self.model.view.model
        if not is_joined(whole):
            return [dict(first), dict(later)]
        feed = dict(prompt.feed if self.has_encoder else first)
        for part, own in (FIRST, first), (LATER, later):
            feed |= {prefix(part) + name: array for name, array in own.items()}
        return [{value.name: feed[value.name] for value in self.model.view.graph.inputs}]

    def timed_feed(self, prompt: Prompt, tokens: Sequence[int]) -> dict[str, Array]:
        """For a whole answer along these tokens. A plain text is cut into a prompt and an answer."""
        given = min(_TIMED_PROMPT, len(tokens) // 2) if prompt.is_text else len(prompt.tokens)
        answer = tokens[given : given + _TIMED_ANSWER] if prompt.is_text else tokens[given:-1] or tokens[-1:]
        if self.has_encoder:
            return {**prompt.feed, ANSWER: np.array(answer)}
        constant = {name: array for name, array in prompt.feed.items() if name not in self.ports.roles}
        return {self.ports.ids: np.array([tokens[:given]]), ANSWER: np.array(answer), **constant}


def _generation(model: SizedModel) -> Generation | None:
    whole = model.view.model
    ports = _ports(files_in_use(whole), model.sizes.fixed_values)
    if is_joined(whole):
        if ports is None:
            raise UsageError(f"It is not known how to feed the decoder of {whole.name}. Name one model of the folder.")
        return Generation(model, ports)
    if ports is None or not ports.caches:
        return None
    given = (model.sizes.values[name] for name in ports.caches if name in model.sizes.values)
    return None if any(array.size for array in given) else Generation(model, ports)
