"""Benchmarks. docs/benchmarking.md says how to run them."""
