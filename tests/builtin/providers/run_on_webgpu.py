"""Runs each model that is named on zeros, on the real provider, and prints its error or null. One process serves all."""

import json
import sys

import numpy as np
import onnx
import onnxruntime_ep_webgpu as webgpu

from onnxlens.runtime.hosted import onnxruntime

ort = onnxruntime()


def zeros(value):
    declared = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    return np.zeros([axis.dim_value for axis in declared.shape.dim], dtype)


def failure(path):
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == webgpu.get_ep_name()]
    settings.add_provider_for_devices(devices[:1], {})
    try:
        session = ort.InferenceSession(path, settings, enable_fallback=False)
        session.run(None, {value.name: zeros(value) for value in onnx.load(path).graph.input})
    except Exception as error:  # the runtime's exceptions share no other base
        return str(error)
    assert {part.ep_name for part in session.get_provider_graph_assignment_info()} == {webgpu.get_ep_name()}, path
    return None


if __name__ == "__main__":
    ort.register_execution_provider_library(webgpu.get_ep_name(), webgpu.get_library_path())
    print(json.dumps(list(map(failure, sys.argv[1:]))))
