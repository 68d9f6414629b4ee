"""8-bit and 4-bit weights, in as many layers as the goal allows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Literal

from onnx import TensorProto

from onnxlens.api import (
    INTEGER_GOAL,
    TARGET_KEY,
    Editor,
    GoalOptions,
    Recipe,
    Transform,
    Unsuitable,
    UsageError,
    dtype_name,
    parts_of,
)
from onnxlens_builtin.transforms.fp32 import OTHER_FLOATS, to_float32
from onnxlens_builtin.transforms.freezing import freeze_weights
from onnxlens_builtin.transforms.functions import calls_left, inline_functions
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.quantize.blocks import InBlocks
from onnxlens_builtin.transforms.quantize.dynamic import Dynamic
from onnxlens_builtin.transforms.quantize.layers import LAYER_OPS, Form, Layer, find_layers, is_quantized, with_sharers
from onnxlens_builtin.transforms.quantize.static import Static
from onnxlens_builtin.transforms.simplify.folds import fold_batch_norms

if TYPE_CHECKING:
    from onnxlens.api import Release

_CONVOLUTIONS = "Conv", "ConvTranspose"
_HAS_8_BIT_BLOCKS = 1, 23  # the release
_NOTABLE = 0.02  # of the MACs


@dataclass(frozen=True)
class QuantizeOptions(GoalOptions):
    static: bool = field(default=False, metadata={"help": "Calibrate activations on the samples, in QDQ form."})
    bits: Literal[8, 4] = field(
        default=8, metadata={"help": "How many bits each weight gets. 4-bit ones lie in blocks.", "metavar": "8|4"}
    )
    mixed: bool = field(default=False, metadata={"help": "With --bits 4: layers that are left alone get 8 bits."})
    scales: Literal["auto", "token", "tensor"] = field(
        default="token",
        metadata={"help": "Scale activations per token, per tensor, or auto for each layer.", "metavar": "HOW"},
    )
    smoothing: float = field(
        default=0.5,
        metadata={"help": "Without --static: SmoothQuant's strength, from 0 (off) to 1.", "metavar": "ALPHA"},
    )
    clip: bool = field(default=False, metadata={"help": "With --static: clip outliers from activations' ranges."})
    symmetric: bool = field(
        default=False, metadata={"help": "With --static: int8 with zero points of 0, for TensorRT and many NPUs."}
    )
    target: Literal["any", "vnni", "arm"] = field(
        default="any",
        metadata={"help": "The CPUs that will run it. vnni and arm allow 8 bits, not 7.", "metavar": "any|vnni|arm"},
    )
    only: tuple[str, ...] = field(
        default=(), metadata={"help": "Quantize only the layers of this op, such as Conv.", "metavar": "OP"}
    )
    ort_version: str | None = field(
        default=None, metadata={"help": "Use only what this release of ONNX Runtime loads.", "metavar": "X.Y"}
    )

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing <= 1:
            raise ValueError("--smoothing must be from 0 to 1.")
        for op_type in sorted(set(self.only) - set(LAYER_OPS)):
            raise ValueError(f"--only takes one of {', '.join(sorted(LAYER_OPS))}, and not '{op_type}'.")
        if (self.clip or self.symmetric) and not self.static:
            flag = "--clip" if self.clip else "--symmetric"
            raise ValueError(f"{flag} is for calibrated ranges, so it needs --static.")
        if (self.static or self.bits == 4) and (self.scales, self.smoothing) != ("token", 0.5):
            raise ValueError("--scales and --smoothing do nothing with --static or --bits 4.")
        if self.mixed and self.bits != 4:
            raise ValueError("--mixed gives some layers 8 bits in place of 4, so it needs --bits 4.")
        if self.static and self.bits == 4:
            raise ValueError("4 bits are for weights only, so --static does not go with --bits 4.")

    def form(self) -> Form:
        # With all 8, products saturate on x86 processors without VNNI, so accuracy would differ between machines.
        weight_bits = 7 if self.target == "any" else 8
        form: Form
        if self.static:
            form = Static(weight_bits, self.clip, self.symmetric)
        elif self.bits == 4:
            form = InBlocks(self.mixed)
        else:
            form = Dynamic(weight_bits, self.scales, self.smoothing)
        form.only = self.only
        return form


def _apply(editor: Editor, options: QuantizeOptions) -> None:
    from onnxlens.api import Release

    release = Release(options.ort_version) if options.ort_version else None
    if release and (obstacle := _first_obstacle(editor, release)):
        raise UsageError(f"{obstacle} Mend that first, with `transform retarget --ort-version {release.name}`.")
    if release and options.mixed and tuple(map(int, release.name.split("."))) < _HAS_8_BIT_BLOCKS:
        raise UsageError(f"{release} has no fast 8-bit blocks, so leave out --mixed.")
    form = options.form()
    whole = "the whole model"
    if not _has_layers(editor, form):
        is_done = any(is_quantized(node) for graph in editor.graphs() for node in graph.nodes())
        editor.left(whole, "it is quantized already" if is_done else "it has no layer that this quantizer takes")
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
    layers = find_layers(prepared.copy(), form)  # in a copy, whose shapes later edits leave as they are
    freeze_weights(prepared, {weight.name for layer in layers.values() for weight in layer.weights})
    form.prepare(prepared, layers)
    too_new = _too_new(prepared, form, layers, release) if release else {}
    if options.target != "any" and options.bits == 8:
        prepared.set_metadata(TARGET_KEY, options.target)

    def convert(candidate: Editor, left: Mapping[str, str]) -> None:
        left = with_sharers(layers, {**left, **too_new})
        for name in (name for name in layers if name in left):
            candidate.left(name, left[name])
        form.convert(candidate, {name: layer for name, layer in layers.items() if name not in left}, left)

    sizes = {name: layer.size for name, layer in layers.items() if name not in too_new}
    editor.adopt(editor.runs.within_goal(prepared, convert, sizes))


def _widened(editor: Editor) -> Editor:
    """Integer kernels take float32, so a model whose matrices have another float type is converted, in a copy."""
    matrices = (part for part in parts_of(editor.proto) if isinstance(part, TensorProto) and len(part.dims) > 1)
    stored = {dtype_name(matrix.data_type) for matrix in matrices}
    if stored.isdisjoint(OTHER_FLOATS):
        return editor
    widened = editor.copy()
    to_float32(widened, [dtype for dtype in OTHER_FLOATS if dtype in stored], keep_io=True)
    widened.refresh()
    return widened


def _has_layers(editor: Editor, form: Form) -> bool:
    """Reports what is left. The model is made float32, and its functions are inlined, if that brings out layers."""
    opened = _widened(editor)
    if editor.proto.functions:  # whose layers get their weights from calls
        opened = editor.copy() if opened is editor else opened
        inline_functions(opened)
    for call in calls_left(opened):
        editor.left(opened.name_of(call), "its function is written for another opset than the model")
    layers = find_layers(opened, form, editor.left)
    if opened is not editor and len(layers) > len(find_layers(editor, form)):
        editor.adopt(opened)
    return bool(layers)


def _first_obstacle(editor: Editor, release: Release) -> str | None:
    """Custom ops are the app's to bring."""
    from onnxlens.api import typed_nodes

    nodes = (node for node in typed_nodes(editor.proto) if node.domain in release.opsets)
    obstacles = chain(release.version_obstacles(editor.proto), filter(None, map(release.obstacle, nodes)))
    return next((obstacle.message for obstacle in obstacles), None)


