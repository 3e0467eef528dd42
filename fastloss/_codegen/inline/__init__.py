"""Formulas inside users' own `@njit` functions."""
