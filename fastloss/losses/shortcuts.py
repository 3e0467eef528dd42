"""How all pairs of rows are taken at once, with what depends on one row done once.

A divergence D obeys D(p, q) = D(p, c) + D(c, q) + a product, class by class and for any centre c.
No D is negative, so no partial sum exceeds the pair's total plus the rows' D from the centre.
"""

import math

from .._codegen.jobs.shortcut import FAINT, Prepared, Shortcut
from .._codegen.simd.coefficients import JS_ABOVE, JS_BELOW
from .._codegen.simd.elementary import LN2, evaluate, log_ratio
from .._codegen.simd.lanes import F32, F64, Lanes, fma, maximum, minimum, where

# Times a logarithm above this, a feature that float32 has flushed is within every bound.
_DEEPEST = -1e12
_LIFT = 2.0**40


def _held(logarithm: Lanes, centre: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """A deeper logarithm, as of a finite mask, is harmless where no row of p has mass."""
    doubt = where(logarithm < _DEEPEST, where(centre > FAINT, math.nan, size), size)
    return maximum(logarithm, _DEEPEST), doubt


class KLShortcut(Shortcut):
    """The product is (c - p)·log(q / c)."""

    cancels, apart = True, math.inf

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        own, middle = maximum(x, FAINT), maximum(centre, FAINT)
        if of_p:
            divergence = log_ratio(own, middle).remainder
            return Prepared((middle - own,), divergence, divergence, ~x.equals(0))
        ratio, divergence = log_ratio(middle, own)
        beyond, mass = where(x < 0, x - math.log(FAINT), 0), where(centre > FAINT, centre, 0)
        divergence = where(absent := x.equals(0), -mass, fma(-mass, beyond, divergence))
        ratio, size = _held(where(absent, 0, ratio + beyond), centre, abs(divergence))
        return Prepared((ratio,), divergence, size, absent)


class CrossEntropyShortcut(Shortcut):
    """Its terms have one sign, so it needs no centre."""

    logarithms, apart = True, math.inf

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        if of_p:
            return Prepared((maximum(x, 0) * _LIFT,), marked=~x.equals(0))
        logarithm, size = _held(where(absent := x.equals(-math.inf), 0, x), centre, x.like(0))
        return Prepared((0 - logarithm,), None, size, absent)

    def finish(self, total: Lanes) -> Lanes:
        return total * (1 / _LIFT)


class HellingerShortcut(Shortcut):
    """Of the squared distance. The product is -(√p - √c)·(√q - √c)."""

    cancels, apart = True, 1.0

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        gap = maximum(x, 0).intrinsic("sqrt") - centre.intrinsic("sqrt")
        return Prepared((-gap if of_p else gap,), half := gap * gap * 0.5, half)

    def finish(self, total: Lanes) -> Lanes:
        return minimum(total, 1).intrinsic("sqrt")


class JSShortcut(Shortcut):
    """For equal weights. A term is (√p - √q)² times a rational function of ⁴√(p / q).

    That takes no logarithm, and nothing cancels. In float32 a root is held in two parts.
    """

    height, effort, apart = 2, 1, 2 * _LIFT

    @property
    def features(self) -> int:  # type: ignore[override]
        return 4 if self.single else 3

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        # So little mass changes no result, and keeps the polynomials from overflowing.
        root = maximum(x, 1e-30 if self.single else 1e-60).intrinsic("sqrt")
        fourth, root = root.intrinsic("sqrt"), root * math.sqrt(_LIFT)
        parts = (high := root.to(F32).to(F64), root - high) if self.single else (root,)
        return Prepared((fourth, 1 / fourth, *parts))

    def add(self, total: Lanes, p: list[Lanes], q: list[Lanes]) -> Lanes:
        z = p[0] * q[1] + p[1] * q[0]  # Not fused, so that p and q may swap and change no bit.
        gap = (p[2] - q[2]) + (p[3] - q[3]) if self.single else p[2] - q[2]
        return fma(gap * gap, evaluate(JS_ABOVE, z) / evaluate(JS_BELOW, z), total)

    def finish(self, total: Lanes) -> Lanes:
        return minimum(total, self.apart) * (LN2 / self.apart)
