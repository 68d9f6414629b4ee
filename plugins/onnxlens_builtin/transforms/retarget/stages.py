"""The stages of retargeting: open functions, write new ops in old ones, lower the versions, and mend kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain

import numpy as np
from onnx import OperatorSetIdProto, TensorProto, defs

from onnxlens.api import (
    Editor,
    GraphEditor,
    ModelError,
    Obstacle,
    Release,
    TypedNode,
    Unsuitable,
    dtype_code,
    is_static,
    numpy_dtype,
    typed_nodes,
)
from onnxlens_builtin.release_bugs import ops_with_bugs
from onnxlens_builtin.transforms import functions
from onnxlens_builtin.transforms.opset import raise_opset
from onnxlens_builtin.transforms.retarget import (
    attention,
    changed_ops,
    kernels,
    new_ops,
    old_forms,
    old_opsets,
    quantization,
)
from onnxlens_builtin.transforms.retarget.bugs import avoid_bugs, meets_a_bug
from onnxlens_builtin.transforms.retarget.lowering import Lowering, Rule

_RULES: dict[str, Rule] = attention.RULES | changed_ops.RULES | new_ops.RULES | quantization.RULES
_FIRST_SUPPORTED_OPSET = 7
_OLDEST_RELEASES_OPSET = 19  # only --opset goes below it
_IR_WITH_FUNCTIONS = 8
_IR_WITH_OVERLOADS = 10
_NEEDING_A_BIAS = "1.16", "1.17", "1.18"  # their fusion of attention reads it without looking
_MAX_NODES_NAMED = 3
_MAX_REASONS = 8


def raise_old_opset(editor: Editor, release: Release) -> None:
    """No release has kernels for most ops from before opset 7."""
    nodes = (node for node in typed_nodes(editor.proto) if not node.domain)
    if editor.opset >= _FIRST_SUPPORTED_OPSET or not any(map(release.obstacle, nodes)):
        return
    try:
        raise_opset(editor, _FIRST_SUPPORTED_OPSET)
    except Unsuitable as reason:
        raise ModelError(f"{release} needs opset {_FIRST_SUPPORTED_OPSET} or later, and {reason}.") from None
    editor.refresh()


class Retargeting:
    """Raises `ModelError`, naming every node that cannot be lowered."""

    def __init__(self, editor: Editor, release: Release, is_for_runtime: bool) -> None:
        """If it is not for the runtime, only the release's versions count, and not its bugs."""
        self._editor = editor
        self._is_for_runtime = is_for_runtime
        self._release = release
        self._source = editor.opset
        self._target = min(editor.opset, release.opsets[""])
        self._ops_with_bugs = ops_with_bugs(release) if is_for_runtime else ()
        self._refused: dict[str, str] = {}
        """Why a rule gave up, by the node's name."""

    def run(self) -> None:
        if self._source > defs.onnx_opset_version():
            raise ModelError(f"The installed onnx does not know opset {self._source}. Upgrade it.")
        if not self._is_for_runtime and self._source == self._target:
            self._editor.left("the whole model", f"its opset is {self._source} already")
            return
        self._open_functions()
        self._drop_blank_inputs()
        self._avoid_bugs()
        self._lower_ops(_RULES)
        self._open_functions()  # the rules write such ops as GreaterOrEqual
        self._lower_ops(old_opsets.RULES)
        self._restate()
        self._lower_versions()
        self._mend_kernels()
        if self._release.name in _NEEDING_A_BIAS:
            self._add_biases()
        self._require_running()

    def _open_functions(self) -> None:
        """A body is rewritten where it is called, as only there are its types known. Other calls stay."""
        inlined = False
        while calls := self._calls_to_open():
            functions.inline(self._editor, calls)
            inlined = True
        if inlined or self._source > self._target or self._loses_functions:
            functions.remove_uncalled(self._editor)  # their bodies may hold ops that the lower opset lacks

    def _calls_to_open(self) -> list[tuple[GraphEditor, TypedNode]]:
        homes = _homes(self._editor)
        calls = {id(node.written): node for node in typed_nodes(self._editor.proto) if self._must_open(node)}
        return [(homes[call], node) for call, node in calls.items()]

    def _must_open(self, node: TypedNode) -> bool:
        if node.written is not node.proto:
            needs_a_look = self._has_changed(node) and (node.op in _RULES or self._target < _OLDEST_RELEASES_OPSET)
            needs_a_look |= node.op in self._ops_with_bugs and self._has_bugs_inside
            return needs_a_look or self._loses_functions or self._obstacle(node) is not None
        is_unknown = self._has_changed(node) and not changed_ops.has_old_form(node.proto, self._source, self._target)
        has_rule = node.op in _RULES or (node.op in old_opsets.RULES and self._target < _OLDEST_RELEASES_OPSET)
        return is_unknown and not has_rule and bool(node.body(""))

    @cached_property
    def _has_bugs_inside(self) -> bool:
        """Whether a node meets a bug once every function is opened, which it takes to know its shapes."""
        opened = self._editor.copy()
        functions.inline_functions(opened)
        suspects = ((graph, node) for graph, node in _own_nodes(opened) if node.op in self._ops_with_bugs)
        return any(meets_a_bug(Lowering(graph, node, self._release)) for graph, node in suspects)

    @property
    def _loses_functions(self) -> bool:
        has_overloads = any(function.overload for function in self._editor.proto.functions)
        return self._release.ir_version < (_IR_WITH_OVERLOADS if has_overloads else _IR_WITH_FUNCTIONS)

    def _has_changed(self, node: TypedNode) -> bool:
        is_standard = not node.domain and defs.has(node.op, self._source)
        return is_standard and defs.get_schema(node.op, self._source).since_version > self._target

    def _drop_blank_inputs(self) -> None:
        """Exporters list all of an op's newest inputs, even where they leave the last ones out."""
        for _, node in _own_nodes(self._editor):
            inputs = node.proto.input
            if inputs[-1:] == [""] and self._obstacle(node):
                while inputs[-1:] == [""]:
                    inputs.pop()
                self._editor.changed(f"blank inputs of {node.op} dropped")

    def _avoid_bugs(self) -> None:
        for graph, node in _own_nodes(self._editor):
            if node.op in self._ops_with_bugs:
                self._apply(avoid_bugs, graph, node)

    def _lower_ops(self, rules: Mapping[str, Rule]) -> None:
        for graph, node in self._changed_nodes():
            if node.op not in old_opsets.RULES:  # whose rules read what is new
                changed_ops.drop_new_defaults(node.proto, self._source, self._target)
            if node.op in rules:
                self._apply(rules[node.op], graph, node)

    def _restate(self) -> None:
        """Shapes are worked out first, as no rule for them reads a node in a form of another opset."""
        self._editor.refresh()
        nodes = self._changed_nodes()
        for graph, node in nodes:
            graph.tensor(node.proto.output[0])
        for graph, node in nodes:
            if node.name not in self._refused:
                self._apply(old_forms.restate, graph, node)
        for graph in self._editor.graphs():
            old_forms.restate_constants(graph, self._target)

    def _changed_nodes(self) -> list[tuple[GraphEditor, TypedNode]]:
        return [(graph, node) for graph, node in _own_nodes(self._editor) if self._has_changed(node)]

    def _lower_versions(self) -> None:
        proto = self._editor.proto
        for entry in proto.opset_import:
            if (opset := self._allowed(entry)) < entry.version:
                self._editor.changed(f"{entry.domain} opset lowered from {entry.version} to {opset}".lstrip())
                entry.version = opset
        for entry in (entry for function in proto.functions for entry in function.opset_import):
            entry.version = self._allowed(entry)
        if proto.ir_version > self._release.ir_version:
            self._editor.changed(f"IR version lowered from {proto.ir_version} to {self._release.ir_version}")
            proto.ir_version = self._release.ir_version
        self._editor.refresh()

    def _allowed(self, entry: OperatorSetIdProto) -> int:
        domain = "" if entry.domain == "ai.onnx" else entry.domain
        return min(entry.version, self._release.opsets.get(domain, entry.version))

    def _mend_kernels(self) -> None:
        """First by writing an op in others, and then by Casts, which those others may need too."""
        for _ in range(2):  # a Relu becomes a Max, which an old opset lacks too
            for graph, node in self._lacking_kernels():
                if rule := (_RULES | kernels.RULES).get(node.op):
                    self._apply(rule, graph, node)
        for graph, node in self._lacking_kernels():
            kernels.cast_around(graph, node, self._release)

    def _add_biases(self) -> None:
        for graph, node in _own_nodes(self._editor):
            if node.op == "LayerNormalization" and not any(node.proto.input[2:]):
                x, scale = node.proto.input[:2]
                tensor = graph.tensor(scale)
                if tensor.shape is not None and is_static(tensor.shape):
                    zeros = np.zeros(tuple(map(int, tensor.shape)), numpy_dtype(tensor.dtype))
                    graph.set_inputs(node.proto, [x, scale, graph.add_constant(f"{scale}_bias", zeros)])
                    self._editor.changed("LayerNormalization given a bias of zeros, which the release needs")

    def _lacking_kernels(self) -> Iterator[tuple[GraphEditor, TypedNode]]:
        for graph, node in _own_nodes(self._editor):
            obstacle = self._release.obstacle(node)
            if obstacle and obstacle.kind == "no-kernel" and node.name not in self._refused:
                yield graph, node

    def _apply(self, rule: Rule, graph: GraphEditor, node: TypedNode) -> None:
        if not graph.owns(node.proto):  # only a node that a rule has replaced needed it
            return
        draft = Lowering(graph, node, self._release)
        try:
            if what := rule(draft):
                if graph.owns(node.proto):
                    draft.commit()
                self._editor.changed(what)
        except Unsuitable as reason:
            self._refused[node.name] = f"{node.op} cannot be lowered, as {reason}"

    def _require_running(self) -> None:
        nodes = defaultdict(list)
        for name, reason in self._refused.items():
            nodes[reason].append(name)
        for node in typed_nodes(self._editor.proto):
            if self._is_custom(node):
                self._editor.left(node.name, f"the app must bring the op {node.op}, which the runtime lacks")
            elif node.domain == "com.microsoft" and not self._is_for_runtime:
                self._editor.left(node.name, f"{node.op} is ONNX Runtime's own op, which other tools may lack")
            elif node.name not in self._refused and (obstacle := self._release.obstacle(node)):
                nodes[obstacle.reason if self._is_for_runtime else _as_of_the_opset(node, obstacle)].append(node.name)
        nodes.pop("", None)
        if nodes:
            reasons = [f"{reason} (at {_listed(list(map(repr, names)), ', ')})" for reason, names in nodes.items()]
            told = _listed(reasons, "; ", _MAX_REASONS)
            aim = f"{self._release} run the model" if self._is_for_runtime else f"the model fit opset {self._target}"
            raise ModelError(f"Nothing was written, as no exact rewrite makes {aim}: {told}.")

    def _is_custom(self, node: TypedNode) -> bool:
        return node.domain not in self._release.opsets and not defs.has(node.proto.op_type, node.domain)

    def _obstacle(self, node: TypedNode) -> Obstacle | None:
        return None if self._is_custom(node) else self._release.obstacle(node)


