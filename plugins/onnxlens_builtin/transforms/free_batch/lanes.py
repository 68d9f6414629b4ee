"""Each op's lanes: the axes along which it treats every slice apart, so that a batch can travel there."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from onnxlens_builtin.einsum import labels_of
from onnxlens_builtin.transforms.free_batch.facts import Site

ADDED_FIRST = -1
"""For an axis that is put before a tensor's own."""
TO_THE_END = 10**9  # exporters write this, 2**31 - 1 or 2**63 - 1
_ATTENTION_RANK = 4  # [batch, heads, queries, keys]


class Lane(NamedTuple):
    """By the position of an input or an output, its axis. An input that is not listed serves all slices."""

    inputs: Mapping[int, int]
    outputs: Mapping[int, int]
    broadcasting: Collection[int] = ()
    """The inputs that may have a size of 1 there, or lack the axis."""
    settings: Mapping[str, int] = {}
    """The attributes that the node needs for it."""


Rule: TypeAlias = Callable[[Site], Iterable[Lane]]


def fixed(inputs: Mapping[int, int], outputs: Mapping[int, int], broadcasting: Collection[int] = ()) -> Rule:
    """For an op that has one axis for the batch."""
    return lambda site: [Lane(inputs, outputs, broadcasting)]


def batch_first(*inputs: int, broadcasting: Collection[int] = ()) -> Rule:
    """These inputs, and all outputs, start with the batch."""
    return lambda site: [Lane(dict.fromkeys(inputs, 0), dict.fromkeys(site.outputs, 0), broadcasting)]


def _along(site: Site, axes: Iterable[int], inputs: Iterable[int] = (0,)) -> list[Lane]:
    return [Lane(dict.fromkeys(inputs, axis), dict.fromkeys(site.outputs, axis)) for axis in axes]


def _others(site: Site, *axes: int) -> list[int]:
    taken = {axis % site.rank() for axis in axes}
    return [axis for axis in range(site.rank()) if axis not in taken]


def _kept(site: Site, axes: Iterable[int]) -> list[Lane]:
    """The result has only these axes."""
    return [Lane({0: axis}, {0: position}) for position, axis in enumerate(axes)]


def unary(site: Site) -> list[Lane]:
    return _along(site, range(site.rank()) or [ADDED_FIRST])


def broadcast(site: Site, operands: Collection[int] = (), core: int = 0) -> Iterator[Lane]:
    """As numpy does, apart from the last `core` axes."""
    operands = [index for index in site.inputs if index in (operands or site.inputs)]
    rank = len(site.result)
    for axis in range(rank - core) if rank else [ADDED_FIRST]:
        inputs = {index: axis - rank + site.rank(index) for index in operands}
        yield Lane(inputs, dict.fromkeys(site.outputs, axis), operands)


def beside_axis(default: int) -> Rule:
    """For an op that works along its `axis`."""
    return lambda site: _along(site, _others(site, site.axis(default)))


def before_axis(default: int) -> Rule:
    """For an op that works on all axes from its `axis` on."""

    def lanes(site: Site) -> list[Lane]:
        added = Lane({0: ADDED_FIRST}, {0: ADDED_FIRST}, settings={"axis": site.axis(default) + 1})
        return [*_along(site, range(site.axis(default))), added]

    return lanes


def before_last(count: int, *inputs: int) -> Callable[[Site], list[Lane]]:
    """For an op that works on the last `count` axes."""
    return lambda site: _along(site, range(site.rank() - count), inputs or (0,))


def softmax(site: Site) -> Iterable[Lane]:
    if site.opset < 13:  # it flattened its input at the axis
        return before_axis(1)(site)
    return [*beside_axis(-1)(site), *before_axis(-1)(site)]


def batch_normalization(site: Site) -> list[Lane]:
    is_training = site.attributes.get("training_mode") or len(site.outputs) > 1
    return [] if is_training else _along(site, _others(site, 1))


def quantization(site: Site) -> list[Lane]:
    if site.attributes.get("block_size"):
        return _along(site, _others(site, site.axis(1)), site.inputs)
    return unary(site) if site.shape(1) in ((), (1,)) else _along(site, _others(site, site.axis(1)))


def _reduced(site: Site, axes: Iterable[int]) -> list[Lane]:
    others = _others(site, *axes)
    return _along(site, others) if site.attributes.get("keepdims", 1) else _kept(site, others)


def reduce(site: Site) -> list[Lane]:
    axes = site.listed("axes", 1)
    if not axes and site.attributes.get("noop_with_empty_axes"):
        return unary(site)
    return _reduced(site, axes or range(site.rank()))


def arg_reduce(site: Site) -> list[Lane]:
    return _reduced(site, [site.axis(0)])


def cumulative(site: Site) -> list[Lane]:
    return _along(site, _others(site, *site.listed("axis", 1)))


