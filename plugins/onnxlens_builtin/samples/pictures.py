"""Photos, prepared as a Hugging Face processor would."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from onnxlens.api import Array, Port, Sample, SampleTarget, UsageError, is_float
from onnxlens_builtin.samples.file_labels import Drawn, labels_of
from onnxlens_builtin.samples.picture_input import CONFIGS, PictureInput, no_config
from onnxlens_builtin.samples.placing import POSTPROCESSING, Placing, Preparation
from onnxlens_builtin.samples.reading import batches, labelled, naming

_SPARE_DETAIL = 4  # times the size that is needed. A JPEG that has more is decoded smaller.
_DEPTHS = 8, 12, 16, 32
_SIDEWAYS = 5, 6, 7, 8  # EXIF's orientations


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    name = PictureInput.name_among(target.inputs, target.first_names)
    if name is None:
        raise UsageError(f"{files[0]} is a picture, and the model has no one input that could take it. Use a script.")
    config = target.companion(*CONFIGS)
    port = target.inputs[name]
    feeder: _Feeder | _RawFeeder
    if preparation := Preparation.noted_in(target.ends):
        target.note("Pictures were fed as they are, to the model's own preprocessing")
        feeder = _RawFeeder(name, preparation, POSTPROCESSING in target.ends)
    elif config:
        target.note(f"Pictures were prepared by {config}")
        feeder = _Feeder(PictureInput.of(name, target.inputs, target.first_names, config))
    else:
        raise no_config()
    labels = labels_of(files, target)
    for batch in batches(files, port, has_batch=len(port.shape or ()) == 4):
        own = [partial(_label, file, labels[file], feeder.placing) if file in labels else None for file in batch]
        yield Sample(str(batch[0]), partial(feeder.feed, batch), labelled(own))


def _label(file: Path, drawn: Any, place: Callable[[Path, int, int], Placing]) -> Any:
    """Boxes are moved as their picture is."""
    if not isinstance(drawn, Drawn):
        return drawn
    with _opened(file) as stored:
        placing = place(file, *_upright_size(stored))
    corners = drawn.corners * np.tile(placing.resized[::-1], 2) + np.tile((placing.margin - placing.cut)[::-1], 2)
    return {"boxes": corners, "classes": drawn.classes, "is_crowd": drawn.is_crowd, "categories": drawn.categories}


@dataclass(frozen=True)
class _RawFeeder:
    """For a model that prepares its picture itself."""

    name: str
    preparation: Preparation
    gives_raw_boxes: bool

    def feed(self, files: Sequence[Path]) -> dict[str, Array]:
        with _opened(files[0]) as stored:
            picture = _flattened(_in_8_bits(files[0], stored), self.preparation.recipe.on_white)
            return {self.name: np.asarray(picture.convert("RGB"))}

    def placing(self, file: Path, height: int, width: int) -> Placing:
        sides = np.array([height, width])
        return Placing(sides, sides, sides, np.zeros(2)) if self.gives_raw_boxes else self.preparation.placing(sides)


class _Feeder:
    def __init__(self, taker: PictureInput) -> None:
        self._taker = taker
        self.placing = taker.placing

    def feed(self, files: Sequence[Path]) -> dict[str, Array]:
        taker = self._taker
        pictures = [self._prepared(file) for file in files]
        pixels = np.stack([array if taker.has_channels_last else array.transpose(2, 0, 1) for array, _ in pictures])
        masks = {name: _mask(port, np.stack([mask for _, mask in pictures])) for name, port in taker.masks.items()}
        return {taker.name: pixels if len(taker.shape) == 4 else pixels[0], **masks}

    def _prepared(self, file: Path) -> tuple[Array, Array]:
        """With its channels last, and which of its pixels are no padding."""
        recipe = self._taker.recipe
        with _opened(file) as stored:
            placing = self.placing(file, *_upright_size(stored))
            stored.draft(None, (_SPARE_DETAIL * int(placing.resized.max()),) * 2)
            picture = _in_8_bits(file, stored)
            picture = _flattened(picture, recipe.on_white).convert("L" if self._taker.channels == 1 else "RGB")
        height, width = placing.resized.tolist()  # Pillow may refuse NumPy's integers
        top, left = placing.cut.astype(int).tolist()
        bottom, right = (placing.cut + placing.shown).astype(int).tolist()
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
        if not is_float(self._taker.port.dtype):
            return pixels
        recipe, config = self._taker.recipe, self._taker.config
        with naming(config, f"settings for {pixels.shape[2]} channels", "Give a mean and a deviation for each."):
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
    axes = zip(shape, unpadded.shape, strict=False)
    if len(shape) == unpadded.ndim and all(size in (None, own) for size, own in axes):
        return unpadded
    return np.ones([size or len(unpadded) for size in shape], np.int64)
