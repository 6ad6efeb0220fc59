"""Handcrafted features of a lesion: shape, border, color and texture."""
