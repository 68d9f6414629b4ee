"""What the loop must know of a model: its ports and its rules. Plain data, as it goes to a child process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Ports(NamedTuple):
    """A decoder's inputs and outputs."""

    roles: Mapping[str, tuple[str, str, int]]
    """For each input that changes from step to step: its role, its type and its rank."""
    caches: Mapping[str, str]
    """By input, the output that fills it."""
    empty: Mapping[str, Sequence[int | None]]
    """The declared shape of each."""
    scores: str

    @property
    def ids(self) -> str:
        """The input that takes tokens."""
        return next(name for name, (role, *_) in self.roles.items() if role == "ids")


class Rules(NamedTuple):
    """How a token is picked, and when an answer ends."""

    start: Sequence[int | None] = ()
    """The first tokens of a decoder that has an encoder. None is for it to pick, among the `languages`."""
    languages: Sequence[int] = ()
    ends: Sequence[int] = ()
    banned: Sequence[int] = ()
    banned_first: Sequence[int] = ()
    fewest: int = 0
    most: int = 64
    """New tokens, as `fewest` is."""
    longest: int = 1 << 30
    """With those of the prompt."""
    penalty: float = 1
    """For a token that has come before."""
    unrepeated: int = 0
    """The length of a run of tokens that may not come twice."""


class Prompt(NamedTuple):
    """One sample."""

    feed: Mapping[str, Any]
    tokens: list[int]
    """Those that the decoder starts from."""
    is_text: bool
    """Whether they are a text to be scored, and not a question to be answered."""
    most: int = 1 << 30
    """New tokens, where its own length limits them."""


class Written(NamedTuple):
    """What a model made of one sample, along one text."""

    tokens: Sequence[int]
    """That text: the prompt's tokens, and then those that the original wrote."""
    picks: Sequence[int]
    """The token that this model would have put at each step."""
    surprises: Sequence[float]
    """For a text to be scored, minus the logarithm of each token's probability, from its second on."""
    own: Sequence[int] | None
    """The answer that it writes by itself, if that was asked for."""
    text: str | None = None
    """The same in words."""
    is_bound: bool = False
    """Whether its input decides its answer, as that of a translator or a transcriber does."""
