"""Measured figures as the performance pages of the docs."""
