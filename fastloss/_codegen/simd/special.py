"""Functions that give NumPy's or SciPy's value for every input: overflow, 0, negatives, inf, NaN.

tests/test_lang_math.py holds their relative errors to 6 epsilons, and to 10 for `xlogy` and for
powers up to ±4. A larger exponent may add an epsilon for each unit.
"""

import math

from . import elementary
from .exact import cancelling_fma, exact_difference
from .lanes import Lanes, is_nan, limits, maximum, minimum, where

Bounds = tuple[float, float]  # What is known of an argument, which spares the guards outside it.
ANY: Bounds = -math.inf, math.inf


def _clamped(x: Lanes, least: float) -> Lanes:
    """At most a number whose exponential has just overflowed. NaN stays."""
    return minimum(limits(x.kind).maxexp * elementary.LN2 + 0.01, maximum(least, x))


def exp(x: Lanes, low: Lanes | None = None) -> Lanes:
    """exp(x + low). The last product alone overflows, or rounds to a subnormal."""
    info, negative = limits(x.kind), x < 0
    x = _clamped(x, (info.minexp - info.nmant - 2) * elementary.LN2)
    boost, back = where(negative, x.like(60), -1), where(negative, x.like(2.0**-60), 2)
    return elementary.exp_unguarded(x, x.like(-0.0) if low is None else low, boost) * back


def expm1(x: Lanes) -> Lanes:
    large = x > 1  # Halved there, so that only the last product overflows.
    # Below -40, exp is under half an ulp of 1.
    half = elementary.exp_and_expm1(_clamped(x, -40), where(large, x.like(-1), 0), tight=True)[1]
    return where(large, half + half, half)


def _guarded_log(found: Lanes, x: Lanes, pole: float, bounds: Bounds) -> Lanes:
    if bounds[0] < pole:
        found = where(x > pole, found, where(x.equals(pole), x.like(-math.inf), math.nan))
    elif bounds[0] == pole:
        found = where(x > pole, found, -math.inf)
    return where(x < math.inf, found, x) if bounds[1] == math.inf else found


def log(x: Lanes, bounds: Bounds = ANY) -> Lanes:
    return _guarded_log(elementary.log(x), x, 0, bounds)


def log1p(x: Lanes, bounds: Bounds = ANY) -> Lanes:
    found = _guarded_log(elementary.log1p(x), x, -1, bounds)
    # The series halves x, which costs a subnormal its last bit.
    return where(abs(x) < 2.0**-60, x, found) if bounds == ANY else found


def xlogy(x: Lanes, y: Lanes) -> Lanes:
    return where(x.equals(0) & ~is_nan(y), 0, x * log(y))


def tanh(x: Lanes) -> Lanes:
    drop = elementary.exp_and_expm1(maximum(-40, abs(x) * -2), tight=True)[1]
    return (drop / (drop + 2)).intrinsic("copysign", x)


def sigmoid(x: Lanes) -> Lanes:
    odds = exp(-abs(x))
    return where(x > 0, 1, odds) / (odds + 1)


def softplus(x: Lanes) -> Lanes:
    return maximum(0, x) + elementary.log1p(exp(-abs(x)))


def _is_whole(x: Lanes) -> Lanes:
    size, coarse = abs(x), 2.0 ** limits(x.kind).nmant  # From here on, every float is.
    return (size >= coarse) | ((size + coarse) - coarse).equals(size)


def power(x: Lanes, y: Lanes) -> Lanes:
    """C's pow. y·log|x| is carried in two parts, since exp magnifies its rounding error."""
    size, (head, rest) = abs(x), elementary.LN2_SPLIT[x.kind]
    normal, raised = elementary.normal(size)
    mantissa, exponent = elementary.split(normal)
    steps = where(raised, exponent - 60, exponent).to(x.kind)
    large, small = steps * head, elementary.log1p(mantissa - 1) + steps * rest
    product = y * large
    high, low = exact_difference(product, -(y * small + cancelling_fma(y, large, -product)))
    rough = y * _guarded_log(large + small, size, 0, (0, math.inf))
    usual = abs(rough) < 800  # Beyond that, exp is 0 or inf in either type.
    found = exp(where(usual, high, rough), where(usual, low, 0))
    found = where(size.equals(1) & ~is_nan(y), 1, found)
    whole = _is_whole(y)
    found = where(whole & ~_is_whole(y * 0.5), found.intrinsic("copysign", x), found)
    found = where((x < 0) & (x > -math.inf) & ~whole, math.nan, found)
    return where(x.equals(1) | y.equals(0), 1, found)
