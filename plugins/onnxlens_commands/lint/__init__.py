"""`onnxlens lint`."""
