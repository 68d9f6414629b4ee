"""Photos, prepared as a Hugging Face processor would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from onnxlens.api import Array, Port, Sample, SampleTarget, UsageError, is_float
from onnxlens_builtin.samples.reading import batches, naming
from onnxlens_builtin.samples.recipe import Recipe

_CHANNELS = 1, 3
_CONFIG = "preprocessor_config.json"
_HOW = '{"size": {"height": 640, "width": 640}, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    name = _picture_input(files[0], target)
    config = target.companion(_CONFIG)
    if config is None:
        raise UsageError(
            f"Pictures need a {_CONFIG}, and there is none beside the model. Name one with --preprocess. "
            f"The least that it can hold is such as {_HOW}"
        )
    target.note(f"Pictures were prepared by {config}")
    masks = {key: port for key, port in target.inputs.items() if "mask" in key.lower() and key != name}
    port = target.inputs[name]
    feeder = _Feeder(Recipe.read(config), config, name, port, masks)
    for batch in batches(files, port, has_batch=len(port.shape or ()) == 4):
        yield Sample(str(batch[0]), partial(feeder.feed, batch))


def _picture_input(file: Path, target: SampleTarget) -> str:
    ports = {name: port.shape for name, port in target.inputs.items() if "mask" not in name.lower()}
    likely = [name for name, shape in ports.items() if shape is None or len(shape) == 4]
    likely = likely or [name for name, shape in ports.items() if shape and len(shape) == 3 and {1, 3} & set(shape)]
    if len(likely) != 1:
        found = "more than one input" if likely else "no input"
        raise UsageError(f"{file} is a picture, and the model has {found} that could take it. Use a script.")
    return likely[0]


@dataclass(frozen=True)
class _Feeder:
    recipe: Recipe
    config: Path
    name: str
    port: Port
    masks: dict[str, Port]

    def feed(self, files: Sequence[Path]) -> dict[str, Array]:
        shape = self.port.shape or (None,) * 4
        is_last = shape[-3] not in _CHANNELS and shape[-1] in _CHANNELS
        is_grey = shape[-1 if is_last else -3] == 1
        wanted = shape[-3:-1] if is_last else shape[-2:]
        pictures = [self._prepared(file, is_grey, wanted) for file in files]
        pixels = np.stack([array if is_last else array.transpose(2, 0, 1) for array, _ in pictures])
        masks = {name: _mask(port, np.stack([mask for _, mask in pictures])) for name, port in self.masks.items()}
        return {self.name: pixels if len(shape) == 4 else pixels[0], **masks}

    def _prepared(self, file: Path, is_grey: bool, wanted: Sequence[int | None]) -> tuple[Array, Array]:
        """With its channels last, and which of its pixels are no padding."""
        recipe, picture = self.recipe, _opened(file, "L" if is_grey else "RGB")
        height, width = recipe.resized(picture.height, picture.width)
        picture = picture.resize((max(width, 1), max(height, 1)), recipe.resample)
        if recipe.crop:
            top, left = (picture.height - recipe.crop[0]) // 2, (picture.width - recipe.crop[1]) // 2
            picture = picture.crop((left, top, left + recipe.crop[1], top + recipe.crop[0]))
        pixels = np.atleast_3d(np.asarray(picture))
        if is_float(self.port.dtype):  # a model that takes integers scales them itself
            with naming(
                self.config, f"settings for {pixels.shape[2]} channels", "Give a mean and a deviation for each."
            ):
                scaled = (pixels * recipe.scale - np.asarray(recipe.mean)) / np.asarray(recipe.deviation)
                pixels = scaled.astype(np.float32).reshape(pixels.shape)
        size = recipe.padded or pixels.shape[:2]
        is_cut = size[0] < len(pixels) or size[1] < pixels.shape[1]
        if is_cut or any(fixed not in (None, own) for fixed, own in zip(wanted, size, strict=True)):
            raise UsageError(
                f"{self.config} makes {file} {picture.height}×{picture.width}, and '{self.name}' takes "
                f"{wanted[0] or size[0]}×{wanted[1] or size[1]}. Give it that height and width as its size."
            )
        padding = [(0, size[0] - len(pixels)), (0, size[1] - pixels.shape[1])]
        mask = np.pad(np.ones(pixels.shape[:2], np.int64), padding)
        return np.pad(pixels[..., ::-1] if recipe.is_bgr else pixels, [*padding, (0, 0)]), mask


def _opened(file: Path, mode: str) -> Image.Image:
    with naming(file, "a picture", "Save it again, or move it out."), Image.open(file) as stored:
        picture = ImageOps.exif_transpose(stored) or stored
        if picture.mode.startswith("I"):  # 16 bits, which Pillow would clip at 255
            picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
        if picture.mode == "F" and np.max(np.asarray(picture)) <= 1:
            picture = Image.fromarray(np.asarray(picture) * 255)
        return (picture.convert("RGBA") if picture.mode == "P" else picture).convert(mode)


def _mask(port: Port, unpadded: Array) -> Array:
    """Some exports fix the mask at a size of its own."""
    shape = port.shape or unpadded.shape
    if len(shape) == unpadded.ndim and all(
        size in (None, own) for size, own in zip(shape, unpadded.shape, strict=True)
    ):
        return unpadded
    return np.ones([size or len(unpadded) for size in shape], np.int64)
