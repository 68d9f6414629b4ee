"""The software adapter, on which the real WebGPU provider runs without a GPU."""

import importlib.util
import os
from ctypes.util import find_library
from pathlib import Path

import pytest

ADAPTER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")


@pytest.fixture
def software_adapter(monkeypatch):
    if not importlib.util.find_spec("onnxruntime_ep_webgpu"):
        pytest.skip("the WebGPU provider is not installed")
    if not (ADAPTER.exists() and find_library("vulkan")) and not os.environ.get("ONNXLENS_NEED_BROWSER"):
        pytest.skip("Chromium's software adapter is not installed")
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(ADAPTER))
