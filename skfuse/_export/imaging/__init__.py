"""Resizing, mask postprocessing and cropping as ONNX graphs."""
