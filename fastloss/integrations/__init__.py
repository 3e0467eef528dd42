"""Losses in the loops of other libraries: boosters, scikit-learn and Numba."""
