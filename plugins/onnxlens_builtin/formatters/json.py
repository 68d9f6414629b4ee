"""The report's plain data, as JSON."""

import json

from onnxlens.api import Report


def render(report: Report) -> str:
    return json.dumps(report.data(), indent=2, allow_nan=False) + "\n"
