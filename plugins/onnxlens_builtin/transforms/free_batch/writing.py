"""Carrying out a plan. Every node keeps its name, and new ones go beside those that need them."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import NodeProto, TensorProto, numpy_helper

from onnxlens.api import Editor, require
from onnxlens_builtin.transforms.free_batch.building import Builder, Size, name_squeezed_axes
from onnxlens_builtin.transforms.free_batch.facts import Site
from onnxlens_builtin.transforms.free_batch.lanes import squeezed_axes
from onnxlens_builtin.transforms.free_batch.moving import Mover, Value
from onnxlens_builtin.transforms.free_batch.ops import MEASURING
from onnxlens_builtin.transforms.free_batch.planning import Plan, naming
from onnxlens_builtin.transforms.free_batch.routing import Route, is_to_or_from_scalar, lane_size
from onnxlens_builtin.transforms.free_batch.targets import Targets
from onnxlens_builtin.transforms.rewriting import indices, set_attributes

_NEVER_BROADCASTING = ("ai.onnx.ml::ArrayFeatureExtractor", "Loop", "Reshape", "Scan")


def write(editor: Editor, plan: Plan, source: tuple[str, int], frozen: int) -> None:
    """`source` is an input and its batch's axis. Graph editors from before are void afterwards."""
    writers = [_Writer(each, Builder(each.facts.graph, *source), frozen) for each in _with_bodies(plan)]
    for writer in writers:
        writer.write()
    editor.refresh()
    graphs = {id(graph.proto): graph for graph in editor.graphs()}
    for writer in reversed(writers):
        graph = graphs[id(writer.proto)]
        for name, made in writer.results.items():
            graph.rename(name, editor.fresh(f"{name}_inner"))
            graph.rename(made, name)
        graph.remove_dead(writer.replaced)


def _with_bodies(plan: Plan) -> Iterator[Plan]:
    yield plan
    for body in plan.bodies:
        yield from _with_bodies(body)


