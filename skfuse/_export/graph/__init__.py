"""A builder of ONNX graphs whose values behave like NumPy arrays."""