def max_pool(site: Site) -> list[Lane]:
    """Its indices count through the whole batch."""
    has_indices = any(map(site.facts.graph.is_used, filter(None, site.node.output[1:])))
    return [] if has_indices else _along(site, [0])


def mean_variance(site: Site) -> list[Lane]:
    return _along(site, _others(site, *site.attributes.get("axes", (0, 2, 3))))


def transpose(site: Site) -> list[Lane]:
    return _kept(site, site.attributes.get("perm") or reversed(range(site.rank())))


def squeezed_axes(site: Site) -> list[int]:
    return list(site.listed("axes", 1)) or [axis for axis, size in enumerate(site.shape()) if size == 1]


def squeeze(site: Site) -> list[Lane]:
    return _kept(site, _others(site, *squeezed_axes(site)))


def unsqueeze(site: Site) -> list[Lane]:
    rank = len(site.result)
    added = {axis % rank for axis in site.listed("axes", 1)}
    kept = (axis for axis in range(rank) if axis not in added)
    return [Lane({0: source}, {0: axis}) for source, axis in enumerate(kept)]


def concat(site: Site) -> list[Lane]:
    parts = [index for index in site.inputs if site.shape(index) != (0,)]  # PyTorch joins that to anything
    axis = site.attributes.get("axis", 1) % len(site.result)
    added = Lane(dict.fromkeys(parts, ADDED_FIRST), {0: ADDED_FIRST}, settings={"axis": axis + 1})
    return [*_along(site, (other for other in range(len(site.result)) if other != axis), parts), added]


def quantized_concat(site: Site) -> list[Lane]:
    """After the result's scale and zero point, each part comes with its own."""
    axis = site.attributes["axis"] % len(site.result)
    return _along(site, (other for other in range(len(site.result)) if other != axis), site.inputs[2::3])


def slice_(site: Site) -> list[Lane]:
    starts = site.listed("starts", 1)
    axes = site.listed("axes", 3) or range(len(starts))
    steps = site.listed("steps", 4) or [1] * len(starts)
    sizes = site.facts.fixed(site.node.input[0])
    has_constant_ends = len(site.inputs) == 1 or site.facts.general.constant(site.node.input[2]) is not None
    cut = []
    for axis, start, end, step in zip(axes, starts, site.listed("ends", 2), steps, strict=True):
        whole = sizes[axis] if has_constant_ends else None  # a constant end can be moved as the batch grows
        if start != 0 or step != 1 or end < (whole or TO_THE_END):
            cut.append(axis)
    return _along(site, _others(site, *cut)) + _added_last(site, axes)


def _added_last(site: Site, axes: Iterable[int]) -> list[Lane]:
    """For an op that is told its axes, and leaves any others alone."""
    if min(axes, default=0) < 0:
        return []
    return [Lane({0: site.rank()}, {index: len(site.facts.shape(site.node.output[index])) for index in site.outputs})]


def split(site: Site) -> list[Lane]:
    return _along(site, _others(site, site.axis(0))) + _added_last(site, [site.attributes.get("axis", 0)])


def split_to_sequence(site: Site) -> list[Lane]:
    others = _others(site, site.axis(0))
    return _along(site, others) if len(site.result) == site.rank() else _kept(site, others)


def pad(site: Site) -> list[Lane]:
    pads = site.listed("pads", 1)
    axes = site.listed("axes", 3) or range(site.rank())
    widths = zip(axes, pads, pads[len(axes) :], strict=False)
    return _along(site, _others(site, *(axis for axis, before, after in widths if before or after)))


def tile(site: Site) -> list[Lane]:
    return _along(site, (axis for axis, repeats in enumerate(site.listed("repeats", 1)) if repeats == 1))


def resize(site: Site) -> list[Lane]:
    """The runtime interpolates only images, so the batch stays out of their sides."""
    return _along(site, (axis for axis, size in enumerate(site.shape()[:2]) if size == site.result[axis]))


def gather(site: Site, attribute: str = "axis") -> Iterator[Lane]:
    axis = site.attributes.get(attribute, 0) % site.rank()
    for other in _others(site, axis):
        yield Lane({0: other}, {0: other if other < axis else other + site.rank(1) - 1})
    for own in range(site.rank(1)):
        yield Lane({1: own}, {0: axis + own})
    yield Lane({0: ADDED_FIRST}, {0: ADDED_FIRST}, settings={attribute: axis + 1})


def plain_gather(site: Site) -> Iterator[Lane]:
    """Where each sample has its own table and its own indices, the node becomes a GatherND with a batch axis."""
    yield from gather(site)
    paired = {"batch_dims": 1}
    if site.opset >= 12 and site.axis(0) == 1 and site.shape(0)[0] == 1:
        yield Lane({0: 0, 1: ADDED_FIRST}, {0: 0}, settings=paired)
    elif site.opset >= 12 and site.axis(0) == 0:
        axis = 0 if site.shape(1)[:1] == (1,) else ADDED_FIRST
        yield Lane({0: ADDED_FIRST, 1: axis}, {0: axis}, settings=paired)


