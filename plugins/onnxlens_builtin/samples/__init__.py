"""Readers of samples, as people keep them. Each is imported only when its kind of file is met."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxlens.api import hookimpl

if TYPE_CHECKING:
    from onnxlens.api import SampleReader

_KINDS = {
    "arrays": ("arrays", "read_arrays", ".npy .npz"),
    "ONNX test data": ("arrays", "read_test_data", ".pb"),
    "pictures": ("pictures", "read", ".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp"),
    "sound": ("sound", "read", ".flac .mp3 .ogg .wav"),
    "text": ("text", "read", ".csv .jsonl .tsv .txt"),
    "a script": ("script", "read", ".py"),
}
_LABELS = {
    "pictures": ".csv .json .jsonl .tsv .txt .yaml .cache",  # Ultralytics leaves the last two beside its labels
    "sound": ".csv .jsonl .tsv .txt",
}


def _reader(module: str, function: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


@hookimpl
def onnxlens_sample_readers() -> Iterator["SampleReader"]:
    from onnxlens.api import SampleReader

    for name, (module, function, suffixes) in _KINDS.items():
        read = _reader(module, function)
        labels = _LABELS.get(module, "").split()
        yield SampleReader(
            name=name, suffixes=suffixes.split(), read=read, runs_code=module == "script", label_suffixes=labels
        )
