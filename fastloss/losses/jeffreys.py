"""Jeffreys' divergence."""

import math

from .. import lang
from ..lang import Distribution, Expr
from ..lang.math import precise, with_slopes
from ..lang.rows import SmoothDivergence
from .distance_terms import LogGaps


class _Jeffreys(SmoothDivergence):
    one_sweep = LogGaps


@lang.rowwise.using(_Jeffreys, base=lang.BASE)
def jeffreys_divergence(p: Distribution, q: Distribution, *, base: float | None = None) -> Expr:
    """``KL(p‖q) + KL(q‖p) = Σ (p - q)·log(p / q)``: of histograms, the population stability index.

    It is inf where only one of them has mass. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.jeffreys_divergence([2, 1], [1, 2], base=2).round(12))
    0.666666666667
    """
    gap, x = lang.difference(p, q), lang.log_ratio(p, q)
    # Times a larger ratio, a difference counts that has underflowed. inf calls the precise trace.
    usual = abs(x) < lang.where(precise(), math.inf, 1e15)
    return lang.sum(lang.where(usual, lang.times(gap, x), with_slopes(math.inf, (x, gap))))
