"""A preprocessor_config.json as nodes, so that a program can feed a picture as it has it."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from onnxlens.api import Array, Editor, GoalOptions, Port, Transform, UsageError, dtype_code, ends_of, is_float
from onnxlens_builtin.samples.picture_input import CONFIGS, PictureInput, no_config
from onnxlens_builtin.samples.placing import POSTPROCESSING, PREPROCESSING, Placing, Sides
from onnxlens_builtin.transforms.ends.building import Addition, require_opset
from onnxlens_builtin.transforms.ends.ports import declarations, keep_only, keep_task, note_ends
from onnxlens_builtin.transforms.rewriting import indices

_RAW = "raw_image"
_HAS_ANTIALIAS = 18  # the opset
_GREY = 0.299, 0.587, 0.114  # as Pillow weighs red, green and blue
_SMOOTH = {"antialias": 1, "exclude_outside": 1}
_RESAMPLING: dict[int, dict[str, Any]] = {
    0: {"mode": "nearest", "nearest_mode": "round_prefer_ceil"},
    2: {"mode": "linear", **_SMOOTH},
    3: {"mode": "cubic", "cubic_coeff_a": -0.5, **_SMOOTH},
}
_NEAREST_FILTERS = {1: 3, 4: 2, 5: 2}  # to Pillow's Lanczos, box and Hamming filters, which ONNX lacks
_TALL_AND_WIDE = (900, 300), (300, 900)


def _apply(editor: Editor, options: GoalOptions) -> None:
    if options.exclude:
        raise UsageError("add-preprocessing changes no layer, so --exclude does nothing. Leave it out.")
    ends = ends_of(editor.proto)
    if PREPROCESSING in ends:
        editor.left("the whole model", "it takes raw pictures already")
        return
    if ends.get(POSTPROCESSING, {}).get("task") == "detection":
        raise UsageError("Add the preprocessing before the postprocessing, which then gives boxes in the raw pixels.")
    picture = _picture_input(editor, ends["renamed"])
    editor.runs.require_samples()
    require_opset(editor, _HAS_ANTIALIAS)
    graph = editor.proto.graph
    raw = editor.fresh(_RAW)
    draft = Addition(editor, "preprocessing", 0)
    made = _prepared(draft, raw, picture)
    keep_only(graph.input, lambda value: value.name not in made)
    graph.input.insert(0, helper.make_tensor_value_info(raw, TensorProto.UINT8, ["height", "width", 3]))
    draft.finish(made)
    _declare_anew(editor)
    renamed = {name: first for name, first in ends["renamed"].items() if name not in made}
    noted = {"options": {}, "input": raw, "preparation": picture.preparation.plain()}
    note_ends(editor, {"renamed": renamed, PREPROCESSING: noted})
    keep_task(editor)
    editor.changed(f"new input '{raw}', uint8 [height, width, 3] in RGB, prepared as {picture.config.name} says")


def _picture_input(editor: Editor, first_names: dict[str, str]) -> PictureInput:
    graph = editor.main
    ports = {}
    for value in (value for value in graph.proto.input if graph.tensor(value.name).weight is None):
        tensor = graph.tensor(value.name)
        shape = tensor.shape and tuple(size if type(size) is int else None for size in tensor.shape)
        ports[value.name] = Port(tensor.dtype, shape)
    name = PictureInput.name_among(ports, first_names)
    if name is None:
        raise UsageError("add-preprocessing is for pictures, and the model has no one input that could take them.")
    config = editor.runs.companion(*CONFIGS)
    if config is None:
        raise no_config()
    picture = PictureInput.of(name, ports, first_names, config)
    if len(picture.shape) == 4 and picture.shape[0] not in (None, 1):
        raise UsageError(f"'{name}' takes {picture.shape[0]} pictures at a time. Try `transform free-batch` first.")
    for sides in _TALL_AND_WIDE:
        picture.placing(f"a picture of {sides[0]}×{sides[1]}", *sides)
    return picture


def _prepared(draft: Addition, raw: str, picture: PictureInput) -> dict[str, str]:
    """By old input, what takes its place. Pixels stay uint8 until they are scaled, which rounds as Pillow does."""
    recipe = picture.preparation.recipe
    placing = picture.preparation.placing(draft.sides(raw, 0))
    x = draft.Unsqueeze(draft.Transpose(raw, perm=[2, 0, 1]), axes=[0])
    if picture.channels == 1:
        weighed = draft.Mul(draft.Cast(x, to=TensorProto.FLOAT), _for_each_channel(_GREY))
        x = draft.Cast(draft.Round(draft.ReduceSum(weighed, axes=[1])), to=TensorProto.UINT8)
    if recipe.size or recipe.divisor > 1:
        settings = _RESAMPLING[_NEAREST_FILTERS.get(recipe.resample, recipe.resample)]
        x = draft.Resize(x, "", "", _with_leading(draft, [1, picture.channels], placing.resized), **settings)
    if recipe.crop:
        x = draft.Pad(x, _pads(draft, 0 - placing.cut, placing.shown + placing.cut - placing.resized))
    if recipe.pad_value is not None:
        x = _padded(draft, x, placing, np.array(recipe.pad_value, np.uint8))
    if is_float(picture.port.dtype):
        deviation = _for_each_channel(recipe.deviation)
        x = draft.Mul(draft.Cast(x, to=TensorProto.FLOAT), recipe.scale / deviation)
        x = draft.Sub(x, _for_each_channel(recipe.mean) / deviation) if np.any(recipe.mean) else x
    if recipe.pad_value is None:
        x = _padded(draft, x, placing)
    if recipe.is_bgr:
        x = draft.Gather(x, np.arange(picture.channels, dtype=np.int64)[::-1], axis=1)
    if isinstance(placing.whole, np.ndarray):  # or no tool could tell the sizes of all that follows
        x = draft.Reshape(x, _with_leading(draft, [1, picture.channels], placing.whole))
    x = draft.Transpose(x, perm=[0, 2, 3, 1]) if picture.has_channels_last else x
    x = draft.Squeeze(x, axes=[0]) if len(picture.shape) == 3 else x
    x = x if picture.port.dtype == "float32" else draft.Cast(x, to=dtype_code(picture.port.dtype))
    return {picture.name: x, **{name: _mask(draft, port, placing) for name, port in picture.masks.items()}}


def _for_each_channel(values: object) -> Array:
    return np.array(values, np.float32).reshape(-1, 1, 1)


def _with_leading(draft: Addition, leading: list[int], sides: Sides) -> str | Array:
    numbers = draft.numbers(sides, "int64")
    if isinstance(numbers, str):
        return draft.Concat(indices(*leading), numbers, axis=0)
    return indices(*leading, *numbers)


def _pads(draft: Addition, before: Sides, after: Sides) -> str:
    return draft.Concat(*(_with_leading(draft, [0, 0], each) for each in (before, after)), axis=0)


def _padded(draft: Addition, x: str, placing: Placing, *filler: Array) -> str:
    if placing.whole is placing.shown:
        return x
    return draft.Pad(x, _pads(draft, placing.margin, placing.whole - placing.shown - placing.margin), *filler)


def _mask(draft: Addition, port: Port, placing: Placing) -> str:
    """Some exports fix the mask at a size of its own."""
    shape = port.shape or (None,) * 3
    is_own_size = isinstance(placing.whole, np.ndarray) and list(shape[1:]) == placing.whole.tolist()
    if len(shape) == 3 and (is_own_size or None in shape[1:]):
        ones = draft.Expand(np.array(1, np.int64), _with_leading(draft, [1, 1], placing.shown))
        mask = draft.Squeeze(_padded(draft, ones, placing), axes=[0])
    else:
        mask = draft.Expand(np.array(1, np.int64), np.array([size or 1 for size in shape], np.int64))
    return draft.Cast(mask, to=dtype_code(port.dtype))


def _declare_anew(editor: Editor) -> None:
    """What was declared speaks of the old input's batch, height and width."""
    graph = editor.proto.graph
    for inner in editor.graphs():
        del inner.proto.value_info[:]
    tensors = [value for value in graph.output if value.type.tensor_type.HasField("shape")]
    for axis in (axis for value in tensors for axis in value.type.tensor_type.shape.dim):
        axis.ClearField("dim_param")
    editor.refresh()
    known = [value for value in tensors if editor.main.tensor(value.name).shape is not None]
    for value, declared in zip(known, declarations(editor, [value.name for value in known]), strict=True):
        value.type.CopyFrom(declared.type)


ADD_PREPROCESSING = Transform(
    name=PREPROCESSING,
    summary="Take one uint8 picture of any size, and prepare it in the graph.",
    apply=_apply,
    options=GoalOptions,
    approximate=True,
    default_goal={},
    changes_ends=True,
)