def _too_new(prepared: Editor, form: Form, layers: Mapping[str, Layer], release: Release) -> dict[str, str]:
    """The layers whose quantized form the release lacks, found by converting one of each op."""
    lacking = set()
    for name, layer in {layer.op_type: (name, layer) for name, layer in layers.items()}.values():
        trial = prepared.copy()
        form.convert(trial, {name: layer}, {})
        if _first_obstacle(trial, release):
            lacking.add(layer.op_type)
    return {name: f"{release} lacks its quantized form" for name, layer in layers.items() if layer.op_type in lacking}


def _of_products(macs: Mapping[str, float]) -> float:
    """Tables of embeddings have no MACs, and only this form takes them well."""
    return 1 - sum(macs[op_type] for op_type in _CONVOLUTIONS)


def _of_static(macs: Mapping[str, float]) -> float:
    """Attention seldom survives calibrated ranges."""
    return (1 - _of_products(macs)) ** 2


def _of_convolutions(macs: Mapping[str, float]) -> float:
    """Where there is little else, it is the same as `_of_static`, and leaves a larger file."""
    return 1 - _of_products(macs) if _of_products(macs) > _NOTABLE else 0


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
            Recipe("int8", promise=_of_products, promise_in_steps=0.8),
            Recipe("int8, shared scales", {"scales": "auto"}, promise=lambda macs: 0.9 * _of_products(macs)),
            Recipe("int8, one scale", {"scales": "tensor"}, promise=lambda macs: 0.8 * _of_products(macs)),
            Recipe("static int8", {"static": True}, promise=_of_static),
            Recipe("static int8, clipped", {"static": True, "clip": True}, promise=lambda macs: 0.9 * _of_static(macs)),
            Recipe("convolutions only", {"static": True, "only": list(_CONVOLUTIONS)}, promise=_of_convolutions),
            Recipe("int4 weights", {"bits": 4}, promise=lambda macs: 0.1 * _of_products(macs)),
            Recipe("mixed int4", {"bits": 4, "mixed": True}, promise=lambda _: 0, promise_in_steps=1),
        ],
    )
]
