"""The elementwise functions of scipy.special.

NumPy turns floating-point flags into warnings, and comparing a NaN raises one. So values are
classified by their bits, and only ordinary ones reach the arithmetic.
"""

import math

from .._simd.elementary import log, log_quotient
from .._simd.lanes import Lanes, where


class _Classified:
    def __init__(self, x: Lanes) -> None:
        bits, size, infinity = x.bits(), abs(x).bits(), x.like(math.inf).bits()
        self.nan, self.zero, self.infinite = size > infinity, size.equals(0), size.equals(infinity)
        self.negative = (bits < 0) & ~self.zero
        self.ordinary = (bits > 0) & (bits < infinity)


def _only(mask: Lanes, x: Lanes) -> Lanes:
    """x under the mask and 1 elsewhere, by bits: LLVM would move a select past the arithmetic."""
    keep = -mask.to(x.bits().kind)
    return (x.bits() & keep | x.like(1).bits() & ~keep).view(x.kind)


def entr(x: Lanes) -> Lanes:
    kind = _Classified(x)
    safe = _only(kind.ordinary, x)
    rare = where(kind.nan, x, where(kind.zero, x.like(0), -math.inf))
    return where(kind.ordinary, -safe * log(safe), rare)


def rel_entr(x: Lanes, y: Lanes) -> Lanes:
    p, q = _Classified(x), _Classified(y)
    safe = _only(p.ordinary, x)
    value = safe * log_quotient(safe, _only(q.ordinary, y))
    rare = where(p.zero & ~q.negative, x.like(0), math.inf)
    against_infinity = where(p.infinite, x.like(math.nan), -math.inf)
    rare = where(q.infinite & ~q.negative & ~p.negative & ~p.zero, against_infinity, rare)
    return where(p.ordinary & q.ordinary, value, where(p.nan | q.nan, math.nan, rare))


def xlogy(x: Lanes, y: Lanes) -> Lanes:
    p, q = _Classified(x), _Classified(y)
    rare = where(q.nan | q.negative, x.like(math.nan), where(q.zero, x.like(-math.inf), math.inf))
    logarithm = where(q.ordinary, log(_only(q.ordinary, y)), rare)
    undefined = p.infinite & y.bits().equals(y.like(1).bits())
    product = _only(~(p.zero | undefined | p.nan), x) * logarithm
    return where(p.zero & ~q.nan, 0, where(undefined | p.nan, math.nan, product))
