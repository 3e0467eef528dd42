"""How all pairs of rows are taken at once, with what depends on one row done once.

A divergence D obeys D(p, q) = D(p, c) + D(c, q) + a product, class by class and for any centre c.
No D is negative, so no partial sum exceeds the pair's total plus the rows' D from the centre.
"""

import math

from .._codegen.jobs.shortcut import FAINT, Prepared, Shortcut
from .._codegen.simd.coefficients import JS_ABOVE, JS_BELOW, Polynomial
from .._codegen.simd.elementary import LN2, evaluate, horner, log_ratio
from .._codegen.simd.lanes import BOOL, F32, Lanes, constant, fma, maximum, minimum, where

# Times a logarithm above this, a feature that float32 has flushed is within every bound.
_DEEPEST = -1e12
_LIFT = 2.0**40


def _denoised(total: Lanes, least: float) -> Lanes:
    """Equal rows give 0, though their totals were added in different orders, and so rounded."""
    return where(total < least, 0, total)


def _held(logarithm: Lanes, centre: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """A deeper logarithm, as of a finite mask, is harmless where no row of p has mass."""
    doubt = where(logarithm < _DEEPEST, where(centre > FAINT, math.nan, size), size)
    return maximum(logarithm, _DEEPEST), doubt


class KLShortcut(Shortcut):
    """The product is (c - p)·log(q / c)."""

    cancels, widens, apart = True, True, math.inf

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        own, middle = maximum(x, FAINT), maximum(centre, FAINT)
        if of_p:
            divergence = log_ratio(own, middle).remainder
            return Prepared((middle - own,), divergence, divergence, ~x.equals(0))
        ratio, divergence = log_ratio(middle, own)
        beyond, mass = where(x < 0, x - math.log(FAINT), 0), where(centre > FAINT, centre, 0)
        divergence = where(absent := x.equals(0), -mass, fma(-mass, beyond, divergence))
        ratio, size = where(absent, 0, ratio + beyond), abs(divergence)
        if self.single:  # What a flushed feature of p may lose, in roundings.
            size += where(centre > FAINT, abs(ratio) * 2.0**-96, 0)
        ratio, size = _held(ratio, centre, size)
        return Prepared((ratio,), divergence, size, absent)

    def prepare_usual(self, x: Lanes, centre: Lanes) -> Prepared:
        ratio, divergence = log_ratio(centre, x)
        size = abs(divergence) + abs(ratio) * 2.0**-96 if self.single else abs(divergence)
        return Prepared((ratio,), divergence, size, constant(0, BOOL, x.width))

    def finish(self, total: Lanes) -> Lanes:
        return _denoised(total, 1e-29)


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

    roots, cancels, widens, apart = True, True, True, 1.0

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        gap = maximum(x, 0).intrinsic("sqrt") - centre
        return Prepared((-gap if of_p else gap,), half := gap * gap * 0.5, half)

    def finish(self, total: Lanes) -> Lanes:
        return minimum(_denoised(total, 2e-31), 1).intrinsic("sqrt")


class JSShortcut(Shortcut):
    """For equal weights. A term is (√p - √q)² times a rational function of ⁴√(p / q).

    That takes no logarithm, and its terms have one sign. Only the roots cancel, which leaves a
    total T with an error of 4.1·√(T·S) roundings, where S sums their squares about the centre.
    """

    features, height, together, effort = 3, 4, 1, 1
    roots, cancels, apart = True, True, _LIFT

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        # So little mass changes no result, and keeps the polynomials from overflowing.
        least = 1e-30 if self.single else 1e-60
        root, middle = maximum(x, least).intrinsic("sqrt"), maximum(centre, math.sqrt(least))
        fourth, gap = root.intrinsic("sqrt"), (root - middle) * math.sqrt(_LIFT)
        return Prepared(
            (fourth, 1 / fourth, gap), size=gap * gap * (1 / 20) if self.single else None
        )

    def add(self, total: Lanes, p: list[Lanes], q: list[Lanes]) -> Lanes:
        z, gap = p[0] * q[1] + p[1] * q[0], p[2] - q[2]  # Unfused, so p and q may change places.
        return fma(gap * gap, _evaluate(JS_ABOVE, z) / _evaluate(JS_BELOW, z) + 0.5, total)

    def finish(self, total: Lanes) -> Lanes:
        return minimum(_denoised(total, 1e-29 * _LIFT), _LIFT) * (LN2 / _LIFT)


def _evaluate(polynomial: Polynomial, z: Lanes) -> Lanes:
    """A long one is taken as its even and its odd half, which do not wait for each other."""
    if z.kind == F32:
        return evaluate(polynomial, z)
    rising = polynomial[64].coefficients[::-1]
    even, odd = (horner(rising[first::2][::-1], z * z) for first in range(2))
    return fma(odd, z, even)
