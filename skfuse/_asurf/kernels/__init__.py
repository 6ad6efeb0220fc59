"""Numba kernels for keypoint detection, description and encoding.

The kernels use `fastmath`, and a change in the order of floating-point operations changes about
1% of the keypoints. Compare the features before and after an edit, and increment
`_DESCRIPTOR_VERSION` in `jobs.py` if they differ.
"""
