from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from onnxlens.cli.app import run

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
