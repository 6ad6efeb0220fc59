"""The on-disk cache, which calls and processes share.

`store` manages the directory, its size limit and its locks. `array_store` caches one array for
each image, and `memoization` the result of a whole computation, such as a training run.
"""
