"""Vector exp and log, each beside the remainder of its series that divergences are made of.

Each holds only on the range that it states, for speed. Those of `special` take any input.

Relative errors, which tests/test_elementary.py enforces:

    function            float32   float64
    exp                 5e-7      5e-14
    exp, given low      2e-7      3e-16
    log                 3e-7      6e-16
    log1p               3e-7      6e-16
    log_quotient        3e-7      6e-16
    remainder of exp    5e-7      2e-15
    remainder of log    2e-6      3e-15

Plain exp is at its worst near the bottom of its range, and a remainder just outside its series.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from . import target
from .coefficients import ATANH_TAIL, EXP_REMAINDER, EXP_TAIL, LOG2_SERIES, Polynomial
from .lanes import F32, F64, I32, Kind, Lanes, Number, fma, limits, maximum, size_of, where

LN2 = 0.6931471805599453
# A short head, whose product with any exponent is exact, and the rest of ln 2.
LN2_SPLIT = {
    F32: (0.693359375, -2.1219444005469057e-4),
    F64: (0.6931471803691238, 1.9082149292705877e-10),
}


def evaluate(polynomial: Polynomial, x: Lanes) -> Lanes:
    return horner(polynomial[8 * size_of(x.kind)].coefficients, x)


def horner(coefficients: Sequence[float], x: Lanes) -> Lanes:
    highest, *rest = coefficients
    total = x + rest.pop(0) if highest == 1 else x.like(highest)
    for coefficient in rest:
        total = fma(total, x, coefficient)
    return total


def exp_floor(kind: Kind) -> float:
    """Where the power of two in `reduce_argument` has no bit set, and so is exactly 0."""
    return (limits(kind).minexp - 1) * LN2


def reduce_argument(x: Lanes, boost: Number = 0, tight: bool = False) -> tuple[Lanes, Lanes]:
    """(r, 2^(n + boost)) with x = n·ln 2 + r."""
    info = limits(x.kind)
    # Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    magic = 1.5 * 2.0**info.nmant + info.maxexp - 1 + boost
    rounded = fma(x, 1 / LN2, magic)
    n = rounded - magic
    if target.has_fma() and not tight:
        r = fma(n, -LN2, x)
    else:
        head, rest = LN2_SPLIT[x.kind]
        r = fma(n, -rest, fma(n, -head, x))
    return r, (rounded.bits() << info.nmant).view(x.kind)


def exp_unguarded(x: Lanes, low: Lanes | None = None, boost: Number = 0) -> Lanes:
    """2^boost·exp(x + low), for a result that is a normal number. `low` is x's rounding error."""
    r, scale = reduce_argument(x, boost, tight=low is not None)
    tail, r = (EXP_TAIL, r) if low is None else (EXP_REMAINDER, r + low)
    return fma(fma(evaluate(tail, r), r, 1), r, 1) * scale


def exp(x: Lanes, low: Lanes | None = None) -> Lanes:
    """exp(x + low) for x that cannot overflow. It is 0 up to `exp_floor`, and NaN for NaN."""
    floor = exp_floor(x.kind)
    return exp_unguarded(maximum(floor, x), None if low is None else where(x > floor, low, 0))


def series_remainder(x: Lanes) -> Lanes:
    """exp(x) - 1 - x, for |x| up to ln 2 / 2."""
    return evaluate(EXP_REMAINDER, x) * (x * x)


