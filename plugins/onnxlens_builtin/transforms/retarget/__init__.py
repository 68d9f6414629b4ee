"""Making a model load in an older release of ONNX Runtime."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxlens.api import Editor, Transform, UsageError


@dataclass(frozen=True)
class RetargetOptions:
    ort_version: str | None = field(
        default=None, metadata={"help": "The release of ONNX Runtime that must load it.", "metavar": "X.Y"}
    )


def _apply(editor: Editor, options: RetargetOptions) -> None:
    from onnxlens.api import Release
    from onnxlens_builtin.transforms.retarget.stages import Retargeting, raise_old_opset

    if not options.ort_version:
        raise UsageError("Name the release that must load the model, as in --ort-version 1.17.")
    release = Release(options.ort_version)
    raise_old_opset(editor, release)
    Retargeting(editor, release).run()


TRANSFORMS = [
    Transform(
        name="retarget",
        summary="Make the model load in the ONNX Runtime of --ort-version.",
        apply=_apply,
        options=RetargetOptions,
    )
]
