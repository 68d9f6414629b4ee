"""Making a model load in an older release of ONNX Runtime, or in a tool that needs an older opset."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnxlens.api import Editor, Transform, UsageError

_OLDEST = 11


@dataclass(frozen=True)
class RetargetOptions:
    ort_version: str | None = field(
        default=None, metadata={"help": "The ONNX Runtime release that must run the model.", "metavar": "X.Y"}
    )
    opset: int | None = field(
        default=None, metadata={"help": f"The highest opset to allow, {_OLDEST} or later.", "metavar": "N"}
    )

    def __post_init__(self) -> None:
        if self.opset is not None and self.opset < _OLDEST:
            raise ValueError(f"--opset goes down to {_OLDEST}, and no further.")


def _apply(editor: Editor, options: RetargetOptions) -> None:
    from onnxlens.api import Release, releases
    from onnxlens_builtin.transforms.retarget.stages import Retargeting, raise_old_opset

    if not (options.ort_version or options.opset):
        raise UsageError("Name the release or the opset that the model must fit: --ort-version 1.17, or --opset 13.")
    release = Release(options.ort_version or releases()[-1], options.opset)
    if options.ort_version:
        raise_old_opset(editor, release)
    Retargeting(editor, release, is_for_runtime=bool(options.ort_version)).run()


TRANSFORMS = [
    Transform(
        name="retarget",
        summary="Make the model fit an older --ort-version or --opset.",
        apply=_apply,
        options=RetargetOptions,
    )
]
