"""Named entities in tags such as B-PER and I-PER, read as CoNLL's scorer reads them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from collections.abc import Set as AbstractSet

import numpy as np

from onnxlens.api import Array


def has_entities(names: Mapping[int, str]) -> bool:
    """Whether these classes are such tags."""
    return any(name.startswith(("B-", "I-")) for name in names.values())


def entities_in(labels: Array, names: Mapping[int, str]) -> set[tuple[str, int, int]]:
    """Each one's type, and its first and last token. An I- that follows no token of its type begins one."""
    found: list[tuple[str, int, int]] = []
    is_open = False
    for place, label in enumerate(labels.tolist()):
        prefix, _, kind = names.get(label, "O").partition("-")
        if kind and is_open and prefix in "IE" and found[-1][0] == kind:
            found[-1] = kind, found[-1][1], place
        elif kind:
            found.append((kind, place, place))
        is_open = bool(kind) and prefix in "BI"
    return set(found)


def matches(wanted: AbstractSet[object], said: AbstractSet[object]) -> tuple[int, int, int]:
    """How many both have, and how many each has."""
    return len(wanted & said), len(wanted), len(said)


def f1(terms: Sequence[Collection[int]]) -> float | None:
    """Over all samples at once, from their `matches`."""
    shared, wanted, said = np.sum(np.array(terms), 0)
    return float(2 * shared / (wanted + said)) if wanted + said else None
