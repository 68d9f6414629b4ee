"""Recordings, prepared as Hugging Face's feature extractors for Whisper and wav2vec2 would."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from onnxlens.api import Array, Port, Sample, SampleTarget, UsageError, is_float, is_mask, read_text
from onnxlens_builtin.samples.file_labels import labels_of
from onnxlens_builtin.samples.reading import batches, labelled, naming

_CONFIGS = "preprocessor_config.json", "processor_config.json"
_WHISPER, _WAVE = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_DEFAULTS: dict[str, dict[str, Any]] = {
    _WHISPER: {"feature_size": 80, "hop_length": 160, "n_fft": 400, "chunk_length": 30},
    _WAVE: {"do_normalize": True},
}
_HIGHEST_HERTZ = 8000
_DYNAMIC_RANGE = 8  # powers of ten below the loudest
_LINEAR_HERTZ, _LINEAR_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27  # Slaney's scale


def read(files: Sequence[Path], target: SampleTarget) -> Iterator[Sample]:
    masks = [name for name, first in target.first_names.items() if is_mask(first)]
    takers = [name for name, port in target.inputs.items() if is_float(port.dtype) and name not in masks]
    if len(takers) != 1:
        raise UsageError(f"{files[0]} is sound, and it is not clear which input takes it. Use a script.")
    config = target.companion(*_CONFIGS)
    if config is None:
        raise UsageError(
            f"Sound needs a {_CONFIGS[0]}, and there is none beside the model. Name one with --preprocess."
        )
    target.note(f"Sound was prepared by {config}")
    port = target.inputs[takers[0]]
    feeder = _Feeder(_settings(config), takers[0], port, masks)
    labels = labels_of(files, target, may_be_boxes=False)
    if too_long := {file for file in files if _seconds(file) > feeder.longest}:
        lines = f"{len(too_long):,} of {len(files):,} recordings were cut to {feeder.longest:g} s"
        target.note(lines + (", and their labels left out" if too_long & labels.keys() else ""))
    for batch in batches(files, port, has_batch=True):
        own = [partial(copy, labels[file]) if file in labels and file not in too_long else None for file in batch]
        yield Sample(str(batch[0]), partial(feeder.feed, batch), labelled(own))


def _settings(config: Path) -> dict[str, Any]:
    with naming(config, "a preprocessor_config.json", "Name the one that the model was published with."):
        content = json.loads(read_text(config))
        settings = content.get("feature_extractor", content)
        kind = settings.get("feature_extractor_type", _WHISPER if "n_fft" in settings else _WAVE)
        if kind not in _DEFAULTS or not ("feature_extractor_type" in settings or "sampling_rate" in settings):
            raise UsageError(f"{config} is not for Whisper or wav2vec2. Prepare this sound in a script.")
        return {"sampling_rate": 16000, **_DEFAULTS[kind], **settings, "kind": kind}


def _seconds(file: Path) -> float:
    with naming(file, "sound", "Save it again, or move it out."):
        return float(soundfile.info(file).duration)


@dataclass(frozen=True)
class _Feeder:
    settings: Mapping[str, Any]
    name: str
    port: Port
    masks: Sequence[str]

    @property
    def _length(self) -> int | None:
        """In samples, if it is fixed."""
        if self.settings["kind"] == _WHISPER:
            return int(self.settings["chunk_length"] * self.settings["sampling_rate"])
        return (self.port.shape or (None,))[-1]

    @property
    def longest(self) -> float:
        """In seconds."""
        return float((self._length or np.inf) / self.settings["sampling_rate"])

    def feed(self, files: Sequence[Path]) -> dict[str, Array]:
        waves = list(map(self._wave, files))
        length = self._length or max(map(len, waves))
        inputs = np.stack([np.pad(wave, (0, length - len(wave))) for wave in waves])
        is_real = np.arange(length) < np.array([[len(wave)] for wave in waves])
        if self.settings["kind"] == _WHISPER:
            inputs = np.stack(list(map(self._log_mels, inputs)))
            is_real = is_real[:, :: self.settings["hop_length"]]
        return {self.name: inputs.astype(np.float32), **dict.fromkeys(self.masks, is_real.astype(np.int64))}

    def _wave(self, file: Path) -> Array:
        with naming(file, "sound", "Save it again, or move it out."):
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        if not channels.size:
            raise UsageError(f"{file} holds no sound. Move it out.")
        wave, wanted = channels.mean(1), self.settings["sampling_rate"]
        wave = (wave if rate == wanted else soxr.resample(wave, rate, wanted))[: self._length]
        if self.settings.get("do_normalize"):
            wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7)
        return np.asarray(wave)

    def _log_mels(self, wave: Array) -> Array:
        size, hop = self.settings["n_fft"], self.settings["hop_length"]
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, size // 2, "reflect"), size)[::hop][:-1]
        power = abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])) ** 2
        logs = np.log10(np.maximum(self._filters @ power.T, 1e-10))
        return np.asarray((np.maximum(logs, logs.max() - _DYNAMIC_RANGE) + 4) / 4)

    @cached_property
    def _filters(self) -> Array:
        """Triangles of equal area, a row for each mel."""
        top = _LINEAR_MELS + np.log(_HIGHEST_HERTZ / _LINEAR_HERTZ) / _LOG_STEP
        mels = np.linspace(0, top, self.settings["feature_size"] + 2)
        edges = _LINEAR_HERTZ * np.where(
            mels < _LINEAR_MELS, mels / _LINEAR_MELS, np.exp(_LOG_STEP * (mels - _LINEAR_MELS))
        )
        hertz = np.fft.rfftfreq(self.settings["n_fft"], 1 / self.settings["sampling_rate"])
        triples = np.lib.stride_tricks.sliding_window_view(edges, 3)
        return np.array([np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in triples])
