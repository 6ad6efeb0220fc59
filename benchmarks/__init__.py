"""Benchmark scripts. docs/benchmarks.md has their usage and results."""
