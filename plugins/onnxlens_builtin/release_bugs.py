"""Nodes that some releases of ONNX Runtime load, and then fail on or compute wrongly.

Which releases have each bug is measured, by the probes of the same name in supported_ops/bug_probes.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from onnxlens.api import Dim, Release, Tensor
from onnxlens_builtin.op_tables import REDUCTIONS

Reach: TypeAlias = Literal["always", "at times"] | None
"""Whether a node meets a bug on every input, on some, or on none."""

_AVERAGE_HAS_DILATIONS = 19  # the opset, from which the runtime has another kernel
_MASK, _LENGTHS = 3, 6


class Site(NamedTuple):
    """One of ONNX's own ops in a model."""

    op_type: str
    opset: int
    settings: Mapping[str, Any]
    inputs: Sequence[Tensor | None]
    makers: Sequence[str | None]
    """The op that makes each input."""
    outputs: Sequence[str]

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def shape(self, index: int = 0) -> Sequence[Dim] | None:
        tensor = self.input(index)
        return tensor.shape if tensor else None

    def numbers(self, index: int) -> list[int] | None:
        """A short input's contents, if they are known."""
        tensor = self.input(index)
        if tensor is None or tensor.value is None:
            return None
        elements = list(tensor.value.flat)
        return elements if all(type(each) is int for each in elements) else None


class Window(NamedTuple):
    """A pool along one axis."""

    size: int | None
    kernel: int
    reach: int
    """The kernel's length with its dilation."""
    stride: int
    before: int
    after: int

    @property
    def overhang(self) -> int:
        """With ceil_mode, how far the last window may hang over the padded input. At an open size, the most."""
        if self.size is None:
            return self.stride - 1
        return -(self.size + self.before + self.after - self.reach) % self.stride


