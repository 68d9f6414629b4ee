"""Shape rules, one family of ops to a module."""

from collections.abc import Iterator
from importlib import import_module

from onnxlens.api import AxisRoles, ShapeRule, hookimpl
from onnxlens_builtin.op_tables import by_op
from onnxlens_builtin.runtime_ops import if_understood
from onnxlens_builtin.shapes.axis_names import AXIS_ROLES

_FAMILIES = (
    "attention classical compiled elementwise generation generators indexing layout matmul normalization quantization "
    "recurrent reduction resize selection sequences windows"
)


@hookimpl
def onnxlens_shape_rules() -> Iterator[ShapeRule]:
    tables = (import_module(f"{__name__}.{family}").RULES for family in _FAMILIES.split())
    for domain, op_type, infer in by_op(*tables):
        yield ShapeRule(domain=domain, op_type=op_type, infer=if_understood(domain, op_type, infer))


@hookimpl
def onnxlens_axis_roles() -> Iterator[AxisRoles]:
    yield AXIS_ROLES
