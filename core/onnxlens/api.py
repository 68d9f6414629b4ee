"""All that a plugin may import."""

from typing import TYPE_CHECKING

from onnxlens._lazy import lazy_exports

if TYPE_CHECKING:
    from onnxlens.errors import SizeError as SizeError
    from onnxlens.errors import Unknown as Unknown
    from onnxlens.errors import UsageError as UsageError
    from onnxlens.hookspecs import hookimpl as hookimpl
    from onnxlens.model.dtypes import dtype_code as dtype_code
    from onnxlens.model.dtypes import dtype_name as dtype_name
    from onnxlens.model.dtypes import is_float as is_float
    from onnxlens.model.dtypes import numpy_dtype as numpy_dtype
    from onnxlens.model.edit import Editor as Editor
    from onnxlens.model.edit import GraphEditor as GraphEditor
    from onnxlens.model.storage import Array as Array
    from onnxlens.providers.offer import Group as Group
    from onnxlens.providers.offer import OfferedNode as OfferedNode
    from onnxlens.providers.offer import Operand as Operand
    from onnxlens.providers.table import ProviderTable as ProviderTable
    from onnxlens.records import EpChecker as EpChecker
    from onnxlens.records import Formatter as Formatter
    from onnxlens.records import MacCounter as MacCounter
    from onnxlens.records import ShapeRule as ShapeRule
    from onnxlens.records import Transform as Transform
    from onnxlens.reporting import Cell as Cell
    from onnxlens.reporting import Note as Note
    from onnxlens.reporting import Report as Report
    from onnxlens.reporting import Table as Table
    from onnxlens.shapes.dims import Dim as Dim
    from onnxlens.shapes.dims import Shape as Shape
    from onnxlens.shapes.dims import ceil_div as ceil_div
    from onnxlens.shapes.dims import floor_div as floor_div
    from onnxlens.shapes.dims import is_static as is_static
    from onnxlens.shapes.dims import maximum as maximum
    from onnxlens.shapes.dims import minimum as minimum
    from onnxlens.shapes.dims import product as product
    from onnxlens.shapes.node_view import NodeView as NodeView
    from onnxlens.shapes.tensor import Tensor as Tensor
    from onnxlens.text import printable as printable
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        {
            "errors": "SizeError Unknown UsageError",
            "hookspecs": "hookimpl",
            "model.dtypes": "dtype_code dtype_name is_float numpy_dtype",
            "model.edit": "Editor GraphEditor",
            "model.storage": "Array",
            "providers.offer": "Group OfferedNode Operand",
            "providers.table": "ProviderTable",
            "records": "EpChecker Formatter MacCounter ShapeRule Transform",
            "reporting": "Cell Note Report Table",
            "shapes.dims": "Dim Shape ceil_div floor_div is_static maximum minimum product",
            "shapes.node_view": "NodeView",
            "shapes.tensor": "Tensor",
            "text": "printable",
        },
    )
