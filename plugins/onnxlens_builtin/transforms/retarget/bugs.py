"""Ways around the nodes that a release loads and gets wrong. A bug that has none here is refused."""

from __future__ import annotations

from collections.abc import Mapping

from onnxlens.api import Unsuitable, is_static, require
from onnxlens_builtin.release_bugs import Site, Window, bugs_at, pads_itself, windows
from onnxlens_builtin.transforms.retarget import attention, new_ops
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule
from onnxlens_builtin.transforms.rewriting import indices

_PAD_TAKES_A_TENSOR = 11  # the opset
_OF_ONE_ELEMENT = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


def avoid_bugs(draft: Lowering) -> str | None:
    """The rule for every op that has some. Each way around mends all of its op's bugs at once."""
    for bug, _ in bugs_at(_site(draft), draft.release):
        if bug.name not in _WAYS_AROUND:
            raise Unsuitable(f"the release {bug.effect}")
        try:
            return _WAYS_AROUND[bug.name](draft)
        except Unsuitable as reason:
            raise Unsuitable(f"the release {bug.effect}, and {reason}") from None
    return None


def meets_a_bug(draft: Lowering) -> bool:
    return any(bugs_at(_site(draft), draft.release))


def _site(draft: Lowering) -> Site:
    node = draft.node
    inputs = [draft.graph.tensor(name) if name else None for name in node.input]
    makers = [maker.op_type if maker else None for maker in map(draft.graph.producer, node.input)]
    return Site(node.op_type, draft.target, draft.attributes, inputs, makers, node.output[:])


def _pool(draft: Lowering) -> str:
    """Rounding down, with as much more padding as gives the same windows. Padding that counts becomes a Pad."""
    site = _site(draft)
    axes = list(windows(site))
    is_plain = all(window.size is not None and window.reach == window.kernel for window in axes)
    require(is_plain or not pads_itself(site), "the pads that it works out for itself are not known")
    starts = [window.before for window in axes]
    ends = [_end_padding(window) if site.settings.get("ceil_mode") else window.after for window in axes]
    x = draft.input(0)
    if site.settings.get("count_include_pad"):
        counted = [min(window.after, end) for window, end in zip(axes, ends, strict=True)]
        x = _with_zeros(draft, x, starts, counted)
        starts = [0] * len(axes)
        ends = [end - pad for end, pad in zip(ends, counted, strict=True)]
    fits = all(end < window.kernel for window, end in zip(axes, ends, strict=True))
    require(fits, "with its dilations it would need more padding than a pool takes")
    dropped = "auto_pad", "ceil_mode", "count_include_pad"
    settings = {name: value for name, value in site.settings.items() if name not in dropped}
    draft.add_several(site.op_type, len(site.outputs), x, **settings | {"pads": [*starts, *ends]})
    draft.commit(site.outputs[1:])
    return f"{site.op_type} given pads that the release reads rightly"


def _end_padding(window: Window) -> int:
    """No window may start in it."""
    end = window.after + window.overhang
    if end < window.reach:
        return end
    return window.reach - 1 if window.size is None else max(end - window.stride, 0)


def _with_zeros(draft: Lowering, x: str, starts: list[int], ends: list[int]) -> str:
    """They are minus zero, or the runtime's optimiser would fold the Pad back into the pool."""
    if not any(starts) and not any(ends):
        return x
    require(draft.source >= _PAD_TAKES_A_TENSOR, f"its opset is below {_PAD_TAKES_A_TENSOR}")
    return draft.Pad(x, indices(0, 0, *starts, 0, 0, *ends), draft.number(-0.0))


def reduction_over_nothing(draft: Lowering) -> str:
    op_type, x = draft.node.op_type, draft.input(0)
    if op_type == "ReduceSumSquare":
        draft.Mul(x, x)
    else:
        draft.add(_OF_ONE_ELEMENT.get(op_type, "Identity"), x)
    return f"{op_type} over no axes written element by element"


def _norm(draft: Lowering) -> str:
    """With a scale of ones, and then its own scale and bias."""
    require(not any(draft.node.output[1:]), "its statistics are read")
    x, scale, bias = map(draft.input, range(3))
    axis = draft.setting("axis")
    sizes = draft.shape()[axis:]
    shape = indices(*sizes) if is_static(sizes) else draft.Shape(x, start=axis)
    ones = draft.Expand(draft.number(1, draft.dtype(1)), shape)
    scaled = draft.Mul(draft.add(draft.node.op_type, x, ones, **draft.attributes), scale)
    if bias:
        draft.Add(scaled, bias)
    return f"scale of {draft.node.op_type} applied after it"


def _resize(draft: Lowering) -> str:
    rank = len(draft.shape())
    draft.restate(*draft.node.input, **draft.attributes | {"axes": [axis % rank for axis in draft.attributes["axes"]]})
    return "axes of Resize counted from the front"


def _reverse_sequence(draft: Lowering) -> str:
    """Reversing one element is the same as reversing none."""
    x, lengths = draft.node.input
    draft.ReverseSequence(x, draft.Max(lengths, indices(1)), **draft.attributes)
    return "lengths of ReverseSequence raised to 1"


def _scatter(draft: Lowering) -> str:
    data, places, updates = draft.node.input
    data, updates = (draft.cast(name, "float16", "float32") for name in (data, updates))
    draft.cast(draft.ScatterElements(data, places, updates, **draft.attributes), "float32", "float16")
    return "ScatterElements on float16 computed in float32"


_WAYS_AROUND: Mapping[str, Rule] = {
    **dict.fromkeys(("window in padding", "overhang counted", "uneven pads"), _pool),
    **dict.fromkeys(("no axes", "empty axes"), reduction_over_nothing),
    **dict.fromkeys(("capped scores", "masked row", "padded keys"), attention.written_out),
    "broadcast scale": _norm,
    "empty sequence": _reverse_sequence,
    "float16 extremes": _scatter,
    "negative axes": _resize,
    "partial rotation": new_ops.RULES["RotaryEmbedding"],
}
