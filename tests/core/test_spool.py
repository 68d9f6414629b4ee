import tempfile
import time
from types import ModuleType

import numpy as np

import onnxlens
from onnxlens.api import Sample, SampleReader, hookimpl
from onnxlens.support import spool
from scripted import network, samples


def test_what_memory_cannot_hold_goes_to_a_file_without_a_name(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "_MOST_ON_DISK", 3000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = spool.Spool(memory=1000)
    for number in range(6):
        kept.keep(number, np.full(1000, number, np.uint8), 1000)
    assert [number in kept for number in range(6)] == [True] * 3 + [False] * 3
    assert [kept[number].sum() for number in (2, 0, 1)] == [2000, 0, 1000]
    assert list(tmp_path.iterdir()) == []


def test_a_sample_that_is_slow_to_read_is_read_once(tmp_path):
    reads = []

    def load(number):
        reads.append(number)
        time.sleep(0.005)
        return samples(16)[number]

    def read(files, target):
        return [Sample(str(number), lambda number=number: load(number)) for number in range(16)]

    plugin = ModuleType("slow")
    plugin.onnxlens_sample_readers = hookimpl(lambda: [SampleReader(name="slow", suffixes=[".slow"], read=read)])
    (tmp_path / "x.slow").touch()
    onnxlens.transform(network(), "quantize", inputs=tmp_path / "x.slow", registry=onnxlens.Registry([plugin]))
    assert sorted(reads) == list(range(16))