def windows(site: Site) -> Iterator[Window]:
    """At an open size, pads that the node works out for itself are the most that it may need."""
    settings = site.settings
    rank = len(settings["kernel_shape"])
    shape = site.shape() or [None] * (2 + rank)
    for axis, kernel in enumerate(settings["kernel_shape"]):
        size = shape[2 + axis] if type(shape[2 + axis]) is int else None
        stride = (settings.get("strides") or [1] * rank)[axis]
        reach = (kernel - 1) * (settings.get("dilations") or [1] * rank)[axis] + 1
        pads = (settings.get("pads") or [0] * 2 * rank)[axis::rank]
        if pads_itself(site):
            needed = max(kernel - 1 - ((size or 1) - 1) % stride, 0)
            pads = sorted((needed // 2, needed - needed // 2), reverse=settings["auto_pad"] == "SAME_LOWER")
        yield Window(size, kernel, reach, stride, *pads)


def pads_itself(site: Site) -> bool:
    return str(site.settings.get("auto_pad", "")).startswith("SAME")


def _at_sizes(met: Sequence[Window]) -> Reach:
    if any(window.size is not None for window in met):
        return "always"
    return "at times" if met else None


def _always(holds: object) -> Reach:
    return "always" if holds else None


def _given(index: int) -> Callable[[Site], Reach]:
    """For a bug that some contents of an optional input bring out."""
    return lambda site: "at times" if site.input(index) else None


def _overhanging(site: Site) -> list[Window]:
    fits_by_itself = pads_itself(site) and all(window.reach == window.kernel for window in windows(site))
    if fits_by_itself or not site.settings.get("ceil_mode"):
        return []
    return [window for window in windows(site) if window.overhang]


def _window_in_padding(site: Site) -> Reach:
    return _at_sizes([each for each in _overhanging(site) if each.after + each.overhang >= each.reach])


def _overhang_counted(site: Site) -> Reach:
    return _at_sizes(_overhanging(site)) if site.settings.get("count_include_pad") else None


def _uneven_pads(site: Site) -> Reach:
    if site.opset < _AVERAGE_HAS_DILATIONS or not site.settings.get("count_include_pad"):
        return None
    axes = list(windows(site))
    if pads_itself(site) and any(window.size is None for window in axes):
        return "at times"
    return _always(len({pad for window in axes for pad in (window.before, window.after)}) > 1)


def _no_axes(site: Site) -> Reach:
    return _always(site.settings.get("noop_with_empty_axes") and not site.input(1))


def _empty_axes(site: Site) -> Reach:
    return _always(site.settings.get("noop_with_empty_axes") and site.shape(1) == (0,))


def _empty_set(site: Site) -> Reach:
    """An open size that may be 0 does not count, or every model would have it."""
    shape = site.shape() or ()
    axes = site.settings.get("axes") or site.numbers(1) or range(len(shape))
    return _always(shape and any(shape[axis % len(shape)] == 0 for axis in axes))


def _broadcast_scale(site: Site) -> Reach:
    shape = site.shape()
    normalised = shape[site.settings.get("axis", -1) :] if shape else None
    for given in site.shape(1), site.shape(2):
        if normalised is not None and given is not None:
            own, wanted = ([size for size in each if size != 1] for each in (given, normalised))
            if len(own) != len(wanted) or any(size != 1 for size in given[: -len(normalised)]):
                return "always"
    return None


def _cubic_border(site: Site) -> Reach:
    is_cubic = "cubic" in site.settings.get("mode", "")
    return _always(is_cubic and site.settings.get("padding_mode") == "border")


def _crop_beyond_the_end(site: Site) -> Reach:
    shape = site.shape() or ()
    pads = site.numbers(1) or ()
    axes = site.numbers(3) or range(len(shape))
    if not shape or len(pads) != 2 * len(axes):
        return None
    crops = [-sum(min(pad, 0) for pad in pads[at :: len(axes)]) for at in range(len(axes))]
    sizes = [shape[axis % len(shape)] for axis in axes]
    return _always(any(type(size) is int and crop > size for crop, size in zip(crops, sizes, strict=True)))


def _empty_sequence(site: Site) -> Reach:
    """Lengths that a Max makes are taken to have a floor, as they do after `retarget`."""
    known = site.numbers(1)
    if known is not None:
        return _always(0 in known)
    return None if site.makers[1] == "Max" else "at times"


def _float16_extremes(site: Site) -> Reach:
    data = site.input(0)
    return _always(data and data.dtype == "float16" and site.settings.get("reduction") in ("max", "min"))


def _partial_rotation(site: Site) -> Reach:
    return _always(site.settings.get("rotary_embedding_dim") and not site.settings.get("num_heads"))


def _capped_scores(site: Site) -> Reach:
    is_masked = site.input(_MASK) or site.input(_LENGTHS) or site.settings.get("is_causal")
    return _always(site.settings.get("softcap") and (is_masked or any(site.outputs[3:])))


class Bug(NamedTuple):
    name: str
    effect: str
    """What such a release does, after its name."""
    reach: Callable[[Site], Reach]


_POOLS = [Bug("window in padding", "adds a last window that starts in the padding", _window_in_padding)]
_AVERAGES = [
    Bug("overhang counted", "divides a last window by cells that lie beyond the padding", _overhang_counted),
    Bug("uneven pads", "miscounts padding that differs from side to side", _uneven_pads),
]
_REDUCING = [
    Bug("no axes", "ignores noop_with_empty_axes", _no_axes),
    Bug("empty axes", "ignores noop_with_empty_axes", _empty_axes),
    Bug("empty set", "gives an empty axis the wrong shape", _empty_set),
]
_NORMS = [Bug("broadcast scale", "fails on a scale or a bias that broadcasts", _broadcast_scale)]
BUGS: Mapping[str, Sequence[Bug]] = {
    **dict.fromkeys(REDUCTIONS.split(), _REDUCING),
    "Attention": [
        Bug("capped scores", "applies softcap after the mask", _capped_scores),
        Bug("masked row", "gives no zeros for a row that is masked whole", _given(_MASK)),
        Bug("padded keys", "misplaces queries among padded keys", _given(_LENGTHS)),
    ],
    "AveragePool": [*_POOLS, *_AVERAGES],
    "DFT": [
        Bug(
            "inverse of one side",
            "cannot invert a one-sided spectrum",
            lambda site: _always(site.settings.get("inverse") and site.settings.get("onesided")),
        )
    ],
    "GridSample": [Bug("cubic border", "samples a cubic border wrongly", _cubic_border)],
    "LayerNormalization": _NORMS,
    "LpPool": _POOLS,
    "MaxPool": _POOLS,
    "Pad": [Bug("crop beyond the end", "fails where it crops more than there is", _crop_beyond_the_end)],
    "RMSNormalization": _NORMS,
    "Resize": [
        Bug("negative axes", "crashes on negative axes", lambda site: _always(min(site.settings.get("axes", [0])) < 0))
    ],
    "ReverseSequence": [Bug("empty sequence", "gives zeros for a sequence of length 0", _empty_sequence)],
    "RotaryEmbedding": [Bug("partial rotation", "wants num_heads beside rotary_embedding_dim", _partial_rotation)],
    "STFT": [Bug("complex frames", "misreads a complex signal", lambda site: _always((site.shape() or [1])[-1] == 2))],
    "ScatterElements": [Bug("float16 extremes", "has no max or min of float16", _float16_extremes)],
}


def ops_with_bugs(release: Release) -> list[str]:
    """Only their nodes are worth a look."""
    return [op for op, bugs in BUGS.items() if any(release.has_bug(bug.name, op) for bug in bugs)]


def bugs_at(site: Site, release: Release) -> Iterator[tuple[Bug, Reach]]:
    """Those of the release that the node meets, or may meet."""
    for bug in BUGS.get(site.op_type, ()):
        if release.has_bug(bug.name, site.op_type) and (reach := bug.reach(site)):
            yield bug, reach
