"""Feature extraction with frozen pretrained networks.

`timm_embedders` and `module_embedder` define the estimators. The modules that import torch
(`timm_backend`, `module_backend` and `network`) are loaded on first use.
"""
