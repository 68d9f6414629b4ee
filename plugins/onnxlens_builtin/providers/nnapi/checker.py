"""NNAPI's rules that hold for every op."""

from __future__ import annotations

from collections.abc import Iterator

from onnxlens.api import EpChecker, Group, OfferedNode, qdq_units
from onnxlens_builtin.providers import common
from onnxlens_builtin.providers.nnapi import predicates, quantization
from onnxlens_builtin.providers.nnapi.options import NnapiOptions
from onnxlens_builtin.providers.tables import read_table


def checker() -> EpChecker:
    table = read_table("nnapi", predicates)

    def check(node: OfferedNode, options: NnapiOptions) -> str | None:
        newest = 28 if options.ort_version >= (1, 32) else 26  # that the layout pass takes
        if not options.use_nchw and not 7 <= node.opsets[""] <= newest:
            return f"without use_nchw, the model's opset must be from 7 to {newest}"
        if quantized := quantization.as_quantized(node):
            return quantized.unsupported() or table.check(quantized.as_float(), options) or quantized.failure(options)
        return table.check(node, options)

    def stop_ops(options: NnapiOptions) -> tuple[str, ...]:
        return table.stop_ops if options.partitioning_stop_ops is None else options.partitioning_stop_ops

    def notes(options: NnapiOptions) -> Iterator[str]:
        yield from table.notes
        if not options.use_nchw:
            yield "The layout pass, which adds Transposes and partitions again, is not simulated."

    return table.checker(
        options=NnapiOptions,
        check=check,
        units=qdq_units,
        stop_ops=stop_ops,
        drop_group=_drop_group,
        warnings=lambda group, options: [*_risks(group), *table.caveats(group, options)],
        load_failures=_load_failures,
        notes=notes,
    )


def _drop_group(group: Group, options: NnapiOptions) -> str | None:
    if len(group.nodes) == 1 and group.nodes[0].op_type in ("Flatten", "Identity", "Reshape"):
        return "alone in its group, it is not worth a partition"
    return common.unless(not all(operand.constant for operand in group.inputs), "its group reads only constants")


def _load_failures(group: Group, options: NnapiOptions) -> Iterator[str]:
    for node in group.nodes:
        if node.op_type == "Split" and node.version >= 18 and node.input(1):
            yield "from opset 18, a Split needs num_outputs and not sizes"
        if node.op_type == "Gemm" and node.unit[1:] and node.unit[-1].op_type != "QuantizeLinear":
            yield "a quantized Gemm needs a QuantizeLinear after it"


def _risks(group: Group) -> Iterator[str]:
    for node in group.nodes:
        if node.op_type == "Resize" and node.input(3) and common.shape_of(node.input(2)) == (0,):
            yield "the model may fail to load: a Resize with sizes names empty scales, which are read out of bounds"