def by_elements(site: Site) -> list[Lane]:
    axes = (axis for axis in _others(site, site.axis(0)) if site.shape(0)[axis] == site.shape(1)[axis])
    added = Lane(dict.fromkeys(site.inputs, ADDED_FIRST), {0: ADDED_FIRST}, settings={"axis": site.axis(0) + 1})
    return [*_along(site, axes, site.inputs), added]


def gather_nd(site: Site) -> Iterator[Lane]:
    shared = site.attributes.get("batch_dims", 0)
    *leading, depth = site.shape(1)
    yield from _along(site, range(shared), (0, 1))
    for axis in range(shared, len(leading)):
        yield Lane({1: axis}, {0: axis})
    for axis in range(shared + depth, site.rank() + 1):
        yield Lane({0: axis}, {0: axis - shared - depth + len(leading)})
    if site.opset >= 12:
        yield Lane({0: ADDED_FIRST, 1: ADDED_FIRST}, {0: ADDED_FIRST}, settings={"batch_dims": shared + 1})


def scatter_nd(site: Site) -> Iterator[Lane]:
    *leading, depth = site.shape(1)
    for axis in range(depth, site.rank() + 1):
        yield Lane({0: axis, 2: axis - depth + len(leading)}, {0: axis})


def one_hot(site: Site) -> list[Lane]:
    added = site.attributes.get("axis", -1) % len(site.result)
    return [Lane({0: axis}, {0: axis + (axis >= added)}) for axis in range(site.rank())]


def matmul(site: Site, second: int = 1) -> Iterator[Lane]:
    if site.attributes.get("transBatchA") or site.attributes.get("transBatchB"):
        return
    rank = len(site.result)
    left = site.rank(0)
    right = site.rank(second)
    if min(left, right) > 1:
        yield from broadcast(site, (0, second), core=2)
        yield Lane({0: left - 1 if site.attributes.get("transA") else left - 2}, {0: rank - 2})
        yield Lane({second: right - 2 if site.attributes.get("transB") else right - 1}, {0: rank - 1})
        yield Lane({0: left - rank - 1, second: right - rank - 1}, {0: ADDED_FIRST}, (0, second))
    elif right == 1:
        yield from _along(site, range(left - 1))
    elif right == 2:  # vectors become the rows of a matrix
        yield Lane({0: ADDED_FIRST}, {0: ADDED_FIRST})


def gemm(site: Site, second: int = 1, bias: int = 2) -> Iterator[Lane]:
    rows = {0: site.attributes.get("transA", 0)}
    columns = {second: 1 - site.attributes.get("transB", 0)}
    for axis, inputs in enumerate((rows, columns)):
        added = {bias: axis - 2 + site.rank(bias)} if bias in site.inputs else {}
        yield Lane(inputs | added, {0: axis}, (bias,))


def einsum(site: Site) -> Iterator[Lane]:
    operands, result = labels_of(site.attributes["equation"], list(map(site.rank, site.inputs)))
    for axis, label in enumerate(result):
        if all(labels.count(label) <= 1 for labels in operands):
            inputs = {index: labels.index(label) for index, labels in enumerate(operands) if label in labels}
            yield Lane(inputs, {0: axis}, site.inputs)


def recurrent(site: Site) -> list[Lane]:
    if site.attributes.get("layout"):
        return [Lane({0: 0, 4: 0, 5: 0, 6: 0}, {0: 0, 1: 0, 2: 0})]
    return [Lane({0: 1, 4: 0, 5: 1, 6: 1}, {0: 2, 1: 1, 2: 1})]


def reverse_sequence(site: Site) -> list[Lane]:
    axis = site.attributes.get("batch_axis", 1)
    return [Lane({0: axis, 1: 0}, {0: axis})]


def feature_extractor(site: Site) -> list[Lane]:
    """From a vector it gives one row, with a column for each index."""
    return before_last(1)(site) if site.rank() > 1 else [Lane({1: 0}, {0: 1})]


def attention(site: Site) -> list[Lane]:
    mask = {3: site.rank(3) - _ATTENTION_RANK} if 3 in site.inputs else {}
    return [Lane(dict.fromkeys((0, 1, 2, 4, 5, 6), 0) | mask, dict.fromkeys(site.outputs, 0), mask)]


def rotary_embedding(site: Site) -> Iterable[Lane]:
    """Without position ids, its tables have a row for each sample."""
    return batch_first(0, 3)(site) if 3 in site.inputs else batch_first(0, 1, 2)(site)


def runtime_rotary_embedding(site: Site) -> Iterable[Lane]:
    """One position is an offset for all samples."""
    return batch_first(0, 1)(site) if site.rank(1) == 2 else batch_first(0)(site)
