"""The input that takes a model's picture, and how a picture must be prepared for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from onnxlens.api import Port, UsageError, is_mask
from onnxlens_builtin.samples.placing import Placing, Preparation
from onnxlens_builtin.samples.recipe import Recipe

CONFIGS = "preprocessor_config.json", "processor_config.json"

_CHANNELS = 1, 3
_PADDING_MASK = "pixel_mask"  # any other mask, such as an inpainting model's, is the user's to give
_HOW = '{"size": {"height": 640, "width": 640}, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'


def no_config() -> UsageError:
    """For a model that takes pictures, and does not say how."""
    return UsageError(
        f"Pictures need a {CONFIGS[0]}, and there is none beside the model. Name one with --preprocess. "
        f"The least that it can hold is such as {_HOW}"
    )


@dataclass(frozen=True)
class PictureInput:
    """With the mask of its padding, if it has one."""

    name: str
    port: Port
    masks: Mapping[str, Port]
    config: Path
    recipe: Recipe

    @staticmethod
    def name_among(ports: Mapping[str, Port], first_names: Mapping[str, str]) -> str | None:
        """None unless exactly one input could take a picture."""
        shapes = {name: port.shape for name, port in ports.items() if not is_mask(first_names.get(name, name))}
        likely = [name for name, shape in shapes.items() if shape is None or len(shape) == 4]
        likely = likely or [name for name, shape in shapes.items() if shape and len(shape) == 3 and {1, 3} & {*shape}]
        return likely[0] if len(likely) == 1 else None

    @classmethod
    def of(cls, name: str, ports: Mapping[str, Port], first_names: Mapping[str, str], config: Path) -> PictureInput:
        """Reads the config."""
        masks = {own: port for own, port in ports.items() if first_names.get(own, own) == _PADDING_MASK}
        return cls(name, ports[name], masks, config, Recipe.read(config))

    @property
    def shape(self) -> Sequence[int | None]:
        return self.port.shape or (None,) * 4

    @property
    def has_channels_last(self) -> bool:
        return self.shape[-3] not in _CHANNELS and self.shape[-1] in _CHANNELS

    @property
    def channels(self) -> int:
        return 1 if self.shape[-1 if self.has_channels_last else -3] == 1 else 3

    @cached_property
    def preparation(self) -> Preparation:
        wanted = self.shape[-3:-1] if self.has_channels_last else self.shape[-2:]
        return Preparation(self.recipe, wanted, bool(self.masks))

    def placing(self, picture: Path | str, height: int, width: int) -> Placing:
        """In integers. Raises if the input cannot take the result."""
        placing = Placing(*(sides.astype(int) for sides in self.preparation.placing(np.array([height, width]))))
        wanted, shown, whole = self.preparation.wanted, placing.shown, placing.whole
        if np.any(whole < shown) or any(fixed not in (None, own) for fixed, own in zip(wanted, whole, strict=True)):
            raise UsageError(
                f"{self.config} makes {picture} {shown[0]}×{shown[1]}, and '{self.name}' takes "
                f"{wanted[0] or whole[0]}×{wanted[1] or whole[1]}. Give it that height and width as its size."
            )
        return placing
