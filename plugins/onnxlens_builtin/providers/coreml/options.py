"""The options of the CoreML provider."""

from dataclasses import dataclass
from typing import Literal

from onnxlens_builtin.providers import common


@dataclass(frozen=True)
class CoreMLOptions:
    require_static_input_shapes: bool = False
    enable_on_subgraphs: bool = False
    ml_compute_units: Literal["ALL", "CPUOnly", "CPUAndGPU", "CPUAndNeuralEngine"] = "ALL"
    """Accepted as ONNX Runtime accepts it; it has no effect on partitions."""
    coreml_version: int = 8
    """5 is iOS 15 and macOS 12; 8 is iOS 18 and macOS 15."""
    ort_version: tuple[int, ...] = common.NEWEST_KNOWN_RELEASE
