import pytest

from onnxlens_commands.optimize import stopwatch
from scripted import Speeds


@pytest.fixture
def speeds(monkeypatch):
    """Each int8 product adds a quarter. The profiler tells no layer from another, unless a test has it do so."""
    scripted = Speeds(MatMulInteger=0.25)
    monkeypatch.setattr(stopwatch, "Session", scripted.session)
    monkeypatch.setattr(stopwatch, "profiled", lambda *_: None)
    return scripted
