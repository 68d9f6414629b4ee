"""Retargets ONNX's node tests and the probes of known bugs, runs them in real releases, and lists those that differ.

Usage: python supported_ops/compare_releases.py FOLDER [RELEASE...]

FOLDER keeps the releases for the next run. It exits 1 if a model that `retarget` wrote fails, or gives what neither
ONNX nor the newest release does. Such a case wants a probe in bug_probes.py, and a test in release_bugs.py.
"""

import re
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import onnxlens
from bug_probes import PROBES
from real_releases import BUILDS, are_same, installed, release_of, run_all

# What is random; ops written out, whose nodes have tests of their own; and a crop by pads that only the data tells.
LEFT_OUT = re.compile(r"bernoulli|random|training_dropout|_expanded|^test_constant_pad_negative_pads$")
# The machine's limits, or those of an old release's Python binding.
NO_FAULT_OF_THE_MODEL = re.compile(r"locale|No corresponding Numpy type|needed to construct the ORT tensor")


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feed: dict
    defined: list | None = None
    """The outputs that ONNX expects."""


def as_fed(data):
    data = onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data
    return np.asarray(data) if isinstance(data, np.generic) else data


def with_constants(case):
    """Every tensor but the first is stored in the model, as exporters store weights and settings."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)
    feed = dict(case.feed)
    for value in case.model.graph.input[1:]:
        if isinstance(feed.get(value.name), np.ndarray):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(value.name), value.name))
            model.graph.input.remove(value)
    return Case(f"{case.name}, with constants", model, feed, case.defined)


def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        inputs, outputs = (list(map(as_fed, side)) for side in test.data_sets[0])
        if all(getattr(array, "dtype", np.dtype(bool)).isbuiltin != 2 for array in inputs):  # others cannot be fed
            feed = {value.name: array for value, array in zip(test.model.graph.input, inputs, strict=False)}
            yield (case := Case(test.name, test.model, feed, outputs))
            if len(inputs) > 1:
                yield with_constants(case)
    for bug, probes in PROBES.items():
        yield from (Case(f"{bug}, in {op}", model, feed) for op, model, feed in probes)


def retargeted(model, release, registry):
    """None if it is refused."""
    try:
        options = {"ort_version": release}
        return onnxlens.transform(model, "retarget", options=options, verify=False, registry=registry).to_proto()
    except onnxlens.OnnxLensError:
        return None


def differences(build, folder, answered):
    registry = onnxlens.Registry()
    tried = [(case, newest, retargeted(case.model, release_of(build), registry)) for case, newest in answered]
    written = [(case, newest, model) for case, newest, model in tried if model is not None]
    outcomes = run_all(installed(build, folder), [(model, case.feed) for case, _, model in written])
    print(f"{build}: {len(written):,} of {len(tried):,} were retargeted and run")
    for (case, newest, _), got in zip(written, outcomes, strict=True):
        if isinstance(got, str) and not NO_FAULT_OF_THE_MODEL.search(got):
            yield f"{build}: {case.name} fails: {got.strip()[-200:]}"
        elif not isinstance(got, str) and not (are_same(got, newest) or are_same(got, case.defined)):
            yield f"{build}: {case.name} gives another result"


def main(folder, releases):
    wanted = [case for case in cases() if not LEFT_OUT.search(case.name)]
    outcomes = run_all(installed(BUILDS[-1], folder), [(case.model, case.feed) for case in wanted])
    answered = [(case, newest) for case, newest in zip(wanted, outcomes, strict=True) if not isinstance(newest, str)]
    builds = {release_of(build): build for build in BUILDS}
    found = [line for release in releases or builds for line in differences(builds[release], folder, answered)]
    sys.exit("\n".join(found) or 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