class _Writer:
    def __init__(self, plan: Plan, build: Builder, frozen: int) -> None:
        self._plan = plan
        self._facts = plan.facts
        self._editor = plan.facts.graph.editor
        self._build = build
        self._frozen = frozen
        self._mover = Mover(build, plan.facts, frozen)
        self._targets = Targets(plan, build, self._mover, frozen)
        self.proto = plan.facts.graph.proto
        self.replaced: list[str] = []
        """Values that may have lost their last reader."""
        self.results: dict[str, str] = {}
        """By output of the model, the new value that must take its name."""

    def write(self) -> None:
        nodes = self._facts.graph.nodes()
        inserted = []
        for position, node in enumerate(nodes):
            self._build.beside = node
            with naming(self._editor, node):
                site = Site(node, self._facts)
                route = self._plan.routes.get(position)
                if route and is_to_or_from_scalar(site):
                    self._as_rows(site)
                elif route:
                    self._before(site, route)
                inserted.append((position, self._build.take()))
                if route:
                    self._drop_added_axes(site, route)
                elif site.op in MEASURING and node.input[0] in self._plan.places:
                    self._measure(site)
            inserted.append((position + 1, self._build.take()))
        self._build.beside = NodeProto()
        self._return()
        inserted.append((len(nodes), self._build.take()))
        for position, new in reversed(inserted):
            for node in reversed(new):
                self.proto.node.insert(position, node)

    def _value(self, name: str) -> Value:
        return Value(name, name, self._plan.places.get(name))

    def _set_input(self, site: Site, index: int, name: str, what: str) -> None:
        if site.node.input[index] != name:
            self.replaced.append(site.node.input[index])
            site.node.input[index] = name
            self._editor.changed(what)

    def _before(self, site: Site, route: Route) -> None:
        """Operands and sizes are worked out before any is set, as the facts go by the node's old inputs."""
        operands = {index: self._operand(site, route, index) for index in route.inputs}
        sizes = self._targets.of(site, route)
        if site.op == "Squeeze" and not site.listed("axes", 1):
            self._name_axes(site)
        for index, name in operands.items():
            is_shared = site.node.input[index] not in self._plan.places
            what = "value repeated for each sample" if is_shared else "value regrouped around the batch"
            self._set_input(site, index, name, what)
        for index, name in sizes.items():
            self._set_input(site, index, name, f"{site.op} made to follow the batch")
        if site.op == "Gather" and "batch_dims" in route.settings:
            site.node.op_type = "GatherND"
            del site.node.attribute[:]
            wide = self._build.add("Cast", site.node.input[1], to=TensorProto.INT64)
            site.node.input[1] = self._build.with_last_axis(wide)
        set_attributes(site.node, **route.settings)

    def _operand(self, site: Site, route: Route, index: int) -> str:
        value = self._value(site.node.input[index])
        place = route.inputs[index]
        if site.op in _NEVER_BROADCASTING or value.place is None or place.size_in(site.shape(index)) > 1:
            return self._mover.brought(value, place)
        example = lane_size(site, route)
        if example == 1:
            return self._mover.brought(value, place)
        return self._mover.stretched(value, place, self._lane_size(site, route), example)

    def _lane_size(self, site: Site, route: Route) -> Size:
        first = site.outputs[0]
        axis = route.outputs[first].axis
        if fixed := self._facts.fixed(site.node.output[first])[axis]:
            return fixed
        for index, place in route.inputs.items():
            if place.size_in(site.shape(index)) > 1:
                return self._mover.size(self._value(site.node.input[index]), place.axis)
        require(site.op == "Expand", "the size of its result is not known")
        return self._build.entry(site.node.input[1], axis - len(site.result))

    def _as_rows(self, site: Site) -> None:
        target = self._build.vector([-1, *site.result[1:]])
        self.replaced += site.node.input[1:]
        site.node.op_type = "Reshape"
        site.node.input[1:] = [target]
        del site.node.attribute[:]
        self._editor.changed(f"{site.op} made to keep the batch")

    def _name_axes(self, site: Site) -> None:
        """Without axes, a Squeeze would drop a batch of one and keep any other."""
        axes = squeezed_axes(site)
        fixed = self._facts.fixed(site.node.input[0])
        require(all(fixed[axis] == 1 for axis in axes), "which axes it drops depends on the input's size")
        name_squeezed_axes(self._facts.graph, site.node, axes)
        self._editor.changed("Squeeze made to keep the batch")

    def _drop_added_axes(self, site: Site, route: Route) -> None:
        for index, place in route.outputs.items():
            name = site.node.output[index]
            if place != self._plan.places[name]:
                inner = site.node.output[index] = self._editor.fresh(f"{name}_by_sample")
                self._build.rename(self._mover.brought(Value(name, inner, place), self._plan.places[name]), name)

    def _measure(self, site: Site) -> None:
        """Shape and Size go on giving what they do in the original, so all that follows from them stays true."""
        node = site.node
        build = self._build
        name = node.output[0]
        axes = range(site.rank())[site.attributes.get("start", 0) : site.attributes.get("end")]
        axis = self._plan.places[node.input[0]].axis
        if axis not in axes and site.rank():
            return
        known = self._facts.general.constant(name)
        if known is not None:
            self.replaced += node.input
            node.op_type = "Constant"
            del node.input[:]
            del node.attribute[:]
            set_attributes(node, value=numpy_helper.from_array(known))
            return
        fixed = self._facts.fixed(node.input[0])[axis]
        measured = node.output[0] = self._editor.fresh(f"{name}_of_batch")
        if site.op == "Size":
            samples = build.add("Reshape", build.batch, build.vector([]))
            frozen = self._facts.graph.add_constant("frozen_batch", indices(self._frozen).reshape(()))
            build.rename(build.add("Mul", build.add("Div", measured, samples), frozen), name)
        elif fixed is not None:
            build.rename(build.with_entry(measured, len(axes), axes.index(axis), fixed), name)
        else:
            each = build.add("Div", measured, build.ones_but(len(axes), axes.index(axis), build.batch))
            if self._frozen > 1:
                each = build.add("Mul", each, build.ones_but(len(axes), axes.index(axis), self._frozen))
            build.rename(each, name)

    def _return(self) -> None:
        for position, place in self._plan.results.items():
            output = self.proto.output[position]
            with naming(self._editor, self._facts.graph.producer(output.name) or NodeProto(name=output.name)):
                made = self._mover.brought(self._value(output.name), place)
            if made == output.name:
                continue
            if self._facts.graph is self._editor.main:
                self.results[output.name] = made
            else:
                output.name = made
