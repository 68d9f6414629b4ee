"""Prints, as JSON, what the importable release of ONNX Runtime can load on the CPU. generate_releases.py runs it.

The runtime lists its schemas and kernels. The rest is learnt by loading one-node models.
"""

import json
import os
from collections import defaultdict
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from itertools import count

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort
from onnx import AttributeProto, TensorProto, defs, helper

CPU = "CPUExecutionProvider"
OPEN_ENDED = 2**31 - 1
OLD_IR_VERSION = 8
OLD_OPSET = 17
FATAL_ONLY = 4
REQUIRED_ATTRIBUTES = {
    AttributeProto.INT: 1,
    AttributeProto.INTS: [1, 1],
    AttributeProto.FLOAT: 1.0,
    AttributeProto.FLOATS: [1.0],
    AttributeProto.STRING: "Relu",
}
TYPE_NAMES = {"float": "float32", "double": "float64"}
TYPE_CODES = {TYPE_NAMES.get(name.lower(), name.lower()): code for name, code in TensorProto.DataType.items()}
USUAL_TYPES = "float32", "uint8"
# By op: attributes with which it loads, and changes to those that a release may refuse.
DOUBTFUL = {
    "DFT": ({}, [{"inverse": 1, "onesided": 1}]),
    "MatMulNBits": ({"bits": 4, "block_size": 32, "K": 32}, [{"bits": 2}, {"bits": 8}]),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), ({"hidden_size": 1}, [{"layout": 1}])),
}


def load_error(nodes, inputs, opsets, ir_version=OLD_IR_VERSION):
    """Why the model does not load, or the empty string."""
    outputs = [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output]
    imports = [helper.make_opsetid(*entry) for entry in {"": OLD_OPSET, **opsets}.items()]
    graph = helper.make_graph(nodes, "probe", inputs, outputs)
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=imports)
    try:
        return worker().submit(loaded, model.SerializeToString()).result()
    except BrokenProcessPool:
        worker.cache_clear()
        return "It crashed."


@cache
def worker():
    """Another process, as some of the runtime's own ops crash on inputs of no stated shape."""
    return ProcessPoolExecutor(1)


