"""What a reader is told of the model that its samples are for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from onnx import ValueInfoProto

from onnxlens.model.dtypes import dtype_name, is_float
from onnxlens.model.ends import ends_of
from onnxlens.model.storage import Array
from onnxlens.readonly import ReadOnlyModel
from onnxlens.shapes.binding import Sizes, axes_text, declared_axes
from onnxlens.shapes.samples import Agree, Padding, Sample
from onnxlens.sized_model import SizedModel
from onnxlens.support import ledger
from onnxlens.support.errors import SizeError, UsageError
from onnxlens.support.files import is_among

if TYPE_CHECKING:
    from onnxlens.runtime.user_code import UserCode

Loader: TypeAlias = Callable[[], Mapping[str, object]]

_LABEL_KEYS = "label", "labels"
_BRIGHT = 128  # a grey level that nearly every picture reaches


class Port(NamedTuple):
    """One of the model's inputs."""

    dtype: str | None
    shape: tuple[int | None, ...] | None
    """None for an axis that neither the file nor the user fixes, or altogether if its rank is not known."""


class SampleTarget:
    """The model's inputs, the files beside it, and a place for what the report should say."""

    def __init__(self, model: SizedModel, preprocess: Path | None, kin: Sequence[Path] = ()) -> None:
        self._model = model
        self._preprocess = preprocess
        self._paths = list(filter(None, (model.view.model.path, *kin)))
        self._folders = [folder for path in self._paths for folder in (path.parent, path.absolute().parent.parent)]
        self.ends = ends_of(model.view.model.proto)
        """What was done to the model's inputs and outputs."""
        self.labels: Path | None = None
        """The file that --labels names."""
        self.label_files: Sequence[Path] = ()
        """Those among the samples that have one of the reader's `label_suffixes`."""
        self.folder: Path | None = None
        """The folder that the files were found in, if one was named."""
        self.padding = Padding()
        """A reader of sequences may set it."""
        self.model = ReadOnlyModel(model)
        to_feed = (value for value in model.view.graph.inputs if value.name not in model.sizes.values)
        self.inputs: Mapping[str, Port] = {value.name: self._port(value) for value in to_feed}
        """Those that `--value` does not give."""
        self.first_names: Mapping[str, str] = {name: self.ends["renamed"].get(name, name) for name in self.inputs}
        """What each was called before any `interface --rename`, which is the name that tells what it is for."""
        self.agree: Agree | None = None
        """A reader may set it, for `--min agree=X`."""
        self._latest: tuple[Loader, _Stack] | None = None
        self._notes: dict[str, None] = {}
        self._companions: list[Path | None] = []

    def _port(self, value: ValueInfoProto) -> Port:
        sizes = self._model.sizes
        dtype = dtype_name(value.type.tensor_type.elem_type)
        axes = sizes.shapes.get(value.name, declared_axes(value))
        if axes is None:
            return Port(dtype, None)
        return Port(dtype, tuple(sizes.dims.get(axis) if isinstance(axis, str) else axis for axis in axes))

    def note(self, text: str) -> None:
        """Have the report say this, once."""
        self._notes[text] = None

    def companion(self, name: str, *other_names: str) -> Path | None:
        """The file that --preprocess names, or else the one of such a name beside the model or a folder up."""
        found = self._companion([name, *other_names])
        self._companions.append(found)
        ledger.reads([found] if found else [])
        return found

    def _companion(self, names: Sequence[str]) -> Path | None:
        if self._preprocess and not self._preprocess.is_dir():
            return self._preprocess
        folders = [self._preprocess] if self._preprocess else self._folders
        paths = (folder / name for folder in folders for name in names)
        return next(filter(Path.is_file, paths), self._preprocess and self._preprocess / names[0])

    @property
    def _preprocess_used(self) -> Path | None:
        """What --preprocess must name for the same files to be found from any other place."""
        found = list(dict.fromkeys(filter(None, self._companions)))
        return found[0].parent if found[1:] else next(iter(found), None)

    def also_read(self, files: Iterable[Path]) -> None:
        """Name files that the samples come from, besides those of `read`, so that no output replaces one."""
        own = [self.model.path] if self.model.path else []
        ledger.reads(file for file in files if not is_among(file, own))  # it may still be saved in its own place

    def apart(self, name: str, make: Callable[..., object], *arguments: object) -> UserCode:
        """`make(*arguments)` in a process of its own, under --timeout. `name` is what errors call it."""
        from onnxlens.runtime.user_code import UserCode

        return UserCode(name, self._model.view.model.run_settings.timeout, make, *arguments)

    def runs_at(self, shapes: Mapping[str, Sequence[int]]) -> bool:
        """False if the model's shapes show that it cannot take inputs of these."""
        try:
            return bool(self._model.at(Sizes(shapes=shapes)).inference)
        except SizeError:
            return False

    def samples_in(self, name: str, load: Loader) -> list[Sample]:
        """The samples in some arrays, which `load` gives by name. `name` is what errors call them.

        A lone input's name does not matter, a missing batch axis is added, and a stack is split into its rows.
        The key `label` holds their labels.
        """
        stack = self._loaded(name, load)
        samples = []
        for row in range(len(stack)):
            label = None if stack.labels is None else partial(self._label, name, load, row)
            own_name = f"{name}, row {row + 1}" if len(stack) > 1 else name
            samples.append(Sample(own_name, partial(self._row, name, load, row), label))
        return samples

    def _row(self, name: str, load: Loader, row: int) -> dict[str, Array]:
        return self._loaded(name, load)[row]

    def _label(self, name: str, load: Loader, row: int) -> Array:
        return self._loaded(name, load).label(row)

    def _loaded(self, name: str, load: Loader) -> _Stack:
        """Only the latest is kept, as the rows of a stack come one after the other."""
        if self._latest is None or self._latest[0] is not load:
            self._latest = load, self._stack(name, load())
        return self._latest[1]

    def _stack(self, name: str, arrays: Mapping[str, object]) -> _Stack:
        is_current = self.inputs.keys() <= arrays.keys()
        renamed = {} if is_current else {first: own for own, first in self.first_names.items()}
        named = {renamed.get(key, key): np.asarray(array) for key, array in arrays.items()}
        label_keys = [key for key in _LABEL_KEYS if key in named and key not in self.inputs and len(named) > 1]
        labels = named.pop(label_keys[0]) if label_keys else None
        matched = self._matched(name, named)
        stacks = {key: self._stacked(name, key, array) for key, array in matched.items()}
        counts = {len(stack) for stack in stacks.values()}
        if len(counts - {1}) > 1 or 0 in counts:
            raise UsageError(
                f"The arrays of {name} hold {' and '.join(map(str, sorted(counts)))} samples. Give each as many."
            )
        return _Stack(stacks, max(counts, default=1), labels)

    def _matched(self, name: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
        matched = {key: array for key, array in arrays.items() if key in self.inputs}
        extra = [key for key in arrays if key not in self.inputs and key not in self._model.sizes.values]
        if len(self.inputs) == 1 and not matched:
            ((only, port),) = self.inputs.items()
            likely = extra if len(extra) == 1 else [key for key in extra if _may_fit(arrays[key], port)]
            if len(likely) == 1:
                matched[only] = arrays[extra.pop(extra.index(likely[0]))]
        missing = [key for key in self.inputs if key not in matched]
        if extra and missing and not (matched and self._model.sizes.shared):
            raise UsageError(f"{name} has '{extra[0]}', which is no input, and lacks '{missing[0]}'. Rename it.")
        for key in extra:
            self.note(f"'{key}' is no input of the model, and is left out")
        return matched

    def _stacked(self, name: str, key: str, array: Array) -> Array:
        """With a new first axis, for the runs that it holds."""
        dtype, shape = self.inputs[key]
        if is_float(dtype) and _holds_raw_pixels(array):
            raise UsageError(
                f"{name} has {array.dtype} pixels for '{key}', which takes {dtype}. "
                "Scale them as the model was trained, or give the pictures themselves."
            )
        if shape is None or _fits(array.shape, shape):
            return array[None]
        if _fits(array.shape, shape[1:]) and shape[0] in (None, 1):
            return array[None, None]
        if array.ndim and _fits(array.shape[1:], shape):
            return array
        if shape and shape[0] and _fits(array.shape, (None, *shape[1:])) and len(array) % shape[0] == 0:
            return array.reshape(-1, shape[0], *array.shape[1:])
        if key in self._model.sizes.shapes:  # the user's shape wins, as it does over the file's
            return array[None]
        raise SizeError(
            f"{name} does not fit the model: '{key}' is {list(array.shape)}, and must be {axes_text(shape)}."
            + _layout_advice(array, shape)
        )


class _Stack:
    """An array with one row serves every run."""

    def __init__(self, stacks: Mapping[str, Array], count: int, labels: Array | None) -> None:
        self._stacks, self._count, self.labels = stacks, count, labels

    def label(self, row: int) -> Array:
        labels = np.asarray(self.labels)
        if self._count == 1:
            return labels
        if not labels.ndim or len(labels) % self._count:
            raise UsageError(f"There are {labels.size:,} labels for {self._count:,} samples.")
        return np.asarray(labels.reshape(self._count, -1, *labels.shape[1:])[row])

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, row: int) -> dict[str, Array]:
        return {key: stack[row if len(stack) > 1 else 0, ...] for key, stack in self._stacks.items()}


