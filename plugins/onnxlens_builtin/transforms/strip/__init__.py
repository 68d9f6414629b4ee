"""Taking out of a model what an export left in it, and a deployment has no use for."""

from dataclasses import dataclass, field

from onnxlens.api import Editor, Transform
from onnxlens_builtin.transforms.freezing import freeze_weights
from onnxlens_builtin.transforms.strip.notes import remove_named_notes, report_own_paths, strip_all_notes, strip_notes
from onnxlens_builtin.transforms.strip.training import leave_training_mode
from onnxlens_builtin.transforms.strip.weights import flush_denormals, listed_weights


@dataclass(frozen=True)
class StripOptions:
    all: bool = field(default=False, metadata={"help": "Remove every doc string and all metadata, yours too."})
    remove: tuple[str, ...] = field(
        default=(),
        metadata={
            "help": "Also remove the metadata with this key. The key doc_string removes your doc strings.",
            "metavar": "KEY",
        },
    )
    weight_inputs: bool = field(default=False, metadata={"help": "Also remove initializers from the graph's inputs."})
    denormals: bool = field(default=False, metadata={"help": "Also set denormal weights to zero."})
    training: bool = field(
        default=False, metadata={"help": "Also turn training mode off. Outputs change, so add --no-verify."}
    )


def _apply(editor: Editor, options: StripOptions) -> None:
    if options.remove:
        remove_named_notes(editor, options.remove)
    if options.all:
        strip_all_notes(editor)
    else:
        strip_notes(editor)
        report_own_paths(editor)
    if options.weight_inputs and (names := listed_weights(editor.proto, editor.array)):
        freeze_weights(editor, set(names))
    if options.denormals:
        flush_denormals(editor)
    if options.training:
        leave_training_mode(editor)


TRANSFORMS = [
    Transform(
        name="strip",
        summary="Remove stack traces, paths and other leftovers of the export.",
        apply=_apply,
        options=StripOptions,
    )
]