def loaded(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = FATAL_ONLY
    try:
        ort.InferenceSession(model, options, providers=[CPU], enable_fallback=False)
    except Exception as error:  # the runtime's exceptions share no other base
        return str(error)
    return ""


def is_accepted(opsets, ir_version=OLD_IR_VERSION):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    return not load_error([helper.make_node("Abs", ["x"], ["y"])], [x], opsets, ir_version)


def newest_opset(domain):
    """None if the runtime takes any."""
    if is_accepted({domain: 1000}):
        return None
    return next(n for n in count(1 if domain else OLD_OPSET) if not is_accepted({domain: n + 1}))


def short(type_name):
    """Such as "float32" for "tensor(float)". Sequences and maps keep ONNX's spelling."""
    if not type_name.startswith("tensor"):
        return type_name
    element = type_name.removeprefix("tensor(").removesuffix(")")
    return TYPE_NAMES.get(element, element)


class Op:
    """One version of an op, which holds up to the opset `last`."""

    def __init__(self, schema, last, kernels):
        self.schema = schema
        self.last = last
        self.allowed = {
            each.type_param_str: sorted(map(short, each.allowed_type_strs)) for each in schema.type_constraints
        }
        self.kernels = [
            {key: sorted(map(short, types)) for key, types in kernel.type_constraints.items()}
            for kernel in kernels
            if self._is_served_by(*kernel.version_range)
        ]

    def _is_served_by(self, first, last):
        """A kernel with no last version serves only the version that it starts at."""
        return first <= self.schema.since_version <= (first if last == OPEN_ENDED else last)

    def described(self):
        schema = self.schema
        if schema.deprecated:
            return {"deprecated": True}
        facts = {"inputs": self._formals(schema.inputs), "outputs": self._formals(schema.outputs)}
        facts |= {"min_inputs": schema.min_input, "types": self.allowed}
        if self._checks_attributes():
            facts["attributes"] = sorted(schema.attributes)
        if self._is_standard():
            facts["expanded_at"] = self._expanded_at()
            facts["broken_at"] = list(filter(self._is_broken_at, facts["expanded_at"]))
        if schema.name in DOUBTFUL:
            facts["refused"] = self._refused(*DOUBTFUL[schema.name])
        return facts | {"kernels": self._kernels_by_constraint() + self._own_expansions()}

    def _checks_attributes(self):
        """A few ops take attributes that their schemas do not list."""
        return "Unrecognized attribute" in self._error(self.schema.since_version, unheard_of=1)

    def _formals(self, formals):
        """Each operand's constraint. The last may repeat: with one type (+), or with any (*)."""

        def mark(formal):
            if formal.option.name != "Variadic":
                return ""
            return "+" if formal.isHomogeneous else "*"

        return [short(formal.typeStr) + mark(formal) for formal in formals]

    def _kernels_by_constraint(self):
        """A kernel names a constraint, or else an operand."""
        names = {formal.name: short(formal.typeStr) for formal in (*self.schema.inputs, *self.schema.outputs)}
        return [
            {key if key in self.allowed else names.get(key, key): types for key, types in kernel.items()}
            for kernel in self.kernels
        ]

    def _is_standard(self):
        schema = self.schema
        if not defs.has(schema.name, schema.since_version, schema.domain):
            return False
        return defs.get_schema(schema.name, schema.since_version, schema.domain).since_version == schema.since_version

    def _types_without_kernel(self):
        """Of the first input. float16 is left out, as the runtime falls back on float32 for it."""
        key = self.schema.inputs[0].typeStr if self.schema.inputs else None
        served = {name for kernel in self.kernels for name in kernel.get(key, self.allowed.get(key, ()))}
        return [name for name in self.allowed.get(key, ()) if name not in {*served, "float16"} and "(" not in name]

    def _expanded_at(self):
        """The opsets at which the runtime writes the op as its function, for lack of a kernel."""
        standard = defs.get_schema(self.schema.name, self.schema.since_version, self.schema.domain)
        with_body = [*standard.function_opset_versions, *standard.context_dependent_function_opset_versions]
        if not with_body:
            return []
        lacking = self._types_without_kernel()
        opsets = range(max(min(with_body), self.schema.since_version), self.last + 1)
        return [opset for opset in opsets if not lacking or any(self._expands(opset, name) for name in lacking)]

    def _expands(self, opset, first_type):
        """A refusal that names another op comes from inside the body. Some bodies need to know a rank."""
        refusal = f"Could not find an implementation for {self.schema.name}("
        return refusal not in self._error(opset, first_type) or not self._error(opset, first_type, shape=[1, 1, 1])

    def _is_broken_at(self, opset):
        """Release 1.16 picks a body for an older opset than the model's. float16 shows it, as it has no kernel."""
        return bool(self.kernels) and "Unrecognized attribute" in self._error(opset, "float16")

    def _refused(self, usual, changes):
        opset = self.schema.since_version
        if self._error(opset, **usual):
            return []
        known = [change for change in changes if change.keys() <= self.schema.attributes.keys()]
        return [change for change in known if self._error(opset, **usual | change)]

    def _own_expansions(self):
        """The bodies of the runtime's own functions are not published, so the types that load count as kernels."""
        if self._is_standard():
            return []
        loaded = [name for name in self._types_without_kernel() if not self._error(self.schema.since_version, name)]
        return [{self.schema.inputs[0].typeStr: loaded}] if loaded else []

    def _error(self, opset, first_type=None, shape=None, **attributes):
        schema = self.schema

        def code(formal):
            allowed = self.allowed.get(formal.typeStr, [short(formal.typeStr)])
            if first_type and formal.typeStr == schema.inputs[0].typeStr:
                allowed = [first_type]
            return TYPE_CODES.get(
                next((name for name in USUAL_TYPES if name in allowed), allowed[0]), TensorProto.FLOAT
            )

        formals = schema.inputs[: max(schema.min_input, 1)]
        inputs = [helper.make_tensor_value_info(f"x{i}", code(formal), shape) for i, formal in enumerate(formals)]
        outputs = [f"y{index}" for index in range(max(schema.min_output, 1))]
        required = {a.name: REQUIRED_ATTRIBUTES.get(int(a.type)) for a in schema.attributes.values() if a.required}
        attributes = required | attributes
        node = helper.make_node(schema.name, [x.name for x in inputs], outputs, domain=schema.domain, **attributes)
        return load_error([node], inputs, {schema.domain: opset})


def described():
    listing = ort.capi._pybind_state
    kernels = defaultdict(list)
    for kernel in listing.get_all_opkernel_def():
        if kernel.provider == CPU:
            kernels[kernel.domain, kernel.op_name].append(kernel)
    schemas = defaultdict(dict)
    for schema in listing.get_all_operator_schema():
        schemas[schema.domain, schema.name][schema.since_version] = schema
    opsets = {domain: newest_opset(domain) for domain in sorted({domain for domain, _ in schemas})}
    ops = []
    for (domain, name), versions in sorted(schemas.items()):
        if domain == "com.ms.internal.nhwc":  # copies of ONNX's ops, which only other providers have kernels for
            continue
        newest = opsets[domain] or max(versions)
        for version in sorted(version for version in versions if version <= newest):
            last = min((later - 1 for later in versions if later > version), default=newest)
            op = Op(versions[version], min(last, newest), kernels[domain, name])
            ops.append({"op": f"{domain}::{name}" if domain else name, "version": version, **op.described()})
    ir_version = next(n for n in count(OLD_IR_VERSION) if not is_accepted({}, n + 1))
    return {"build": ort.__version__, "ir_version": ir_version, "opsets": opsets, "ops": ops}


if __name__ == "__main__":
    ort.set_default_logger_severity(FATAL_ONLY)
    print(json.dumps(described()))
