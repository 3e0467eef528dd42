"""Sums and products together with their rounding errors."""

from . import target
from .lanes import Lanes, Number, align, fma, limits


def exact_difference(a: Lanes, b: Number) -> tuple[Lanes, Lanes]:
    """(high, low) whose sum is a - b exactly (Knuth's two-sum)."""
    high = a - b
    taken = a - high
    return high, (a - (high + taken)) + (taken - b)


def cancelling_fma(a: Number, b: Number, c: Number) -> Lanes:
    """a·b + c, accurate when the two nearly cancel, with or without a fused instruction."""
    if target.has_fma():
        return fma(a, b, c)
    x, y, z = align(a, b, c)
    keep = -(2 ** (limits(x.kind).nmant // 2 + 1))
    x_high, y_high = ((value.bits() & keep).view(x.kind) for value in (x, y))
    x_low, y_low = x - x_high, y - y_high
    return (((x_high * y_high + z) + x_high * y_low) + x_low * y_high) + x_low * y_low
