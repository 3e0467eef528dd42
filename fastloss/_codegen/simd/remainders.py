"""What is left of a function after the first terms of its series, without cancellation.

Divergences and deviances are made of these. Each is right for any finite argument.
"""

from fractions import Fraction

from . import elementary
from .exact import cancelling_fma, exact_difference
from .lanes import F32, F64, Lanes, fma, limits, maximum, minimum, where

SERIES_REACH = 0.34  # Of `elementary.series_remainder`: just under ln 2 / 2.
_FLAT = 45  # From here on, 1 + z is under a rounding of e^z.


def of_exp(x: Lanes) -> Lanes:
    """eˣ - 1 - x. It is halved on the way, so that only the last sum overflows."""
    x = minimum(limits(x.kind).maxexp * elementary.LN2 + 0.01, x)
    # Below -40, eˣ is under a rounding of the rest.
    r, scale = elementary.reduce_argument(maximum(-40, x), -1, tight=True)
    half = fma(scale, elementary.series_remainder(r), fma(x, -0.5, fma(scale, r, scale - 0.5)))
    return half + half


def of_log(a: Lanes, b: Lanes) -> Lanes:
    """r - 1 - log r, with r = a / b."""
    x = elementary.log_quotient(a, b)
    return where(abs(x) < SERIES_REACH, elementary.series_remainder(x), (a - b) / b - x)


def log_cosh(x: Lanes) -> Lanes:
    size = abs(x)
    held = minimum(20, size)  # Beyond, the slope is 1 to the last digit.
    power, growth = elementary.exp_and_expm1(held)
    return elementary.log1p(growth * growth / (power + power)) + (size - held)


def bend(x: Lanes, a: Lanes) -> Lanes:
    """((eᵃˣ - 1) / a - (eˣ - 1)) / (a - 1), over the largest of 1, eˣ and eᵃˣ. `a` is a scalar.

    That is x² times the divided difference of exp at 0, x and a·x. Taken about the middle one of
    those, it is a sum of two remainders of exp, which cannot cancel as `a` nears 0 or 1, or x 0.
    """
    middle = minimum(maximum(a, 0), 1)
    gaps = maximum(a, 1) - middle, middle - minimum(a, 0)
    shares = [where(gap > 0, 1 / (gap * (gaps[0] + gaps[1])), 0) for gap in gaps]

    def towards_largest(above: Lanes, below: Lanes) -> Lanes:
        return where(x > 0, x.like(above), x.like(below))

    size = minimum(towards_largest(*(_FLAT / gap for gap in gaps)), abs(x))
    largest, rising = elementary.exp_and_remainder(size * towards_largest(*gaps))
    falling = elementary.exp_and_remainder(-size * towards_largest(*gaps[::-1]))[1]
    inverse = 1 / largest
    falling *= inverse * towards_largest(*shares[::-1])
    return fma(rising * inverse, towards_largest(*shares), falling)


def log_minus(y: Lanes, c: Lanes) -> Lanes:
    """log(y) - c, with the logarithm to 1e-16 of itself in float32, and to 1e-21 in float64."""
    if y.kind == F32:
        return (elementary.log(y.to(F64)) - c.to(F64)).to(F32)
    y, raised = elementary.normal(y)
    mantissa, exponent = elementary.split(y)
    steps, (head, rest) = where(raised, exponent - 60, exponent).to(F64), elementary.LN2_SPLIT[F64]
    # 2·atanh(s), with each number that is too large to round as a pair of floats.
    total, lost = exact_difference(mantissa, -1.0)
    high = (mantissa - 1) / total
    s = high, fma(-high, lost, cancelling_fma(-high, total, mantissa - 1)) / total
    square, series = _product(s, s), (y.like(0), y.like(0))
    for odd in range(27, 5, -2):
        series = fma(series[0], square[0], 2 / odd), series[1]
    for odd in 5, 3, 1:
        high, low = _product(series, square)
        high, lost = exact_difference(high, -2 / odd)
        series = high, low + lost + float(Fraction(2, odd) - Fraction(2 / odd))
    high, low = _product(series, s)
    return (fma(steps, head, -c) + high) + fma(steps, rest, low)


def _product(a: tuple[Lanes, Lanes], b: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
    high = a[0] * b[0]
    return high, fma(a[0], b[1], fma(a[1], b[0], cancelling_fma(a[0], b[0], -high)))
