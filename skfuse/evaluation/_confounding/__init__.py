"""Checks for confounding by image size, source or device, which run no network."""
