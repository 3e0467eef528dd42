"""The distances between rows of probabilities, each in one sweep.

A and B are the totals of a and b, and ε is (A - B) / B, so that a/A - b/B is (gap - ε·b) / A.
"""

import math

from .._codegen.formula import Named, Step
from .._codegen.simd.elementary import log_ratio
from .._codegen.simd.lanes import Lanes, fma, limits, maximum, minimum, where
from ..lang.distributions.distance import Gap, OneSweep, Totals
from ..lang.distributions.forms import boost, lift
from ..lang.distributions.rounding import allowed_drift
from ..lang.graph import Expr

_NEGLIGIBLE = 1e-20  # Of Brier's score: far below its promised error, and far above underflow.


def _lifted(one: Gap) -> tuple[Lanes, Lanes, Lanes]:
    """a, the scaled b and their gap, clear of the subnormals."""
    return lift(one.a), lift(one.b, one.scale), fma(one.gap, 2.0 ** boost(one.gap.kind), 0)


def _lowered(total: Lanes) -> Lanes:
    return total * 2.0 ** -boost(total.kind)


class AbsoluteGaps(OneSweep):
    """Total variation. No sum corrects it, but the drift moves it by no more than itself."""

    def visit(self, at: Step, one: Gap) -> None:
        at.add("distance", abs(one.gap))

    def finish(self, sums: Named, totals: Totals) -> tuple[Lanes, Lanes]:
        distance = sums["distance"]
        sure = abs(totals.drift) <= distance * allowed_drift(distance.kind)
        return minimum(distance / (totals.a + totals.b), 1), sure


def bears_drift[T: (Lanes, Expr)](distance: T, pull: T, squares: T) -> T:
    """Of Σ|gap|, Σgap·b and Σgap². The drift is off by roundings of the first, times the second.

    That counts where a wide tail's gaps nearly cancel beside a dominant class.
    """
    return distance * abs(pull) <= squares * 4 + _NEGLIGIBLE


class SquaredGaps(OneSweep):
    """Brier's score, as (Σgap² - 2ε·Σgap·b) / A². That leaves out ε²·Σb², which is under ε²."""

    def visit(self, at: Step, one: Gap) -> None:
        at.add("distance", abs(one.gap))
        at.add("gap²", one.gap, one.gap)
        at.add("gap·b", one.gap, one.b)

    def finish(self, sums: Named, totals: Totals) -> tuple[Lanes, Lanes]:
        shift, squares, pull = totals.drift / totals.b, sums["gap²"], sums["gap·b"] * totals.scale
        sure = shift * shift <= squares * allowed_drift(squares.kind) + _NEGLIGIBLE
        found = maximum(fma(shift * -2, pull, squares), 0) / (totals.a * totals.a)
        return found, sure & bears_drift(sums["distance"], pull, squares)


class RootGaps(OneSweep):
    """Hellinger's distance, whose square is (Σ(√a - √b)² - (√A - √B)²) / 2√(A·B)."""

    effort = 2

    def visit(self, at: Step, one: Gap) -> None:
        a, b, gap = _lifted(one)
        mean = fma(a, b, float(limits(a.kind).tiny)).intrinsic("sqrt")
        at.add("squares", gap, gap / fma(mean, 2, a + b))  # The divisor is (√a + √b)².

    def finish(self, sums: Named, totals: Totals) -> tuple[Lanes, Lanes]:
        squares, both = _lowered(sums["squares"]), (totals.a * totals.b).intrinsic("sqrt") * 2
        moved = totals.drift * totals.drift / (totals.a + totals.b + both)
        return minimum((squares - moved) / both, 1).intrinsic("sqrt"), moved * 5 <= squares


class LogGaps(OneSweep):
    """Jeffreys' divergence, as (Σgap·x - ε·Σb·x) / A for x = log(a / b)."""

    effort = 2

    def visit(self, at: Step, one: Gap) -> None:
        a, b, gap = _lifted(one)
        x = log_ratio(b, a, gap).log
        at.add("gap·x", gap, x)
        at.add("b·x", b, x)
        at.least("lesser", minimum(one.a, one.b), only=maximum(one.a, one.b) > 0)

    def finish(self, sums: Named, totals: Totals) -> tuple[Lanes, Lanes]:
        shift, total = totals.drift / totals.b, _lowered(sums["gap·x"])
        found = fma(-shift, _lowered(sums["b·x"]), total) / totals.a
        # Σb·|x| is at most √total + total, so over two thirds of the total are left.
        alone, sure = sums["lesser"].equals(0), shift * shift * 16 <= total
        return where(alone, math.inf, found), alone | sure
