"""Writes releases.json from the real releases of ONNX Runtime, which pip installs into a folder of their own.

Usage: python supported_ops/generate_releases.py [FOLDER]
A FOLDER keeps the releases for the next run. For a new release, add it to BUILDS. Needs Python 3.11, which all support.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

BUILDS = """
    1.16.3 1.17.3 1.18.1 1.19.2 1.20.1 1.21.1 1.22.1 1.23.2 1.24.4
    1.25.1 1.26.0 1.27.0 1.28.0 1.29.0 1.30.0 1.31.1 1.32.0
""".split()
NEED_OLD_NUMPY = "1.16.", "1.17.", "1.18."
OPTIONAL = "expanded_at", "broken_at", "refused"
HERE = Path(__file__).parent


def installed(build, folder):
    """The folder that holds this build."""
    site = folder / build
    if not site.exists():
        packages = [f"onnxruntime=={build}", *(["numpy<2"] if build.startswith(NEED_OLD_NUMPY) else [])]
        subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, *packages], check=True)
    return site


def described(site):
    environment = os.environ | {"PYTHONPATH": str(site)}
    return json.loads(subprocess.check_output([sys.executable, HERE / "describe_release.py"], env=environment))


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
        name = release["build"].rpartition(".")[0]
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

    def text(self):
        """With a line to a row, so that a new release makes a short diff."""
        releases = ",\n".join(f'"{name}":{compact(release)}' for name, release in self._releases.items())
        type_sets = ",\n".join(map(compact, self._type_sets))
        ops = ",\n".join(f'"{op}":[\n{self._lines(op)}]' for op in sorted(self._rows))
        return f'{{"releases":{{\n{releases}}},\n"type_sets":[\n{type_sets}],\n"ops":{{\n{ops}}}}}\n'

    def _lines(self, op):
        rows = ({"releases": span, **json.loads(row)} for row, spans in self._rows[op].items() for span in spans)
        return ",\n".join(map(compact, sorted(rows, key=lambda row: row["version"])))


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def main(folder):
    table = Table()
    for build in BUILDS:
        table.add(described(installed(build, folder)))
    (HERE / "onnxlens_supported_ops" / "releases.json").write_text(table.text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary))
