"""WebGPU: the generated tables, and the conditions that they cannot state."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from onnxlens.api import EpChecker, OfferedNode
from onnxlens_builtin.providers.common import unless
from onnxlens_builtin.providers.tables import read_table
from onnxlens_builtin.providers.webgpu_failures import device_warnings, run_failure

_MASK_INPUT = 3
_CACHE_INPUTS = {4: "past", 6: "past_sequence_length"}


@dataclass(frozen=True)
class WebGpuOptions:
    enable_int64: bool = False
    ort_version: tuple[int, ...] = ()


def plain_attention(node: OfferedNode, options: WebGpuOptions) -> str | None:
    if node.input(_MASK_INPUT):  # MultiHeadAttention's own key_padding_mask is taken, and then fails
        return "the input mask_index is not supported; give the mask as attention_bias instead"
    for index, name in _CACHE_INPUTS.items():
        if node.input(index):
            return f"the input {name} is not supported; fuse to MultiHeadAttention instead"
    return unless(not any(node.outputs[1:]) and not node.attr("past_present_share_buffer"), "it may keep no cache")


def checker() -> EpChecker:
    table, with_int64 = (read_table(name, sys.modules[__name__]) for name in ("webgpu", "webgpu-int64"))

    def check(node: OfferedNode, options: WebGpuOptions) -> str | None:
        reason = (with_int64 if options.enable_int64 else table).check(node, options)
        if reason and not with_int64.check(node, options):
            return "int64 runs on the GPU only with --ep-option enable_int64=1"
        return reason

    return table.checker(options=WebGpuOptions, check=check, run_failure=run_failure, warnings=device_warnings)
