"""The elementwise functions of scipy.special."""

import math

from .._simd.elementary import log, log_quotient
from .._simd.lanes import Lanes, is_nan, unordered, where


def _ordinary(x: Lanes) -> Lanes:
    return (x > 0) & (x < math.inf)


def entr(x: Lanes) -> Lanes:
    # The logarithm of inf is some positive number, and that of NaN does not matter.
    return where(x <= 0, where(x < 0, x.like(-math.inf), 0), -x * log(x))


def rel_entr(x: Lanes, y: Lanes) -> Lanes:
    # With both positive, one is infinite, and their difference has the right sign or is NaN.
    rare = where((x > 0) & (y > 0), x - y, where(x.equals(0) & (y >= 0), x.like(0), math.inf))
    rare = where(unordered(x, y), math.nan, rare)
    return where(_ordinary(x) & _ordinary(y), x * log_quotient(x, y), rare)


def xlogy(x: Lanes, y: Lanes) -> Lanes:
    rare = where(y > 0, y, where(y.equals(0), y.like(-math.inf), math.nan))
    return where(x.equals(0) & ~is_nan(y), 0, x * where(_ordinary(y), log(y), rare))
