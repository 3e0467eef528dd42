"""Kernels whose tasks are no groups of rows: pairs, sparse rows and bins."""
