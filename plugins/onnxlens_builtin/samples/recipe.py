"""A Hugging Face preprocessor_config.json, in its old and its new spellings."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxlens.api import UsageError, read_text
from onnxlens_builtin.samples.reading import naming

_BILINEAR, _BICUBIC = 2, 3
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "do_convert_rgb": True,
}
_CROPPED = {"by_shortest": True, "do_center_crop": True, "crop_size": 224}
_DETR = {**_IMAGENET, "by_shortest": True, "size": 800, "max_size": 1333}
_FAMILIES: dict[str, dict[str, Any]] = {
    "ViT": {**_HALVES, "size": 224},
    "Beit": {**_HALVES, "size": 224, "crop_size": 224, "resample": _BICUBIC},
    "DeiT": {**_HALVES, "size": 256, "do_center_crop": True, "crop_size": 224, "resample": _BICUBIC},
    "Siglip": {**_HALVES, "size": 224, "resample": _BICUBIC},
    "Segformer": {**_IMAGENET, "size": 512},
    "ConvNext": {**_HALVES, "by_shortest": True, "size": 384, "crop_pct": 0.875, "resample": _BICUBIC},
    "Bit": {**_CLIP, **_CROPPED, "size": 224, "resample": _BICUBIC},
    "CLIP": {**_CLIP, **_CROPPED, "size": 224, "resample": _BICUBIC},
    "MobileNetV1": {**_HALVES, **_CROPPED, "size": 256},
    "MobileNetV2": {**_HALVES, **_CROPPED, "size": 256},
    "Detr": _DETR,
    "ConditionalDetr": _DETR,
    "DeformableDetr": _DETR,
    "RTDetr": {**_IMAGENET, "size": 640, "do_normalize": False},
}
"""What each class of processor does where its file is silent."""

_CARRIED_OUT = """
    size max_size resample do_resize crop_pct crop_size do_center_crop do_rescale rescale_factor do_normalize image_mean
    image_std do_pad pad_size do_flip_channel_order do_convert_rgb default_to_square size_divisor pad_center pad_value
""".split()
_OF_NO_EFFECT = """
    image_processor_type feature_extractor_type processor_class format do_convert_annotations do_reduce_labels
    reduce_labels _valid_processor_keys _processor_class data_format device return_tensors disable_grouping
""".split()
_SIZE_FORMS = {
    "height",
    "longest_edge",
    "height width",
    "shortest_edge",
    "longest_edge shortest_edge",
    "max_height max_width",
}
_WARPED_FROM = 384  # ConvNeXt was trained on squeezed pictures from this size on, and on crops below it


@dataclass(frozen=True)
class Recipe:
    """Resize, crop, rescale, normalise and pad, in that order. A step that is None is left out."""

    size: Mapping[str, int] | None
    resample: int
    crop: tuple[int, int] | None
    scale: float
    mean: Any
    deviation: Any
    padded: tuple[int, int] | None
    is_bgr: bool
    divisor: int
    on_white: bool
    """Whether what is transparent is white. Otherwise it keeps the colour that is stored under it."""
    is_centred: bool
    pad_value: int | None
    """A grey level. Without one, the padding is 0 after normalising."""

    @classmethod
    def read(cls, path: Path) -> Recipe:
        """A setting that would not be carried out is an error."""
        with naming(path, "a preprocessor_config.json", "docs/samples.md shows how to write one."):
            content = json.loads(read_text(path))
            own = content.get("image_processor", content)  # a processor_config.json holds it beside others
            if list(own) == ["processor_class"]:
                raise UsageError(f"{path} has no settings for pictures. Name the file that has with --preprocess.")
            written = {key: value for key, value in own.items() if value is not None}
            for key in written:
                if key not in (*_CARRIED_OUT, *_OF_NO_EFFECT) and written[key] is not False:
                    raise UsageError(
                        f"{path} sets '{key}', which is not carried out here. Read the pictures in a script."
                    )
            return cls._of({**_defaults(path, written), **written})

    @classmethod
    def _of(cls, settings: Mapping[str, Any]) -> Recipe:
        size = _size(settings) if settings.get("do_resize", True) and "size" in settings else None
        crop = _height_and_width(settings["crop_size"]) if settings.get("do_center_crop") else None
        if size and "crop_pct" in settings:
            side = size["shortest_edge"]
            is_warped = side >= _WARPED_FROM
            size = {"height": side, "width": side} if is_warped else {"shortest_edge": int(side / settings["crop_pct"])}
            crop = side, side
        normalises = settings.get("do_normalize", "image_mean" in settings)
        is_padded = settings.get("do_pad", True) and "pad_size" in settings
        return cls(
            size=size,
            resample=int(settings.get("resample", _BILINEAR)),
            crop=crop,
            scale=float(settings.get("rescale_factor", 1 / 255)) if settings.get("do_rescale", True) else 1,
            mean=settings["image_mean"] if normalises else 0,
            deviation=settings["image_std"] if normalises else 1,
            padded=_height_and_width(settings["pad_size"]) if is_padded else None,
            is_bgr=bool(settings.get("do_flip_channel_order")),
            divisor=int(settings.get("size_divisor", 1)) or 1,
            on_white=bool(settings.get("do_convert_rgb")),
            is_centred=bool(settings.get("pad_center")),
            pad_value=int(settings["pad_value"]) if "pad_value" in settings else None,
        )


def _defaults(path: Path, written: Mapping[str, Any]) -> Mapping[str, Any]:
    named = written.get("image_processor_type") or written.get("feature_extractor_type")
    if not named:
        return {"by_shortest": "crop_pct" in written, "do_center_crop": "crop_size" in written}
    family = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)
    if family not in _FAMILIES:
        raise UsageError(
            f"{path} is for {named}, which may do more than its settings say. "
            "If it does not, remove that line; otherwise read the pictures in a script."
        )
    return _FAMILIES[family]


def _size(settings: Mapping[str, Any]) -> dict[str, int]:
    size = settings["size"]
    if isinstance(size, int) and not settings.get("default_to_square", not settings.get("by_shortest")):
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if not isinstance(size, Mapping):
        size = dict(zip(("height", "width"), _height_and_width(size), strict=True))
    given = {key: int(value) for key, value in size.items() if value}
    if " ".join(sorted(given)) not in _SIZE_FORMS:
        raise ValueError(f"a size of {' and '.join(given)} is not carried out here")
    return given


def _height_and_width(size: Any) -> tuple[int, int]:
    if isinstance(size, Mapping):
        return int(size["height"]), int(size["width"])
    height, width = (size, size) if isinstance(size, int) else size
    return int(height), int(width)
