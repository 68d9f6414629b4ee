"""CoreML's rules that hold for every op."""

from __future__ import annotations

from collections.abc import Iterator

from onnxlens.api import EpChecker, Group, OfferedNode, Operand
from onnxlens_builtin.providers.coreml import predicates, resampling
from onnxlens_builtin.providers.coreml.options import CoreMLOptions
from onnxlens_builtin.providers.tables import read_table

_BOUNDARY_TYPES = ("float32", "float16", "int32", "int64")


def checker(name: str) -> EpChecker:
    table = read_table(name, predicates, resampling)

    def check(node: OfferedNode, options: CoreMLOptions) -> str | None:
        oldest = 5 if options.ort_version >= (1, 22) or name.endswith("mlprogram") else 3
        if options.coreml_version < oldest:
            return f"needs coreml_version {oldest} or more"
        if node.depth and not options.enable_on_subgraphs:
            return "it is inside an If, Loop or Scan; see the option enable_on_subgraphs"
        return table.check(node, options)

    def drop_group(group: Group, options: CoreMLOptions) -> str | None:
        return table.drop_group(group, options) if options.ort_version >= (1, 27) else None

    def notes(options: CoreMLOptions) -> Iterator[str]:
        yield from table.notes
        if options.ort_version in ((1, 26), (1, 27)):
            yield "Several rules changed around this release; each is applied from the last in which it may have."

    return table.checker(
        options=CoreMLOptions,
        check=check,
        drop_group=drop_group,
        warnings=lambda group, options: [*_risks(group), *table.caveats(group, options)],
        load_failures=_load_failures,
        notes=notes,
    )


def _load_failures(group: Group, options: CoreMLOptions) -> Iterator[str]:
    if any(operand.shape is None for operand in _boundary(group)):
        yield "a partition has an input or output of unknown rank"


def _boundary(group: Group) -> list[Operand]:
    return [operand for operand in (*group.inputs, *group.outputs) if not operand.stored]


def _risks(group: Group) -> Iterator[str]:
    for dtype in sorted({operand.dtype for operand in _boundary(group) if operand.dtype}.difference(_BOUNDARY_TYPES)):
        yield f"the model may fail to load: a partition has an input or output of type {dtype}"
    transposed = (node for node in group.nodes if node.op_type == "ConvTranspose")
    if any(node.attr("auto_pad") == "NOTSET" and not node.attr("pads") for node in transposed):
        yield "ONNX Runtime's handling of a ConvTranspose without `pads` is undefined; give it explicit zeros"
