"""All that a plugin may import."""

from onnxlens.algebra.dims import ceil_div, floor_div, is_static, maximum, minimum, product, total
from onnxlens.algebra.types import Dim, Shape
from onnxlens.costs.counter import MacCounter
from onnxlens.costs.latency import LatencyModel, Work
from onnxlens.editing.editor import Editor, GraphEditor
from onnxlens.editing.runs import Accuracy, Runs
from onnxlens.editing.transform import Transform
from onnxlens.hookspecs import hookimpl
from onnxlens.model.dtypes import dtype_code, dtype_name, is_float, numpy_dtype
from onnxlens.model.storage import Array
from onnxlens.providers.checker import EpChecker
from onnxlens.providers.offer import Group, OfferedNode, Operand
from onnxlens.reporting.analysis import Analysis, AnalysisReport
from onnxlens.reporting.figures import amount_cell
from onnxlens.reporting.report import Formatter, Report
from onnxlens.reporting.sections import Cell, Note, Table
from onnxlens.runtime.placement import Placement
from onnxlens.shapes.node_view import NodeView
from onnxlens.shapes.rule import ShapeRule
from onnxlens.shapes.tensor import Tensor
from onnxlens.support.errors import RunError, SizeError, Unknown, UsageError
from onnxlens.support.text import printable
from onnxlens_commands.analyse.command import CostModel
from onnxlens_commands.providers.qdq import Quantized, qdq_units
from onnxlens_commands.providers.table import ProviderTable

__all__ = [
    "Accuracy",
    "Analysis",
    "AnalysisReport",
    "Array",
    "Cell",
    "CostModel",
    "Dim",
    "Editor",
    "EpChecker",
    "Formatter",
    "GraphEditor",
    "Group",
    "LatencyModel",
    "MacCounter",
    "NodeView",
    "Note",
    "OfferedNode",
    "Operand",
    "Placement",
    "ProviderTable",
    "Quantized",
    "Report",
    "RunError",
    "Runs",
    "Shape",
    "ShapeRule",
    "SizeError",
    "Table",
    "Tensor",
    "Transform",
    "Unknown",
    "UsageError",
    "Work",
    "amount_cell",
    "ceil_div",
    "dtype_code",
    "dtype_name",
    "floor_div",
    "hookimpl",
    "is_float",
    "is_static",
    "maximum",
    "minimum",
    "numpy_dtype",
    "printable",
    "product",
    "qdq_units",
    "total",
]  # fmt: skip
