"""The real releases of ONNX Runtime, which pip installs into a folder of their own. All support Python 3.11."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

BUILDS = """
    1.16.3 1.17.3 1.18.1 1.19.2 1.20.1 1.21.1 1.22.1 1.23.2 1.24.4
    1.25.1 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.1 1.32.0
""".split()
NEED_OLD_NUMPY = "1.16.", "1.17.", "1.18."
HERE = Path(__file__).parent


def release_of(build):
    return build.rpartition(".")[0]


def installed(build, folder):
    """The folder that holds this build."""
    site = folder / build
    if not site.exists():
        packages = [f"onnxruntime=={build}", *(["numpy<2"] if build.startswith(NEED_OLD_NUMPY) else [])]
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
        subprocess.run([*command, *packages], check=True)
    return site


def output_of(script, site, given=b""):
    """What a script beside this one prints when it imports the runtime from `site`."""
    environment = os.environ | {"PYTHONPATH": str(site)}
    return subprocess.check_output([sys.executable, HERE / script], input=given, env=environment)


def run_all(site, jobs):
    """For each model and feed, the outputs or the error as text."""
    serialised = [(model.SerializeToString(), feed) for model, feed in jobs]
    return pickle.loads(output_of("run_in_release.py", site, pickle.dumps(serialised)))


def are_same(got, wanted):
    """Whether two outcomes of `run_all` agree, but for rounding."""
    if isinstance(wanted, list):
        return isinstance(got, list) and len(got) == len(wanted) and all(map(are_same, got, wanted))
    if not isinstance(wanted, np.ndarray):
        return type(got) is type(wanted) and got == wanted
    if not isinstance(got, np.ndarray) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-3
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(got, wanted, rtol=tolerance, atol=tolerance * max(largest, 0.01) / 10, equal_nan=True)
