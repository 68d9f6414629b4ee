"""What ONNX Runtime offers its providers, and how it places the nodes that they take."""
