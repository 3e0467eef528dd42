"""The regression check of a pytest-benchmark suite. It knows nothing of the losses."""
