"""What each release of ONNX Runtime can load on the CPU, told without loading it."""
