"""What a model's metadata says of the changes that were made to its inputs and outputs."""

import json
from typing import Any

from onnx import ModelProto

from onnxlens.support.errors import ModelError

ENDS_KEY = "onnxlens.ends"


def ends_of(proto: ModelProto) -> dict[str, Any]:
    """The JSON object under `ENDS_KEY`. Its "renamed" has the first name of each input and output that got another."""
    text = next((entry.value for entry in proto.metadata_props if entry.key == ENDS_KEY), "{}")
    try:
        return {"renamed": {}} | dict(json.loads(text))
    except (ValueError, TypeError):
        raise ModelError(f"The metadata '{ENDS_KEY}' is damaged. `transform strip --remove` takes it out.") from None
