"""The computations of `HessianASURFExtractor`. Importing this module loads Numba and OpenCV."""

from .encoding import encode_features
from .extraction import extract_keypoints, extract_quantized_features
from .kernels.quantization import dequantize_features
from .vocabulary_fitting import fit_vocabulary

__all__ = [
    "dequantize_features",
    "encode_features",
    "extract_keypoints",
    "extract_quantized_features",
    "fit_vocabulary",
]
