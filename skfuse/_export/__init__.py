"""Export of fitted models to ONNX.

`graph` builds a graph from NumPy-like expressions, `imaging` has the graph versions of the image
operations, and `converters` has one function for each supported estimator.
"""
