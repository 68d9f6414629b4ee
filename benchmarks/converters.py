"""The other tools. Each turns `export/model.onnx` into `made/model.onnx`, and may calibrate on `feeds()`."""

import os
import subprocess
import sys
from itertools import islice
from types import SimpleNamespace

import onnx
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static

CALIBRATED = 300  # runs, which is NNCF's default


def calibration_set(model, feeds):
    names = [value.name for value in model.graph.input]
    return [{name: feed[name] for name in names} for feed in islice(feeds(), CALIBRATED)]


def dynamic(export, made, feeds):
    quantize_dynamic(export / "model.onnx", made / "model.onnx")


def fused_and_dynamic(export, made, feeds):
    """The runtime's own advice for a BERT: its transformer optimizer, and then int8."""
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(export / "model.onnx"), model_type="bert", opt_level=0)
    fused.model.opset_import.add(domain="com.microsoft", version=1)  # it leaves that out, and the quantizer needs it
    quantize_dynamic(fused.model, made / "model.onnx", extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


def static(export, made, feeds):
    """By channel, with the 7-bit weights that its manual asks for on CPUs without VNNI."""
    remaining = iter(calibration_set(onnx.load(export / "model.onnx"), feeds))
    reader = SimpleNamespace(get_next=lambda: next(remaining, None))
    settings = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantize_static(export / "model.onnx", made / "model.onnx", reader, **settings)


def by_nncf(export, made, feeds):
    """As its manual has it, for a transformer if the model has a Softmax."""
    os.environ["NNCF_CI"] = "1"  # or it sends telemetry
    import nncf

    model = onnx.load(export / "model.onnx")
    kind = nncf.ModelType.TRANSFORMER if any(node.op_type == "Softmax" for node in model.graph.node) else None
    onnx.save(nncf.quantize(model, nncf.Dataset(calibration_set(model, feeds)), model_type=kind), made / "model.onnx")


def genai_builder(published, export, made, feeds):
    """It starts from the published weights and needs PyTorch, so GENAI_PYTHON may name another environment's."""
    builder = os.environ.get("GENAI_PYTHON", sys.executable), "-m", "onnxruntime_genai.models.builder"
    settings = "-p", "int4", "-e", "cpu", "-c", made / "cache", "--extra_options", "hf_token=false"
    subprocess.run([*builder, "-m", published, "-o", made, *settings], check=True, capture_output=True)
