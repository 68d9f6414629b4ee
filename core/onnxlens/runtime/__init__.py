"""The only code that touches ONNX Runtime."""
