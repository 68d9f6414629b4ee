"""Saying what a path holds when it is not an ONNX model."""

import re
from pathlib import Path

_EXPORT = "Export the model to ONNX first."
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch it.",
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|\?xml)": (
        "an HTML page, not a model. Download it again from the file's raw link."
    ),
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it, or export the model to ONNX.",
    rb"\x80[\x02-\x05][\x8a\x95c}]": f"a Python pickle, such as a PyTorch checkpoint. {_EXPORT}",
    rb"GGUF": f"a GGUF file. {_EXPORT}",
    rb".{4}TFL3": "a TFLite model. Convert it to ONNX first.",
    rb".{4}ORTM": "in ONNX Runtime's .ort format. Use the .onnx file that it was made from.",
    rb'.{4}\x00{4}\{\s*"': f"a safetensors file, which holds weights but no graph. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model. {_EXPORT}",
    rb"\x1f\x8b|\xfd7zXZ|BZh[1-9]|\x28\xb5\x2f\xfd": "compressed. Unpack it first.",
}


def other_format(head: bytes) -> str | None:
    """What a file that starts with `head` is, and what to do about it."""
    return next((what for sign, what in _SIGNATURES.items() if re.match(sign, head, re.DOTALL)), None)


def folder_advice(folder: Path) -> str:
    """What to say to someone who named a folder."""
    found = sorted([*folder.glob("*.onnx"), *folder.glob("*/*.onnx")])
    if not found:
        return "It holds no .onnx file; give the path of one."
    more = f" and {len(found) - 8} more" if found[8:] else ""
    return f"Name a model in it: {', '.join(map(str, found[:8]))}{more}."
