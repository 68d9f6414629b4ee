"""8-bit and 4-bit weights, in as many layers as the goal allows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxlens.api import INTEGER_GOAL, Editor, GoalOptions, Recipe, Transform, Unsuitable, UsageError
from onnxlens_builtin.transforms.freezing import freeze_weights
from onnxlens_builtin.transforms.functions import inline_functions
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.quantize.blocks import InBlocks
from onnxlens_builtin.transforms.quantize.dynamic import Dynamic
from onnxlens_builtin.transforms.quantize.layers import Form, find_layers, with_sharers
from onnxlens_builtin.transforms.quantize.static import Static
from onnxlens_builtin.transforms.simplify.folds import fold_batch_norms

_QUANTIZED = "quantize", "integer", "qlinear", "qgemm", "nbits", "bnb4", "qmoe", "qattention"


@dataclass(frozen=True)
class QuantizeOptions(GoalOptions):
    static: bool = field(default=False, metadata={"help": "Calibrate activations on the samples, in QDQ form."})
    bits: Literal[8, 4] = field(default=8, metadata={"help": "4 stores weights in blocks.", "metavar": "8|4"})
    scales: Literal["auto", "token", "tensor"] = field(
        default="auto",
        metadata={"help": "What shares a scale: auto gives tokens their own where that pays.", "metavar": "HOW"},
    )
    smoothing: float = field(
        default=0.5, metadata={"help": "Without --static: how far to even out channels; 0 is off.", "metavar": "ALPHA"}
    )
    clip: bool = field(default=False, metadata={"help": "With --static: give up rare extremes for finer steps."})
    target: Literal["any", "vnni", "arm"] = field(
        default="any", metadata={"help": "With VNNI or on ARM, weights get 8 bits, not 7.", "metavar": "any|vnni|arm"}
    )

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing <= 1:
            raise ValueError("--smoothing must be from 0 to 1.")
        if self.clip and not self.static:
            raise ValueError("--clip is for calibrated ranges, so it needs --static.")
        if (self.static or self.bits == 4) and (self.scales, self.smoothing) != ("auto", 0.5):
            raise ValueError("--scales and --smoothing do nothing with --static or --bits 4.")
        if self.static and self.bits == 4:
            raise ValueError("4 bits are for weights only, so --static does not go with --bits 4.")

    def form(self) -> Form:
        # With all 8, products saturate on x86 processors without VNNI, so accuracy would differ between machines.
        weight_bits = 7 if self.target == "any" else 8
        if self.static:
            return Static(weight_bits, self.clip)
        return InBlocks() if self.bits == 4 else Dynamic(weight_bits, self.scales, self.smoothing)


def _apply(editor: Editor, options: QuantizeOptions) -> None:
    for node in (node for graph in editor.graphs() for node in graph.nodes()):
        if any(word in node.op_type.lower() for word in _QUANTIZED):
            editor.left(node, "the model is quantized already")
            return
    form = options.form()
    if editor.proto.functions:
        _bring_out_layers(editor, form)
    whole = "the whole model"
    if not find_layers(editor, form):
        editor.left(whole, "it has no float32 layer that this quantizer takes")
        return
    editor.runs.require_samples()
    if options.static and not editor.runs.sample_count:
        raise UsageError("--static calibrates on real samples of every input. Give them with --inputs.")
    prepared = editor.copy()
    try:
        raise_opset(prepared, form.opset)
    except Unsuitable as reason:
        editor.left(whole, str(reason))
        return
    prepared.refresh()
    if options.static:
        fold_batch_norms(prepared)
    layers = find_layers(prepared.copy(), form)  # in a copy, as its reasons are reported already
    freeze_weights(prepared, {weight.name for layer in layers.values() for weight in layer.weights})
    form.prepare(prepared, layers)

    def convert(candidate: Editor, left: Mapping[str, str]) -> None:
        left = with_sharers(layers, left)
        for name in (name for name in layers if name in left):
            candidate.left(name, left[name])
        form.convert(candidate, {name: layer for name, layer in layers.items() if name not in left}, left)

    sizes = {name: layer.size for name, layer in layers.items()}
    editor.adopt(editor.runs.within_goal(prepared, convert, sizes))


def _bring_out_layers(editor: Editor, form: Form) -> None:
    """A layer in a function gets its weight from the call, so the two must be in one graph."""
    opened = editor.copy()
    inline_functions(opened)
    if len(find_layers(opened.copy(), form)) > len(find_layers(editor.copy(), form)):
        editor.adopt(opened)


TRANSFORMS = [
    Transform(
        name="quantize",
        summary="Store weights in 8 or 4 bits, within an accuracy goal.",
        apply=_apply,
        options=QuantizeOptions,
        approximate=True,
        default_goal=INTEGER_GOAL,
        advised_options={"static": True},
        recipes=[
            Recipe("int8"),
            Recipe("int8, one scale", {"scales": "tensor"}),
            Recipe("static int8", {"static": True}),
            Recipe("static int8, clipped", {"static": True, "clip": True}),
            Recipe("int4 weights", {"bits": 4}),
        ],
    )
]
