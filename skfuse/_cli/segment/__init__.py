"""`skfuse segment`: plan the output paths, then write masks, overlays and measurements."""
