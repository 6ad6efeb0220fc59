"""Parallel execution: ordered maps on threads, persistent thread pools, and Dask clusters."""
