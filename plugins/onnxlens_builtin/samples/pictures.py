"""Photos, prepared as a Hugging Face processor would."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from onnxlens.api import Array, Port, Sample, SampleTarget, UsageError, is_float, is_mask
from onnxlens_builtin.samples.file_labels import Drawn, labels_of
from onnxlens_builtin.samples.reading import batches, labelled, naming
from onnxlens_builtin.samples.recipe import Recipe

_CHANNELS = 1, 3
_CONFIGS = "preprocessor_config.json", "processor_config.json"
_PADDING_MASK = "pixel_mask"  # any other mask, such as an inpainting model's, is the user's to give
_HOW = '{"size": {"height": 640, "width": 640}, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
_SPARE_DETAIL = 4  # times the size that is needed. A JPEG that has more is decoded smaller.
_DEPTHS = 8, 12, 16, 32
_SIDEWAYS = 5, 6, 7, 8  # EXIF's orientations


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    name = _picture_input(files[0], target)
    config = target.companion(*_CONFIGS)
    if config is None:
        raise UsageError(
            f"Pictures need a {_CONFIGS[0]}, and there is none beside the model. Name one with --preprocess. "
            f"The least that it can hold is such as {_HOW}"
        )
    target.note(f"Pictures were prepared by {config}")
    port = target.inputs[name]
    feeder = _Feeder(Recipe.read(config), config, name, port, target.inputs.get(_PADDING_MASK))
    labels = labels_of(files, target)
    for batch in batches(files, port, has_batch=len(port.shape or ()) == 4):
        own = [partial(feeder.label, file, labels) if file in labels else None for file in batch]
        yield Sample(str(batch[0]), partial(feeder.feed, batch), labelled(own))


def _picture_input(file: Path, target: SampleTarget) -> str:
    ports = {name: port.shape for name, port in target.inputs.items() if not is_mask(name)}
    likely = [name for name, shape in ports.items() if shape is None or len(shape) == 4]
    likely = likely or [name for name, shape in ports.items() if shape and len(shape) == 3 and {1, 3} & set(shape)]
    if len(likely) != 1:
        found = "more than one input" if likely else "no input"
        raise UsageError(f"{file} is a picture, and the model has {found} that could take it. Use a script.")
    return likely[0]


class _Placing(NamedTuple):
    """Where a picture lies in the model's input. Each is a height and a width."""

    resized: Array
    shown: Array
    """What is left after the crop."""
    whole: Array
    """With the padding."""
    margin: Array
    """The padding before it."""

    @property
    def cut(self) -> Array:
        return np.asarray((self.resized - self.shown) // 2)


@dataclass(frozen=True)
class _Feeder:
    recipe: Recipe
    config: Path
    name: str
    port: Port
    mask: Port | None

    @property
    def _shape(self) -> Sequence[int | None]:
        return self.port.shape or (None,) * 4

    @property
    def _has_channels_last(self) -> bool:
        return self._shape[-3] not in _CHANNELS and self._shape[-1] in _CHANNELS

    def feed(self, files: Sequence[Path]) -> dict[str, Array]:
        pictures = [self._prepared(file) for file in files]
        pixels = np.stack([array if self._has_channels_last else array.transpose(2, 0, 1) for array, _ in pictures])
        masks = {_PADDING_MASK: _mask(self.mask, np.stack([mask for _, mask in pictures]))} if self.mask else {}
        return {self.name: pixels if len(self._shape) == 4 else pixels[0], **masks}

    def label(self, file: Path, labels: Mapping[Path, Any]) -> Any:
        """Boxes are moved as their picture is."""
        drawn = labels[file]
        if not isinstance(drawn, Drawn):
            return drawn
        with _opened(file) as stored:
            placing = self._placing(file, *_upright_size(stored))
        corners = drawn.corners * np.tile(placing.resized[::-1], 2) + np.tile((placing.margin - placing.cut)[::-1], 2)
        return {"boxes": corners, "classes": drawn.classes, "is_crowd": drawn.is_crowd, "categories": drawn.categories}

    def _placing(self, file: Path, height: int, width: int) -> _Placing:
        recipe = self.recipe
        wanted = self._shape[-3:-1] if self._has_channels_last else self._shape[-2:]
        resized = np.maximum(recipe.resized(height, width, (recipe.padded or wanted)[1]), 1)
        shown = np.array(recipe.crop or resized)
        filled = [fixed or own for fixed, own in zip(wanted, shown, strict=True)] if recipe.fills_input else shown
        whole = np.array(recipe.padded or filled)
        if np.any(whole < shown) or any(fixed not in (None, own) for fixed, own in zip(wanted, whole, strict=True)):
            raise UsageError(
                f"{self.config} makes {file} {shown[0]}×{shown[1]}, and '{self.name}' takes "
                f"{wanted[0] or whole[0]}×{wanted[1] or whole[1]}. Give it that height and width as its size."
            )
        return _Placing(resized, shown, whole, (whole - shown) // 2 * recipe.is_centred)

    def _prepared(self, file: Path) -> tuple[Array, Array]:
        """With its channels last, and which of its pixels are no padding."""
        recipe = self.recipe
        is_grey = self._shape[-1 if self._has_channels_last else -3] == 1
        with _opened(file) as stored:
            placing = self._placing(file, *_upright_size(stored))
            stored.draft(None, (_SPARE_DETAIL * int(placing.resized.max()),) * 2)
            picture = _in_8_bits(file, stored)
            picture = _flattened(picture, recipe.on_white).convert("L" if is_grey else "RGB")
        height, width = placing.resized.tolist()  # Pillow may refuse NumPy's integers
        top, left = placing.cut.tolist()
        bottom, right = (placing.cut + placing.shown).tolist()
        picture = picture.resize((width, height), recipe.resample)
        pixels = np.atleast_3d(np.asarray(picture.crop((left, top, right, bottom))))
        padding = list(zip(placing.margin, placing.whole - placing.shown - placing.margin, strict=True))
        if recipe.pad_value is None:
            pixels = np.pad(self._scaled(pixels), [*padding, (0, 0)])
        else:
            pixels = self._scaled(np.pad(pixels, [*padding, (0, 0)], constant_values=recipe.pad_value))
        return pixels[..., ::-1] if recipe.is_bgr else pixels, np.pad(np.ones(placing.shown, np.int64), padding)

    def _scaled(self, pixels: Array) -> Array:
        """A model that takes integers scales them itself."""
        if not is_float(self.port.dtype):
            return pixels
        recipe = self.recipe
        with naming(self.config, f"settings for {pixels.shape[2]} channels", "Give a mean and a deviation for each."):
            scaled = (pixels * recipe.scale - np.asarray(recipe.mean)) / np.asarray(recipe.deviation)
            return np.asarray(scaled, np.float32).reshape(pixels.shape)


@contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    """The user named the file, so Pillow need not warn of its size."""
    with naming(file, "a picture", "Save it again, or move it out."), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            with Image.open(file) as stored:
                yield stored
        except Image.DecompressionBombError:
            raise UsageError(f"{file} has more pixels than Pillow opens. Make it smaller.") from None


def _upright_size(stored: Image.Image) -> tuple[int, int]:
    is_sideways = stored.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    return stored.size if is_sideways else stored.size[::-1]


def _in_8_bits(file: Path, stored: Image.Image) -> Image.Image:
    """Turned upright. A wide type may hold narrow numbers, so the depth is the least that its brightest pixel needs."""
    has_lost_bits = ";16" in str(getattr(stored, "tile", ""))
    picture = ImageOps.exif_transpose(stored) or stored
    if picture.mode[0] not in "IF":
        if has_lost_bits and np.asarray(picture.convert("RGB")).max() < 16:
            raise UsageError(f"{file} has 16-bit colours, which Pillow reads as black. Save it with 8 bits.")
        return picture
    levels = np.nan_to_num(np.asarray(picture, np.float64)).clip(0)
    if picture.mode == "F" and levels.max() <= 1:
        return Image.fromarray((255 * levels).astype(np.uint8))
    depth = next((bits for bits in _DEPTHS if levels.max() < 2**bits), _DEPTHS[-1])
    return Image.fromarray((levels // 2 ** (depth - 8)).clip(0, 255).astype(np.uint8))


def _flattened(picture: Image.Image, on_white: bool) -> Image.Image:
    if picture.mode not in ("LA", "P", "PA", "RGBA") and "transparency" not in picture.info:
        return picture
    with_alpha = picture.convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), with_alpha) if on_white else with_alpha


def _mask(port: Port, unpadded: Array) -> Array:
    """Some exports fix the mask at a size of its own."""
    shape = port.shape or unpadded.shape
    if len(shape) == unpadded.ndim and all(
        size in (None, own) for size, own in zip(shape, unpadded.shape, strict=True)
    ):
        return unpadded
    return np.ones([size or len(unpadded) for size in shape], np.int64)
