"""Hessian-affine SURF.

Importing a submodule may load Numba and OpenCV, so this file imports none of them.
"""
