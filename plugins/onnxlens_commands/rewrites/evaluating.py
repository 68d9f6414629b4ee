"""onnx's own evaluator, for an original in bfloat16 or float64 that ONNX Runtime has no kernels for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from onnxlens.model.save import in_memory
from onnxlens.model.storage import Array, Model
from onnxlens.runtime.session import Session
from onnxlens.support.errors import RunError

NOTE = "the original ran in onnx's own evaluator, as ONNX Runtime cannot run its types"


class Evaluator(Session):
    """It holds all the weights in memory, and is slow."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._make = _Evaluated

    def _loadable(self) -> Any:
        return in_memory(self._model)


class _Evaluated:
    """In the child process."""

    def __init__(self, proto: ModelProto, *_: object) -> None:
        self._proto = proto
        self._evaluator: Any = None

    def run(self, feed: Mapping[str, Array]) -> dict[str, Any]:
        from onnx.reference import ReferenceEvaluator

        graph = self._proto.graph
        types = {value.name: value.type.tensor_type.elem_type for value in graph.input if value.name in feed}
        try:
            self._evaluator = self._evaluator or ReferenceEvaluator(self._proto)
            typed = {name: feed[name].astype(helper.tensor_dtype_to_np_dtype(code)) for name, code in types.items()}
            with np.errstate(all="ignore"):
                outputs = self._evaluator.run(None, typed)
        except MemoryError:
            raise
        except Exception as error:  # each of its ops raises what NumPy does
            raise RunError(f"onnx's evaluator cannot run the model: {str(error)[:200]}") from None
        return {value.name: _comparable(output) for value, output in zip(graph.output, outputs, strict=True)}


def _comparable(output: Any) -> Any:
    """NumPy does not take bfloat16 for a float."""
    return output.astype(np.float32) if str(getattr(output, "dtype", "")) == "bfloat16" else output
