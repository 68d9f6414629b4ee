"""MAC counters, one family of ops to a module."""

from collections.abc import Iterator
from importlib import import_module

from onnxlens.api import MacCounter, hookimpl
from onnxlens_builtin.op_tables import by_op
from onnxlens_builtin.runtime_ops import if_understood

_FAMILIES = "attention classical compiled conv einsum experts free gemm matmul recurrent"


@hookimpl
def onnxlens_mac_counters() -> Iterator[MacCounter]:
    from onnxlens_builtin.counters import classical, compiled, parameters, traffic

    bytes_read = {(domain, op): read for domain, op, read in by_op(traffic.BYTES_READ)}
    logical = {(domain, op): count for domain, op, count in by_op(parameters.PARAMETERS)}
    held = {
        (domain, op): names.split()
        for domain, op, names in by_op(classical.WEIGHT_ATTRIBUTES, compiled.WEIGHT_ATTRIBUTES)
    }
    files = {(domain, op): names for domain, op, names in by_op(compiled.SIDE_FILES)}
    tables = (import_module(f"{__name__}.{family}").COUNTERS for family in _FAMILIES.split())
    for domain, op_type, count in by_op(*tables):
        yield MacCounter(
            domain=domain,
            op_type=op_type,
            count=if_understood(domain, op_type, count),
            bytes_read=bytes_read.get((domain, op_type)),
            parameters=logical.get((domain, op_type)),
            weight_attributes=tuple(held.get((domain, op_type), ())),
            side_files=files.get((domain, op_type)),
        )
