from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from onnxlens.cli.app import run
from toys import ROOT

# Seeded, so that a failure in CI is the same failure here. `--hypothesis-profile long` searches further.
settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile("quick")


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def call(*words):
        code = run(list(map(str, words)))
        return Result(code, *capsys.readouterr())

    return call


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Adds an entry point, as if a package had been installed."""

    def add(entry, group="onnxlens.commands"):
        folder = tmp_path / "outside-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Name: outside\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text(f"[{group}]\n{entry}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.syspath_prepend(ROOT / "docs/examples/onnxlens-acme")

    return add
