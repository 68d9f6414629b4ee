"""`onnxlens optimize`."""