def _homes(editor: Editor) -> dict[int, GraphEditor]:
    return {id(node): graph for graph in editor.graphs() for node in graph.nodes()}


def _own_nodes(editor: Editor) -> list[tuple[GraphEditor, TypedNode]]:
    """Those that are not inside functions."""
    homes = _homes(editor)
    return [(homes[id(node.proto)], node) for node in typed_nodes(editor.proto) if node.written is node.proto]


def _as_of_the_opset(node: TypedNode, obstacle: Obstacle) -> str:
    """Empty if the opset allows the node, and only the runtime lacks a kernel for it."""
    if obstacle.kind != "no-kernel":
        return obstacle.reason
    schema = defs.get_schema(node.proto.op_type, node.opsets[node.domain], node.domain)
    operands = chain(zip(schema.inputs, node.inputs, strict=False), zip(schema.outputs, node.outputs, strict=False))
    for formal, dtype in operands:
        spelt = f"tensor({TensorProto.DataType.Name(dtype_code(dtype)).lower()})" if dtype_code(dtype) else dtype
        if dtype and spelt not in formal.types:
            return f"its {node.op} does not take {dtype}"
    return ""


def _listed(items: list[str], separator: str, limit: int = _MAX_NODES_NAMED) -> str:
    rest = [f"and {len(items) - limit:,} more"] if items[limit:] else []
    return separator.join([*items[:limit], *rest])
