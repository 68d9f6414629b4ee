"""MAC counters, one family of ops to a module."""

from collections.abc import Iterator
from importlib import import_module

from onnxlens.api import MacCounter, hookimpl
from onnxlens_builtin.op_tables import by_op

_FAMILIES = "attention conv einsum free gemm matmul recurrent"


@hookimpl
def onnxlens_mac_counters() -> Iterator[MacCounter]:
    from onnxlens_builtin.counters import parameters, traffic

    bytes_read = {(domain, op): read for domain, op, read in by_op(traffic.BYTES_READ)}
    logical = {(domain, op): count for domain, op, count in by_op(parameters.PARAMETERS)}
    tables = (import_module(f"{__name__}.{family}").COUNTERS for family in _FAMILIES.split())
    for domain, op_type, count in by_op(*tables):
        yield MacCounter(
            domain=domain,
            op_type=op_type,
            count=count,
            bytes_read=bytes_read.get((domain, op_type)),
            parameters=logical.get((domain, op_type)),
        )
