"""Telling a model that takes any batch from one whose open batch is frozen inside."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import NodeProto

from onnxlens.api import Editor, Unsuitable
from onnxlens_builtin.transforms.free_batch.building import name_squeezed_axes
from onnxlens_builtin.transforms.free_batch.facts import Facts, ModelFacts, Site, shape_in
from onnxlens_builtin.transforms.free_batch.ops import REARRANGING, REGROUPING, lanes_of
from onnxlens_builtin.transforms.free_batch.places import Place
from onnxlens_builtin.transforms.free_batch.routing import Router

OTHER_BATCH = 7  # few other sizes are


def with_squeezes_as_in(larger: Editor, editor: Editor) -> Editor | None:
    """A copy in which each Squeeze without axes drops only what it does for several samples. None if there is none."""
    if not any(map(_lacks_axes, editor.main.nodes("Squeeze"))):
        return None
    copy = editor.copy()
    for node in filter(_lacks_axes, copy.main.nodes("Squeeze")):
        shape = shape_in(larger.main, node.input[0]) or ()
        name_squeezed_axes(copy.main, node, [axis for axis, size in enumerate(shape) if size == 1])
    copy.refresh()
    return copy


def _lacks_axes(node: NodeProto) -> bool:
    return not node.attribute and not any(node.input[1:])


def is_already_free(model: ModelFacts, larger: Editor, axes: Mapping[str, int]) -> bool:
    """Whether, in `larger`, which has `OTHER_BATCH` samples, every value grows along an axis that keeps them apart.

    A node that cannot be judged gets the benefit of the doubt, since the verification runs the model anyway.
    """
    facts = model.main
    places = {name: Place(axis) for name, axis in axes.items()}
    router = Router(facts, places, frozen=1)
    for node in facts.graph.nodes():
        site = Site(node, facts)
        if not router.batched(site) and not any(attribute.HasField("g") for attribute in node.attribute):
            continue
        try:
            grown = {index: _grown_axis(facts, larger, node.output[index]) for index in site.outputs}
            found = _followed(site, router, larger, grown)
        except Unsuitable:
            continue
        if found is None:
            return False
        places |= {node.output[index]: place for index, place in found.items()}
    results = {value.name: places[value.name] for value in facts.graph.proto.output if value.name in places}
    return all(_is_in_one_piece(facts.shape(name), place) for name, place in results.items())


def _is_in_one_piece(shape: tuple[int, ...], place: Place) -> bool:
    """A result of [1, batch × width] is what a frozen flatten gives."""
    return place.size_in(shape) == 1 or (place == Place(0) and 1 not in shape[:1])


def _grown_axis(facts: Facts, larger: Editor, name: str) -> int | None:
    one = facts.shape(name)
    many = shape_in(larger.main, name)
    if many is None:
        raise Unsuitable("its shape is not known")
    for axis, size in enumerate(one):
        if tuple(many) == (*one[:axis], size * OTHER_BATCH, *one[axis + 1 :]):
            return axis
    return None


def _followed(site: Site, router: Router, larger: Editor, grown: Mapping[int, int | None]) -> dict[int, Place] | None:
    """The places of the node's outputs, or None if it does not keep the samples apart."""
    batched = router.batched(site)
    if site.op in REGROUPING and 0 in batched:
        return next(({0: place} for place in router.regroupings(site, batched[0]) if place.axis == grown[0]), None)
    lanes = lanes_of(site)
    for lane in lanes or ():
        outers = {place.outer for place in batched.values()}
        is_entered = all(lane.inputs.get(index) == place.axis for index, place in batched.items())
        if is_entered and len(outers) == 1 and all(lane.outputs[index] == axis for index, axis in grown.items()):
            return {index: Place(lane.outputs[index], min(outers)) for index in grown}
    has_own_indices = site.op == "Gather" and _grown_axis(site.facts, larger, site.node.input[1]) is not None
    is_rearranged = site.op in REARRANGING and None not in grown.values()
    if lanes is None or has_own_indices or is_rearranged:
        return {index: Place(axis) for index, axis in grown.items() if axis is not None}
    return None
