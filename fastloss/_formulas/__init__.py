"""What each loss adds per element, and how it finishes a row. No loops and no arrays.

A formula is traced twice. The fast trace says which rows it is sure of; the precise trace, in
float64 and safe over the whole range of floats, settles the others and decides what is invalid.
"""
