"""Running float16 as float16.

The CPU provider has few float16 kernels. It widens the other nodes, and hands float32 from one to the next, which hides
overflow and lost digits. Two Identity nodes after a node make it store the value in its own type. One alone is
widened too.
"""

from __future__ import annotations

from onnx import GraphProto, NodeProto, TensorProto, helper

from onnxlens.model.flatten import flattened
from onnxlens.model.graph import Graph
from onnxlens.model.protos import dense_tensors, replace_nodes, subgraphs
from onnxlens.model.storage import Model
from onnxlens.model.view import ModelView
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from onnxlens_commands.judge.saturation import as_on_target
from onnxlens_commands.judge.seeding import seeded

_MAX_PACKED_BYTES = 1 << 30
_GIVE_NO_TENSOR = ("Sequence", "SplitToSequence", "Optional", "ZipMap", "Identity")


def needs_rounding(view: ModelView) -> bool:
    """Whether the model has float16 values, and is to run on the CPU."""
    return not view.model.run_settings.provider and has_float16(view)


def has_float16(view: ModelView) -> bool:
    """In a weight, an input or a Cast."""
    proto = view.model.proto
    types = {a.i for node in view.graph.all_nodes() for a in node.proto.attribute if a.name == "to"}
    types |= {value.type.tensor_type.elem_type for value in proto.graph.input}
    types |= {tensor.data_type for tensor in dense_tensors(proto)}
    return TensorProto.FLOAT16 in types


def judged_session(view: ModelView) -> Session:
    """The model as its accuracy is judged: as deployed, or with every float16 value rounded."""
    return Session(*judged_form(view))


def judged_form(view: ModelView, on_cpu: bool = False) -> tuple[Model, Setup]:
    """What such a session is made of. `on_cpu` leaves float16 as the CPU provider runs it."""
    if needs_rounding(view) and not on_cpu:
        return as_on_target(view, seeded(flattened(view, _round_values))), Setup("DISABLE_ALL")
    return deployed_form(view, packed=is_worth_packing(view))


def is_worth_packing(view: ModelView) -> bool:
    """For a session that runs many samples. Packed weights are three times as quick on short ones, and take room."""
    return view.model_bytes <= _MAX_PACKED_BYTES


def deployed_form(view: ModelView, packed: bool = False) -> tuple[Model, Setup]:
    """With the runtime's default optimisation, on the user's provider."""
    setup = Setup("ENABLE_ALL", provider=view.model.run_settings.provider, deployed=packed)
    return as_on_target(view, seeded(view.model)), setup


def _round_values(graph: Graph, proto: GraphProto) -> None:
    nodes: list[NodeProto] = []
    for node in proto.node:
        nodes.append(node)
        if node.op_type.startswith(_GIVE_NO_TENSOR) or subgraphs(node):
            continue
        for index, name in enumerate(node.output):
            if name:
                node.output[index] = f"{name}/onnxlens_made"
                nodes.append(helper.make_node("Identity", [node.output[index]], [f"{name}/onnxlens_rounded"]))
                nodes.append(helper.make_node("Identity", nodes[-1].output, [name]))
    replace_nodes(proto, nodes)
