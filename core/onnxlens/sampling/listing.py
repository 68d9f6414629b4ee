"""Finding the files among `--inputs`, and the reader for them."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from onnxlens.sampling.target import SampleTarget
from onnxlens.shapes.samples import Sample, SampleReader, Samples, SampleSet
from onnxlens.sized_model import SizedModel
from onnxlens.support import ledger
from onnxlens.support.errors import OnnxLensError, PluginError, PluginFault, UsageError
from onnxlens.support.files import FilePath
from onnxlens.support.records import Guard

# What systems and tools leave in a folder, and what lies beside a model.
_STRAY = re.compile(
    r"[.~].*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|(README|LICEN[CS]E)(\.\w+)?|.*\.(onnx|data|onnx_data|json|md)",
    re.IGNORECASE,
)


def read_samples(
    model: SizedModel, inputs: Samples, preprocess: FilePath | None, may_run_code: bool, kin: Sequence[Path]
) -> SampleSet:
    """`model` has the sizes and values that were given apart from the samples."""
    if preprocess and not Path(preprocess).exists():
        raise UsageError(f"--preprocess names {preprocess}, which does not exist. Check the path.")
    target = SampleTarget(model, Path(preprocess) if preprocess else None, kin)
    samples: list[Sample] = []
    for source in [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else inputs:
        if isinstance(source, Mapping):
            samples += target.samples_in(f"sample {len(samples) + 1}", partial(dict, source))
            continue
        reader, files = _reader_and_files(Path(source), list(model.registry.sample_readers.values()))
        ledger.reads(files)
        if reader.runs_code and not may_run_code:
            raise UsageError(f"{source} is code, so a config file cannot have it run. Name it with --inputs.")
        if not (found := _read(reader, files, target)):
            raise UsageError(f"{source} holds no sample.")
        samples += found
    if preprocess and not target._companions:
        raise UsageError("--preprocess is for pictures and text. These samples are used as they are, so leave it out.")
    return SampleSet(tuple(samples), tuple(target._notes), target.agree, target._preprocess_used)


def _read(reader: SampleReader, files: Sequence[Path], target: SampleTarget) -> list[Sample]:
    try:
        with Guard(reader, answers=(OnnxLensError,)):
            return list(reader.read(files, target))
    except PluginFault as fault:
        raise PluginError(f"The samples cannot be read: {fault}") from fault


def _reader_and_files(path: Path, readers: Sequence[SampleReader]) -> tuple[SampleReader, list[Path]]:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    builtin_first = sorted(readers, key=lambda reader: not (reader._plugin and reader._plugin.builtin))
    by_suffix = {suffix: reader for reader in builtin_first for suffix in reader.suffixes}
    kinds = defaultdict(list)
    for file in sorted(_files_in(path), key=_natural) if path.is_dir() else [path]:
        reader = by_suffix.get(file.suffix.lower())
        if reader is None or (reader.runs_code and file != path):
            raise UsageError(_unreadable(file, path, by_suffix))
        kinds[reader.name].append(file)
    if not kinds:
        raise UsageError(f"The folder {path} holds no sample file.")
    if len(kinds) > 1:
        examples = " and ".join(f"{kind}, such as {files[0].name}," for kind, files in list(kinds.items())[:2])
        raise UsageError(f"The folder {path} mixes {examples} so it is not clear which are meant. Keep one kind in it.")
    (files,) = kinds.values()
    return by_suffix[files[0].suffix.lower()], files


def _files_in(folder: Path) -> Iterator[Path]:
    for path in (path for path in folder.iterdir() if not _STRAY.fullmatch(path.name)):
        if not path.is_dir():
            yield path
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link may lead back up
            yield from _files_in(path)


def _natural(path: Path) -> list[str]:
    """2 comes before 10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def _unreadable(file: Path, named: Path, by_suffix: Mapping[str, SampleReader]) -> str:
    if file != named:
        return f"The folder {named} holds {file.relative_to(named)}, which is no sample that can be read. Move it out."
    return f"{file} is of no kind that can be read: {', '.join(sorted(by_suffix))}. A script can read any other."
