"""Kernels that take a row at a time, for work that is no sum over its classes."""
