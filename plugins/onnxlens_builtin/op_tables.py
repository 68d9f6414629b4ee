"""Tables keyed by op names: several to a key, with spaces between, and `domain::` before any that need it."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")

ML = "ai.onnx.ml"
NCHWC = "com.microsoft.nchwc"
"""What ONNX Runtime saves after optimising for a CPU: channels in blocks."""
NHWC = "com.ms.internal.nhwc"
"""What it saves for a provider that wants channels last."""

REDUCTIONS = """
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
"""


def microsoft(names: str) -> str:
    return in_domain("com.microsoft", names)


def in_domain(domain: str, names: str) -> str:
    return "".join(f" {domain}::{name} " for name in names.split())


def by_op(*tables: Mapping[str, T]) -> Iterator[tuple[str, str, T]]:
    """Each op's domain and type, with its entry."""
    for table in tables:
        for names, entry in table.items():
            for name in names.split():
                domain, _, op_type = name.rpartition("::")
                yield domain, op_type, entry
