"""One ONNX graph for each network, which serves both CPU inference and the export.

A template is a network's graph without weights: they are inputs, named as in its state dict.
`tracing` makes templates, `template_store` finds and caches them, `composition` binds the weights
and adds test-time augmentation, and `sessions` runs the result in ONNX Runtime.
"""
