"""Timing whole processes, in turn, so that a noisy machine slows both sides alike."""

import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROUNDS = 5
SLOW_SECONDS = 5  # a peer that takes this long is run once
TIME_LIMIT_SECONDS = 120
MEMORY_LIMIT_BYTES = 12 << 30


class Run(NamedTuple):
    seconds: float
    mebibytes: float


def onnxlens(*words):
    return [Path(sys.executable).with_name("onnxlens"), *words]


def python(script, *words):
    return [sys.executable, "-c", script, *words]


def _limit(cpu_seconds):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    if cpu_seconds:
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))


def once(command, cpu_seconds=TIME_LIMIT_SECONDS):
    """None if the command failed or passed a limit."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), preexec_fn=lambda: _limit(cpu_seconds), **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return None if process.returncode else Run(time.perf_counter() - start, peak_bytes / 2**20)


def side_by_side(*commands):
    """The median run of each command."""
    runs = [[once(command)] for command in commands]
    for _ in range(ROUNDS - 1):
        for command, done in zip(commands, runs, strict=True):
            if done[0] and done[0].seconds < SLOW_SECONDS:
                done.append(once(command))
    return [Run(*map(statistics.median, zip(*done, strict=True))) if all(done) else None for done in runs]
