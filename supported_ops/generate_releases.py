"""Writes releases.json from the real releases of ONNX Runtime, which pip installs into a folder of their own.

Usage: python supported_ops/generate_releases.py [FOLDER]
A FOLDER keeps the releases for the next run. For a new release, add it to BUILDS in real_releases.py.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from bug_probes import PROBES
from real_releases import BUILDS, HERE, are_same, installed, output_of, release_of, run_all

OPTIONAL = "expanded_at", "broken_at", "refused"


def bugs(folder, opsets):
    """By bug and op, the releases that have it. `opsets` has the newest that each release loads."""
    probes = [(bug, op, model, feed) for bug, listed in PROBES.items() for op, model, feed in listed]
    jobs = [(model, feed) for *_, model, feed in probes]
    right = run_all(installed(BUILDS[-1], folder), jobs)
    if errors := [outcome for outcome in right if isinstance(outcome, str)]:
        sys.exit(f"A probe fails in the newest release: {errors[0]}")
    found = {bug: defaultdict(list) for bug in PROBES}
    for build in BUILDS:
        release = release_of(build)
        outcomes = run_all(installed(build, folder), jobs)
        for (bug, op, model, _), got, wanted in zip(probes, outcomes, right, strict=True):
            is_loaded = model.opset_import[0].version <= opsets[release]
            if is_loaded and not are_same(got, wanted) and release not in found[bug][op]:
                found[bug][op].append(release)
    if unseen := [bug for bug in found if not found[bug]]:
        sys.exit(f"No release fails the probes of {', '.join(unseen)}.")
    return found


def merged(kernels):
    """Kernels that differ only in the types of their first constraint become one."""
    firsts = defaultdict(set)
    for kernel in kernels:
        keys = sorted(kernel)
        rest = tuple((key, tuple(kernel[key])) for key in keys[1:])
        firsts[tuple(keys[:1]), rest].update(*(kernel[key] for key in keys[:1]))
    return [dict.fromkeys(first, types) | dict(rest) for (first, rest), types in sorted(firsts.items())]


class Table:
    """Each fact is written once, with the releases in which it holds. Sets of types go by their number."""

    def __init__(self):
        self._releases = {}
        self._type_sets = {}
        self._rows = defaultdict(lambda: defaultdict(list))

    def add(self, release):
        name = release_of(release["build"])
        for facts in release.pop("ops"):
            op = facts.pop("op")
            kernels = [self._numbered(kernel) for kernel in merged(facts.pop("kernels", ()))]
            facts["types"] = self._numbered(facts.get("types", {}))
            row = {key: value for key, value in facts.items() if value or key not in OPTIONAL} | {"kernels": kernels}
            spans = self._rows[op][compact(row)]
            if spans and spans[-1][1] == list(self._releases)[-1]:
                spans[-1][1] = name
            else:
                spans.append([name, name])
        self._releases[name] = release

    def _numbered(self, constraints):
        sets = {key: "|".join(sorted(types)) for key, types in sorted(constraints.items())}
        return {key: self._type_sets.setdefault(types, len(self._type_sets)) for key, types in sets.items()}

    @property
    def opsets(self):
        return {name: release["opsets"][""] for name, release in self._releases.items()}

    def text(self, bugs):
        """With a line to a row, so that a new release makes a short diff."""
        releases = ",\n".join(f'"{name}":{compact(release)}' for name, release in self._releases.items())
        type_sets = ",\n".join(map(compact, self._type_sets))
        ops = ",\n".join(f'"{op}":[\n{self._lines(op)}]' for op in sorted(self._rows))
        known = ",\n".join(f'"{bug}":{compact(by_op)}' for bug, by_op in bugs.items())
        head = f'"releases":{{\n{releases}}},\n"bugs":{{\n{known}}}'
        return f'{{{head},\n"type_sets":[\n{type_sets}],\n"ops":{{\n{ops}}}}}\n'

    def _lines(self, op):
        rows = ({"releases": span, **json.loads(row)} for row, spans in self._rows[op].items() for span in spans)
        return ",\n".join(map(compact, sorted(rows, key=lambda row: row["version"])))


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def main(folder):
    table = Table()
    for build in BUILDS:
        table.add(json.loads(output_of("describe_release.py", installed(build, folder))))
    (HERE / "onnxlens_supported_ops" / "releases.json").write_text(table.text(bugs(folder, table.opsets)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary))
