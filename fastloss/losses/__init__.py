"""The built-in losses. Each is declared once, with any hand-made numerics beside it."""
