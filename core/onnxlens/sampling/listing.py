"""Finding the files among `--inputs`, and the reader for them."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

from onnxlens.model.storage import Array
from onnxlens.sampling.target import SampleTarget
from onnxlens.shapes.samples import Sample, SampleReader, Samples, SampleSet
from onnxlens.sized_model import SizedModel
from onnxlens.support import ledger
from onnxlens.support.errors import OnnxLensError, PluginError, PluginFault, UsageError
from onnxlens.support.files import FilePath
from onnxlens.support.records import Guard
from onnxlens.support.spool import Spool

_QUICK_SECONDS, _BYTES_A_SECOND = 1e-3, 5e8  # a sample that is read as fast as this is not worth keeping
# What systems and tools leave in a folder, and what lies beside a model.
_STRAY = re.compile(
    r"[.~].*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|(README|LICEN[CS]E)(\.\w+)?|.*\.(onnx|data|onnx_data|md)",
    re.IGNORECASE,
)


def read_samples(
    model: SizedModel,
    inputs: Samples,
    preprocess: FilePath | None,
    labels: FilePath | None,
    may_run_code: bool,
    kin: Sequence[Path],
) -> SampleSet:
    """`model` has the sizes and values that were given apart from the samples."""
    for flag, path in ("preprocess", preprocess), ("labels", labels):
        if path and not Path(path).exists():
            raise UsageError(f"--{flag} names {path}, which does not exist. Check the path.")
    target = SampleTarget(model, Path(preprocess) if preprocess else None, kin)
    target.labels = Path(labels) if labels else None
    ledger.reads([target.labels] if target.labels else [])
    sources = [inputs] if isinstance(inputs, Mapping | str | os.PathLike) else inputs
    if labels and len(sources) > 1:
        raise UsageError("--labels is for one file or folder of samples, and --inputs names several.")
    samples: list[Sample] = []
    for source in sources:
        if isinstance(source, Mapping):
            samples += target.samples_in(f"sample {len(samples) + 1}", partial(dict, source))
            continue
        reader, files, target.label_files = _reader_and_files(Path(source), model.registry.sample_readers, labels)
        target.folder = Path(source) if Path(source).is_dir() else None
        ledger.reads([*files, *target.label_files])
        if reader.runs_code and not may_run_code:
            raise UsageError(f"{source} is code, so a config file cannot have it run. Name it with --inputs.")
        if not (found := _read(reader, files, target)):
            raise UsageError(f"{source} holds no sample.")
        samples += found
    if preprocess and not target._companions:
        raise UsageError("--preprocess is for pictures and text. These samples are used as they are, so leave it out.")
    if labels and not any(sample.label for sample in samples):
        raise UsageError(f"No sample got a label from {labels}. Arrays and scripts hold theirs under the key 'label'.")
    used = target._preprocess_used
    folders = [*target._folders, *([used if used.is_dir() else used.parent] if used else [])]
    spool = Spool(memory=1 << 20)
    samples = [each._replace(load=partial(_decoded_once, each, spool, n)) for n, each in enumerate(samples)]
    again = partial(read_samples, inputs=inputs, preprocess=preprocess, labels=labels, may_run_code=may_run_code)
    read_for = partial(again, kin=target._paths)
    return SampleSet(tuple(samples), tuple(target._notes), target.agree, used, folders, target.padding, read_for)


def _decoded_once(sample: Sample, spool: Spool, number: int) -> Mapping[str, Array]:
    if number in spool:
        return dict(spool[number])
    start = perf_counter()
    arrays = sample.read()
    size = sum(array.nbytes for array in arrays.values())
    if perf_counter() - start > _QUICK_SECONDS + size / _BYTES_A_SECOND:
        spool.keep(number, dict(arrays), size)
    return arrays


def _read(reader: SampleReader, files: Sequence[Path], target: SampleTarget) -> list[Sample]:
    try:
        with Guard(reader, answers=(OnnxLensError,)):
            return list(reader.read(files, target))
    except PluginFault as fault:
        raise PluginError(f"The samples cannot be read: {fault}") from fault


def _reader_and_files(
    path: Path, readers: Mapping[str, SampleReader], labels: FilePath | None
) -> tuple[SampleReader, list[Path], list[Path]]:
    """Its samples, and the files among them that may hold labels."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    builtin_first = sorted(readers.values(), key=lambda reader: not reader._is_builtin)
    by_suffix = {suffix: reader for reader in builtin_first for suffix in reader.suffixes}
    listed = sorted(_files_in(path), key=_natural) if path.is_dir() else [path]
    present = {file.suffix.lower() for file in listed}
    of_labels = {suffix for each in present & by_suffix.keys() for suffix in by_suffix[each].label_suffixes}
    label_files = []
    kinds = defaultdict(list)
    for file in listed:
        suffix = file.suffix.lower()
        reader = by_suffix.get(suffix)
        if suffix in of_labels:
            label_files.append(file)
        elif file != path and (suffix == ".json" or (labels and file.samefile(labels))):
            continue
        elif reader is None or (reader.runs_code and file != path):
            raise UsageError(_unreadable(file, path, by_suffix))
        else:
            kinds[reader.name].append(file)
    if not kinds:
        raise UsageError(f"The folder {path} holds no sample file.")
    if len(kinds) > 1:
        examples = " and ".join(f"{kind}, such as {files[0].name}," for kind, files in list(kinds.items())[:2])
        raise UsageError(f"The folder {path} mixes {examples} so it is not clear which are meant. Keep one kind in it.")
    (files,) = kinds.values()
    return by_suffix[files[0].suffix.lower()], files, label_files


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
