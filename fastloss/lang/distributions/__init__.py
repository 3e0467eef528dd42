"""Rows as distributions: their forms, normalisers and differences, labels, and their faults."""
