"""EPContext, whose outputs have only the shapes that the file declares."""

from onnxlens_builtin.counters.compiled import refuse_compiled
from onnxlens_builtin.op_tables import microsoft
from onnxlens_builtin.shapes.common import Rules

RULES: Rules = {microsoft("EPContext"): refuse_compiled}
