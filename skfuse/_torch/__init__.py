"""Shared torch code: devices and precision, timm backbones and their weights, and inference."""
