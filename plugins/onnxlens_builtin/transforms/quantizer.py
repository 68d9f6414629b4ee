"""Calls to ONNX Runtime's quantizers. They run in a child process, so the imports are late."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

_OPTIONS = {"DefaultTensorType": onnx.TensorProto.FLOAT}  # for values that onnx's inference does not reach
# With all 8 bits, products saturate on x86 processors without VNNI, so accuracy would differ from machine to machine.
_WEIGHTS = {"per_channel": True, "reduce_range": True}


def _is_large(source: Path) -> bool:
    return sum(file.stat().st_size for file in source.parent.iterdir()) > 2**30


def dynamic(source: Path, target: Path, nodes: Sequence[str], others: Sequence[str]) -> None:
    """int8 weights with a scale for each channel. Activations are quantized as the model runs."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        source,
        target,
        op_types_to_quantize=["Gather", "LSTM", "MatMul"],
        nodes_to_quantize=[*nodes, *(f"{name}_MatMul" for name in nodes)],  # it renames a Gemm
        **_WEIGHTS,
        use_external_data_format=_is_large(source),
        extra_options={**_OPTIONS, "EnableSubgraph": True},
    )


class _Reader:
    def __init__(self, samples: Sequence[Mapping[str, Any]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, Any] | None:
        return next(self._samples, None)


def static(source: Path, target: Path, nodes: Sequence[str], samples: Sequence[Mapping[str, Any]]) -> None:
    """QDQ form: int8 weights for each channel, and uint8 activations over the range that the samples reach."""
    from onnxruntime.quantization import QuantType, quantize_static

    graph = onnx.load(source, load_external_data=False).graph
    chosen = set(nodes)
    quantize_static(
        source,
        target,
        _Reader(samples),
        op_types_to_quantize=sorted({node.op_type for node in graph.node if node.name in chosen}),
        nodes_to_quantize=list(nodes),
        **_WEIGHTS,
        activation_type=QuantType.QUInt8,
        use_external_data_format=_is_large(source),
        extra_options=_OPTIONS,
    )


def in_blocks(source: Path, target: Path, nodes: Sequence[str], others: Sequence[str]) -> None:
    """MatMulNBits, with a scale and a zero point for each 32 weights."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model, chosen = onnx.load(source), set(nodes)
    left = [node.name for node in model.graph.node if node.name not in chosen]
    converter = MatMulNBitsQuantizer(model, block_size=32, nodes_to_exclude=[*left, *others])
    converter.process()
    converter.model.save_model_to_file(str(target), _is_large(source))