def _fits(given: Sequence[int], wanted: Sequence[int | None]) -> bool:
    return len(given) == len(wanted) and all(size in (None, own) for own, size in zip(given, wanted, strict=True))


def _holds_raw_pixels(array: Array) -> bool:
    if array.dtype == np.uint8:
        return array.ndim > 1 and bool(array.max(initial=0) > 1)
    is_picture = array.dtype.kind in "iu" and array.ndim > 2 and array.size
    return bool(is_picture and array.min() >= 0 and array.max() >= _BRIGHT)


def _may_fit(array: Array, port: Port) -> bool:
    """Whether it has the input's last axes, as a label has not."""
    inner = (port.shape or ())[1:]
    return bool(inner) and _fits(array.shape[-len(inner) :], inner) and (array.ndim > 1 or inner != (None,))


def _layout_advice(array: Array, shape: Sequence[int | None]) -> str:
    if shape and _fits(array.shape, (None, *shape[1:])):
        return f" A stack must hold a multiple of {shape[0]} rows."
    if min(array.ndim, len(shape)) < 3 or _fits(array.shape[-3:], shape[-3:]):
        return ""
    for given, wanted, axes in ("last", "first", (-1, -3)), ("first", "last", (-3, -1)):
        if _fits(np.moveaxis(array, *axes).shape[-3:], shape[-3:]):
            move = f"numpy.moveaxis(array, {axes[0]}, {axes[1]})"
            return f" It has its channels {given}, and the model wants them {wanted}: use {move}."
    return ""
