"""Writes the WebGPU tables from the real provider's list of kernels. It needs a GPU or a software adapter.

The list gives ops, versions and types. Which operands a kernel keeps on the CPU is learnt by loading one-node models.
Usage: python supported_ops/generate_webgpu.py [FOLDER]
"""

import json
import os
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu
from onnx import AttributeProto, TensorProto, helper

DOMAINS = "", "com.microsoft"
CHANNELS_LAST = "com.ms.internal.nhwc"
OPEN_ENDED = 2**31 - 1
TYPE_NAMES = {"float": "float32", "double": "float64"}
REQUIRED_ATTRIBUTES = {
    AttributeProto.INT: 1,
    AttributeProto.INTS: [1, 1],
    AttributeProto.FLOAT: 1.0,
    AttributeProto.STRING: "Relu",
}
# What the list cannot show: conditions in the provider's source, and ops that a one-node model does not reach.
BY_HAND = {
    "com.microsoft::Attention": {"require": ["plain_attention"]},
    "com.microsoft::MatMulBnb4": {"attributes": {"transB": [1]}},
    "If": {"cpu_inputs": [0]},
}
NOTE = "These rules were compared with version {} of the provider on a software adapter, and not with a GPU."


class Kernels:
    """The kernels of one op."""

    def __init__(self, domain, op_type, definitions, schemas):
        self.domain, self.op_type, self._definitions = domain, op_type, definitions
        self.name = f"{domain}::{op_type}" if domain else op_type
        # A kernel with no last version serves only the version that it starts at.
        ranges = [definition.version_range for definition in definitions]
        self.first = min(first for first, _ in ranges)
        self.last = max(first if last == OPEN_ENDED else last for first, last in ranges)
        self._schema = max((s for s in schemas if s.since_version <= self.last), key=lambda s: s.since_version)
        self._oldest = min(schema.since_version for schema in schemas)

    def types(self, formal):
        """What any version takes. A constraint goes by a type's name, or by the operand's own."""
        constraints = (definition.type_constraints for definition in self._definitions)
        listed = (name for each in constraints for key in (formal.typeStr, formal.name) for name in each.get(key, ()))
        return sorted({name.removeprefix("tensor(").removesuffix(")") for name in listed if name.startswith("tensor")})

    def rule(self):
        rule = {"min_version": self.first} if self.first > self._oldest else {}
        rule["max_version"] = self.last
        constrained = set()
        for side in "inputs", "outputs":
            for index, formal in enumerate(getattr(self._schema, side)):
                if formal.typeStr not in constrained and (types := self.types(formal)):
                    constrained.add(formal.typeStr)
                    rule.setdefault(side, {})[index] = {"types": sorted(TYPE_NAMES.get(t, t) for t in types)}
        if self.op_type == "If":  # its outputs may be sequences, whose types we do not hold
            del rule["outputs"]
        return rule | self.cpu_operands() | BY_HAND.get(self.name, {})

    def cpu_operands(self):
        session = self.load()
        if session is None:
            print(f"{self.name}: no one-node model loads, so its operands are taken to be on the GPU", file=sys.stderr)
            return {}
        sides = {"cpu_inputs": session.get_input_memory_infos(), "cpu_outputs": session.get_output_memory_infos()}
        found = {key: [i for i, place in enumerate(places) if place.name == "Cpu"] for key, places in sides.items()}
        return {key: indices for key, indices in found.items() if indices}

    def int64_rule(self):
        """The rule's types with int64 added, if the option makes the provider take that."""
        index = 1 if self.op_type == "Where" else 0
        data = self._schema.inputs[index]
        if not self.types(data) or "tensor(int64)" not in data.types or "int64" in self.types(data):
            return {}
        if self.load({data.typeStr: "int64"}, enableInt64="1") is None:
            return {}
        return {"inputs": {index: {"types": sorted([*self.rule()["inputs"][index]["types"], "int64"])}}}

    def load(self, types=None, **options):
        """A session in which the provider runs this op alone, on inputs of no stated shape. None if there is none."""
        for count in range(len(self._schema.inputs), max(self._schema.min_input, 1) - 1, -1):
            if session := on_gpu(self._model(count, types or {}), options):
                return session
        return None

    def _model(self, input_count, types):
        def code(formal):
            allowed = self.types(formal) or sorted(name[7:-1] for name in formal.types if name.startswith("tensor"))
            name = types.get(formal.typeStr) or ("float" if "float" in allowed else allowed[0])
            return getattr(TensorProto, name.upper())

        inputs = [
            helper.make_tensor_value_info(f"x{index}", code(formal), None)
            for index, formal in enumerate(self._schema.inputs[:input_count])
        ]
        outputs = [f"y{index}" for index in range(max(self._schema.min_output, 1))]
        wanted = (a for a in self._schema.attributes.values() if a.required or a.name == "hidden_size")
        attributes = {a.name: REQUIRED_ATTRIBUTES.get(int(a.type)) for a in wanted}
        node = helper.make_node(self.op_type, [x.name for x in inputs], outputs, domain=self.domain, **attributes)
        graph = helper.make_graph([node], "probe", inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
        opsets = {"": 21, self.domain: self._schema.since_version}
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def on_gpu(model, options):
    settings = ort.SessionOptions()
    settings.graph_optimization_level, settings.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == webgpu.get_ep_name()]
    settings.add_provider_for_devices(devices[:1], {"preferredLayout": "NCHW", **options})
    try:
        session = ort.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)
    except Exception:  # the runtime's exceptions share no other base
        return None
    owners = [part.ep_name for part in session.get_provider_graph_assignment_info()]
    return session if owners == [webgpu.get_ep_name()] else None


def kernel_definitions():
    return ort.capi._pybind_state.get_registered_ep_kernel_defs(webgpu.get_ep_name())


def all_kernels():
    definitions, schemas = defaultdict(list), defaultdict(list)
    for definition in kernel_definitions():
        if definition.domain in DOMAINS and not definition.op_name.startswith("Memcpy"):
            definitions[definition.domain, definition.op_name].append(definition)
    if not definitions:
        sys.exit("The WebGPU provider lists no kernels here. See docs/partition.md for a software adapter.")
    for schema in ort.capi._pybind_state.get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    return [Kernels(*op, definitions[op], schemas[op]) for op in sorted(definitions) if op in schemas]


def inline(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{ " + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + " }"


def table_text(top, rules):
    heading = "# Written by supported_ops/generate_webgpu.py. Change that, and not this."
    settings = (f"{key} = {inline(value)}" for key, value in {"format": 1, "check_names": False, **top}.items())
    rows = (f"{json.dumps(name)} = {inline(rule)}" for name, rule in rules.items() if rule)
    return "\n".join([heading, *settings, "", "[ops]", *rows, ""])


def main(folder):
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library(webgpu.get_ep_name(), webgpu.get_library_path())
    kernels = all_kernels()
    top = {
        "summary": "ONNX Runtime's WebGPU provider, native or in a browser.",
        "notes": [NOTE.format(version("onnxruntime-ep-webgpu"))],
        "node_by_node": True,
        "subgraphs": True,
        "channels_last": sorted({each.op_name for each in kernel_definitions() if each.domain == CHANNELS_LAST}),
    }
    (folder / "webgpu.toml").write_text(table_text(top, {each.name: each.rule() for each in kernels}))
    with_int64 = {each.name: each.int64_rule() for each in kernels}
    (folder / "webgpu-int64.toml").write_text(table_text({"extends": "webgpu.toml"}, with_int64))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("onnxlens_supported_ops"))
