"""A protobuf list in which an item's place is found by bisection, and not by a scan."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Generic, TypeVar

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message

Item = TypeVar("Item", bound=Message)

_GAP = 1 << 128  # between keys, so that one spot takes over a hundred insertions before all are numbered again


class Ordered(Generic[Item]):
    """Edits go straight to the list, so the model is true at any moment."""

    def __init__(self, field: RepeatedCompositeFieldContainer[Item]) -> None:
        self._field = field
        self._number()

    def __contains__(self, item: Item) -> bool:
        return id(item) in self._key_of

    def position(self, item: Item) -> int:
        """Where an item of the list is."""
        if len(self.items) != len(self._field):  # it was edited directly
            self._number()
        return bisect_left(self._keys, self._key_of[id(item)])

    def insert(self, position: int, items: Sequence[Item]) -> list[Item]:
        """Put copies before this position, and return them."""
        if not items:
            return []
        if len(self.items) != len(self._field) or not self._free_keys(position, len(items)):
            self._number()
        keys = self._free_keys(position, len(items))
        for offset, item in enumerate(items, position):
            self._field.insert(offset, item)
        placed = self._field[position : position + len(items)]
        self.items[position:position] = placed
        self._keys[position:position] = keys
        self._key_of.update(zip(map(id, placed), keys, strict=True))
        return placed

    def append(self, item: Item) -> Item:
        """Put a copy last, and return it."""
        return self.insert(len(self._field), [item])[0]

    def remove(self, item: Item) -> int:
        """Returns where it was."""
        position = self.position(item)
        del self._field[position], self.items[position], self._keys[position], self._key_of[id(item)]
        return position

    def _number(self) -> None:
        self.items = self._field[:]  # holding them keeps their identities
        self._keys = list(range(0, len(self.items) * _GAP, _GAP))
        self._key_of = dict(zip(map(id, self.items), self._keys, strict=True))

    def _free_keys(self, position: int, count: int) -> list[int]:
        """Evenly spread between the neighbours' keys. None, if those are too close."""
        keys = self._keys or [0]
        low = keys[position - 1] if position else keys[0] - _GAP
        high = keys[position] if position < len(self._keys) else keys[-1] + _GAP
        step = (high - low) // (count + 1)
        return [low + step * (number + 1) for number in range(count)] if step else []
