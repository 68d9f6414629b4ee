"""The plot on `optimize`'s page: what each candidate gains, against the limit that most of them miss."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 440, 60, 250
_EXACT = 36  # the height of the exact models, where the figure has no place for them
_RADIUS, _APART = 8, 18  # of a label, and from the middle of one to the next
_LEAST_LOSS = 1e-5  # an exact model has none, which a logarithmic axis has no place for
_LABELS = {"cosine": "Worst cosine", "sqnr_db": "SQNR, dB", "top1": "Labels kept", "kl": "KL", "agree": "Agreement"}
_DROP = "_drop"
_LEAST_TICKS = 3


class Mark(NamedTuple):
    """A point or a tick, in the plot's own units."""

    x: float
    y: float
    text: str
    tone: str = ""


class Point(NamedTuple):
    """A candidate, and its number, which is moved aside where it would cover something."""

    spot: Mark
    label: Mark


class Plot(NamedTuple):
    """Ready to draw. Points are numbered, as names would overlap."""

    across: str
    up: str
    floor: Mark
    points: Sequence[Point]
    x_ticks: Sequence[Mark]
    y_ticks: Sequence[Mark]


def tradeoff(data: dict[str, Any]) -> Plot | None:
    """From the report's JSON. None if there is nothing to compare."""
    levels = [each for each in data["candidates"] if each.get("keep")]  # other samples judged the rest
    candidates = levels or data["candidates"]
    figure, limit = max(data["floors"].items(), key=lambda floor: _misses(candidates, *floor), default=("", 0))
    timed = (each for each in candidates if each["speedup"])
    shown = [each for each in timed if each.get("is_exact") or each["accuracy"].get(figure) is not None]
    if len(shown) < 2 or all(each.get("is_exact") for each in shown):
        return None
    exact = 0.0 if figure.endswith(_DROP) else None
    heights = [exact if each.get("is_exact") else _height(figure, each["accuracy"][figure]) for each in shown]
    measured = [height for height in heights if height is not None]
    by_speed = data["goal"] == "speed"
    gains = [each["speedup"]["median"] if by_speed else data["bytes_before"] / each["model_bytes"] for each in shown]
    measured.append(_height(figure, limit))
    x_of = _scale([*gains, 1], _LEFT, _RIGHT)
    y_of = _scale(measured, _BOTTOM, _TOP)
    tones = {"chosen": "good", "missed a limit": "bad", "failed validation": "bad"}
    spots = [
        Mark(x_of(gain), _EXACT if height is None else y_of(height), each["name"], tones.get(each["outcome"], ""))
        for each, gain, height in zip(shown, gains, heights, strict=True)
    ]
    if levels and figure.endswith(_DROP):
        name, text = _true_score(figure, levels)
    else:
        name, text = figure, partial(_text, figure)
    floor = Mark((_LEFT + _RIGHT) / 2, y_of(_height(figure, limit)), f"limit {text(limit)}")
    y_ticks = {} if levels or exact is not None else {"exact": float(_EXACT)}
    y_ticks |= {text(_value(figure, height)): y_of(height) for height in _round_ticks(measured)}
    return Plot(
        across="Speed-up" if by_speed else "Times smaller",
        up=_LABELS.get(name, name.replace("_", " ").capitalize()),
        floor=floor,
        points=list(_labelled(spots, floor)),
        x_ticks=[Mark(x_of(gain), _BOTTOM, f"{gain:.4g}×") for gain in _round_ticks([*gains, 1])],
        y_ticks=[Mark(_LEFT, y, label) for label, y in y_ticks.items()],
    )


def _true_score(figure: str, levels: Sequence[dict[str, Any]]) -> tuple[str, Callable[[float], str]]:
    """The score's name, and what it is after a drop. The drop of an error rate is a rise."""
    name = figure.removesuffix(_DROP)
    figures = [each["accuracy"] for each in levels if figure in each["accuracy"]]
    before = figures[0][f"{name}_before"]
    rises = sum((each[name] - before) * each[figure] for each in figures) > 0
    return name, lambda drop: f"{before + drop if rises else before - drop:.1%}"


def _labelled(spots: Sequence[Mark], floor: Mark) -> Iterator[Point]:
    """Each label takes the nearest place that is free, on rings around its spot."""
    taken = [(floor.x + shift, floor.y - _RADIUS) for shift in range(-32, 33, _RADIUS)]
    for number, spot in enumerate(spots, 1):
        others = [other[:2] for other in spots if other is not spot]
        places = (
            (round(spot.x + reach * math.cos(turn / reach), 1), round(spot.y + reach * math.sin(turn / reach), 1))
            for reach in range(_APART, _RIGHT, _RADIUS)
            for turn in range(0, int(math.tau * reach), _RADIUS)
        )
        free = (place for place in chain([spot[:2]], places) if _is_free(place, taken, others))
        taken.append(next(free, spot[:2]))
        yield Point(spot, Mark(*taken[-1], str(number)))


def _is_free(place: tuple[float, float], labels: Iterable[Sequence[float]], spots: Iterable[Sequence[float]]) -> bool:
    x, y = place
    is_inside = _LEFT + _RADIUS <= x <= _RIGHT and _EXACT - _RADIUS <= y <= _BOTTOM - _RADIUS
    covers_a_label = any(math.dist(place, label) < _APART for label in labels)
    covers_a_spot = any(math.dist(place, spot) < _APART - _RADIUS / 2 for spot in spots)
    return is_inside and not covers_a_label and not covers_a_spot


def _misses(candidates: Sequence[dict[str, Any]], figure: str, limit: float) -> int:
    values = (each["accuracy"].get(figure) for each in candidates if not each.get("is_exact"))
    return sum(_height(figure, value) < _height(figure, limit) for value in values if value is not None)


def _height(figure: str, value: float) -> float:
    """Better is higher. A cosine is drawn by its count of nines."""
    if figure.endswith(_DROP):
        return -value
    if figure in ("cosine", "kl"):
        return -math.log10(max(1 - value if figure == "cosine" else value, _LEAST_LOSS))
    return value


def _value(figure: str, height: float) -> float:
    if figure.endswith(_DROP):
        return 0 - height
    return {"cosine": 1 - 10**-height, "kl": 10**-height}.get(figure, height)


def _text(figure: str, value: float) -> str:
    if figure == "cosine":
        return f"{value:.{max(math.ceil(_height(figure, value)) + 1, 2)}f}".rstrip("0").rstrip(".")
    return f"{value:.3g}" if figure in ("kl", "sqnr_db") else f"{value:.1%}"


def _scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    """With a margin at both ends."""
    low, high = min(values), max(values)
    return lambda value: round(start + (end - start) * (0.06 + 0.88 * (value - low) / (high - low or 1)), 1)


def _round_ticks(values: Sequence[float]) -> list[float]:
    """The multiples of 1, 2 or 5 times a power of ten that lie among these."""
    low, high = min(values), max(values)
    if low == high:
        return [low]
    widest = (high - low) / _LEAST_TICKS
    power = 10.0 ** math.floor(math.log10(widest))
    step = max((digit * power for digit in (2, 5) if digit * power <= widest), default=power)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
