"""Samples that are arrays already: numpy's files, and the layout of ONNX's own tests."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from onnxlens.api import Array, Sample, SampleTarget, UsageError
from onnxlens_builtin.samples.lines import labels_in_order
from onnxlens_builtin.samples.reading import naming


def read_arrays(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    labels = _labels(target.labels, files, target) if target.labels else [None] * len(files)
    for file, own in zip(files, labels, strict=True):
        yield from target.samples_in(str(file), partial(_labelled, file, target.inputs, own))


def _labels(path: Path, files: Sequence[Path], target: SampleTarget) -> Sequence[Array | None]:
    """For each file, from --labels: all of them for a lone stack, and otherwise one each."""
    if path.suffix.lower() == ".npy":
        (labels,) = _load(path, ()).values()
    else:
        rows = len(next(iter(_load(files[0], target.inputs).values()))) if len(files) == 1 else len(files)
        labels = np.array(labels_in_order(path, rows, target), object)
    if len(files) > 1 and labels.shape[:1] != (len(files),):
        raise UsageError(f"{path} does not have one label for each of the {len(files):,} files of samples.")
    return [labels] if len(files) == 1 else list(labels)


def _labelled(path: Path, inputs: Container[str], labels: Array | None) -> dict[str, Array]:
    return _load(path, inputs) | ({} if labels is None else {"label": labels})


def _load(path: Path, inputs: Container[str]) -> dict[str, Array]:
    remedy = f"Save it again with numpy.{'savez' if path.suffix.lower() == '.npz' else 'save'}, without objects."
    with naming(path, f"an {path.suffix} file", remedy), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {path.stem: loaded}
        return {name: _member(loaded, name, is_needed=name in inputs or len(loaded) == 1) for name in loaded}


def _member(archive: Mapping[str, Array], name: str, is_needed: bool) -> Array:
    """Python objects are never unpickled. Beside the inputs, as names or labels are, they do no harm."""
    try:
        return archive[name]
    except ValueError:
        if is_needed:
            raise
        return np.empty(0)


def read_test_data(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    """Each folder is one sample. Its expected outputs are not used, as the original model gives those."""
    sets: dict[Path, dict[int, Path]] = defaultdict(dict)
    for file in files:
        found = re.fullmatch(r"(input|output)_(\d+)", file.stem)
        if not found:
            raise UsageError(f"{file} is not named as in ONNX's tests: test_data_set_0/input_0.pb.")
        if found[1] == "input":
            sets[file.parent][int(found[2])] = file
    for folder, inputs in sets.items():
        yield from target.samples_in(str(folder), partial(_load_set, inputs, list(target.inputs)))


def _load_set(files: dict[int, Path], names: Sequence[str]) -> dict[str, Array]:
    arrays = {}
    for position, file in files.items():
        with naming(file, "a TensorProto", "Save it with onnx.save_tensor."):
            tensor = onnx.load_tensor(file)
            name = tensor.name if tensor.name in names or position >= len(names) else names[position]
            arrays[name] = onnx.numpy_helper.to_array(tensor, base_dir=str(file.parent))
    return arrays