def exp_and_remainder(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) and exp(x) - 1 - x, for x that cannot overflow."""
    r, scale = reduce_argument(maximum(exp_floor(x.kind), x))
    tail = series_remainder(r)
    # Near 0 the scale is 1 and r is x, so the second term is exactly 0.
    return fma(scale, r + tail, scale), fma(scale, tail, fma(scale, r, scale - 1) - x)


def exp_and_expm1(x: Lanes, boost: Number = 0, tight: bool = False) -> tuple[Lanes, Lanes]:
    """exp(x) and exp(x) - 1, both times 2^boost, for x from `exp_floor` that cannot overflow."""
    r, scale = reduce_argument(x, boost, tight)
    unit, growth = reduce_argument(x.like(0), boost)[1], r + series_remainder(r)
    return fma(scale, growth, scale), fma(scale, growth, scale - unit)


def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """(m, e) with x = m·2^e and m in [√½, √2), for a normal positive x. e is an integer."""
    places = limits(x.kind).nmant
    exponent = (x.bits() - x.like(math.sqrt(0.5)).bits()) >> places
    return (x.bits() - (exponent << places)).view(x.kind), exponent


def _mantissa(x: Lanes) -> Lanes:
    """In [1, 2)."""
    return (x.bits() & 2 ** limits(x.kind).nmant - 1 | x.like(1).bits()).view(x.kind)


def normal(x: Lanes) -> tuple[Lanes, Lanes]:
    """x, times 2^60 if it is subnormal, and where it is."""
    tiny = x < float(limits(x.kind).tiny)
    return where(tiny, fma(x, 2.0**60, 0), x), tiny


def _log_from(difference: Lanes, total: Lanes, exponent: Lanes) -> Lanes:
    """log(a / b) + exponent·ln 2 from a - b and a + b, for a / b between 2/3 and 3/2."""
    s = difference / total
    square = s * s
    series = fma(evaluate(ATANH_TAIL, square), square, 2)
    return fma(s, series, exponent.to(I32).to(s.kind) * LN2)


def log2_of_product(x: Lanes, factor: Lanes, boost: int) -> Lanes:
    """log₂(x·factor) with a small absolute error, in the fewest instructions.

    The product times 2^boost must be normal. If it is not, the result is some finite number.
    """
    info, root = limits(x.kind), math.sqrt(2)
    # With this √2, the plain mantissa in [1, 2) is centred on the series.
    product = fma(x, factor * (root * 2.0**boost), float(info.tiny))
    mantissa = _mantissa(product)
    exponent = ((product.bits() >> info.nmant) - (info.maxexp - 1 + boost)).to(x.kind)
    s = (mantissa - root) / (mantissa + root)
    return fma(s, evaluate(LOG2_SERIES, s * s), exponent)


def log(x: Lanes) -> Lanes:
    """log(x) for a finite positive x, subnormals included, and some finite number for any other."""
    x, raised = normal(x)
    mantissa, exponent = split(x)
    return _log_from(mantissa - 1, mantissa + 1, where(raised, exponent - 60, exponent))


def log1p(x: Lanes) -> Lanes:
    """log(1 + x) for a finite x above -1."""
    mantissa, exponent = split(x + 1)
    return _log_from(where(exponent.equals(0), x, mantissa - 1), mantissa + 1, exponent)


def log_quotient(a: Lanes, b: Lanes) -> Lanes:
    """log(a / b) for finite positive numbers, whether nearly equal or too far apart to divide."""
    (a, a_raised), (b, b_raised) = normal(a), normal(b)
    near_a, steps = _bring_near(b, a)
    # Both move by one power of two, to where their sum cannot overflow.
    top = _mantissa(a)
    bottom = (near_a.bits() - a.bits() + top.bits()).view(a.kind)
    exponent = steps >> limits(a.kind).nmant
    exponent = where(a_raised, exponent - 60, exponent)
    exponent = where(b_raised, exponent + 60, exponent)
    return _log_from(top - bottom, top + bottom, exponent)


def _bring_near(x: Lanes, goal: Lanes) -> tuple[Lanes, Lanes]:
    """x times the power of two that takes it nearest `goal`, and the step in its bits."""
    unit = 2 ** limits(x.kind).nmant
    steps = (goal.bits() - x.bits() + unit // 2) & -unit
    return (x.bits() + steps).view(x.kind), steps


class Ratio(NamedTuple):
    log: Lanes  # log(q / p)
    remainder: Lanes  # q - p - p·log(q / p), which is never negative


def log_ratio(p: Lanes, q: Lanes, difference: Number | None = None) -> Ratio:
    """Compare normal positive numbers. `difference` is q - p, if it is known better than they."""
    near_p, steps = _bring_near(p, q)
    close = steps.equals(0)
    gap = q - near_p if difference is None else where(close, difference, q - near_p)
    s = gap / (q + near_p)
    square = s * s
    tail = evaluate(ATANH_TAIL, square) * square
    low = 8 * size_of(p.kind) - 32  # AVX2 converts integers of 64 bits one by one.
    octaves = (steps >> low).to(I32).to(p.kind)
    logarithm = fma(s, tail + 2, octaves * (LN2 / 2 ** (limits(p.kind).nmant - low)))
    return Ratio(logarithm, where(close, s * fma(-p, tail, gap), fma(-p, logarithm, q - p)))
