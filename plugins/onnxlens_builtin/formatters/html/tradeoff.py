"""The plot on `optimize`'s page: what each candidate gains, against the limit that most of them miss."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 440, 20, 250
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


class Plot(NamedTuple):
    """Ready to draw. Points are numbered, as names would overlap."""

    across: str
    up: str
    floor: Mark
    points: Sequence[Mark]
    x_ticks: Sequence[Mark]
    y_ticks: Sequence[Mark]


def tradeoff(data: dict[str, Any]) -> Plot | None:
    """From the report's JSON. None if there is nothing to compare."""
    figure, limit = max(data["floors"].items(), key=lambda floor: _misses(data["candidates"], *floor), default=("", 0))
    shown = [each for each in data["candidates"] if each["speedup"] and each["accuracy"].get(figure) is not None]
    if len(shown) < 2:
        return None
    by_speed = data["goal"] == "speed"
    gains = [each["speedup"]["median"] if by_speed else data["bytes_before"] / each["model_bytes"] for each in shown]
    heights = [_height(figure, each["accuracy"][figure]) for each in shown]
    x_of = _scale([*gains, 1], _LEFT, _RIGHT)
    y_of = _scale([*heights, _height(figure, limit)], _BOTTOM, _TOP)
    tones = {"chosen": "good", "below the floor": "bad", "failed the verdict": "bad"}
    points = [
        Mark(x_of(gain), y_of(height), each["name"], tones.get(each["outcome"], ""))
        for each, gain, height in zip(shown, gains, heights, strict=True)
    ]
    return Plot(
        across="Speed-up" if by_speed else "Times smaller",
        up=_LABELS.get(figure, figure.replace("_", " ").capitalize()),
        floor=Mark(_RIGHT, y_of(_height(figure, limit)), f"limit {_text(figure, limit)}"),
        points=points,
        x_ticks=[Mark(x_of(gain), _BOTTOM, f"{gain:.4g}×") for gain in _round_ticks([*gains, 1])],
        y_ticks=[
            Mark(_LEFT, y_of(height), _text(figure, _value(figure, height)))
            for height in _round_ticks([*heights, _height(figure, limit)])
        ],
    )


def _misses(candidates: Sequence[dict[str, Any]], figure: str, limit: float) -> int:
    values = (each["accuracy"].get(figure) for each in candidates)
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
