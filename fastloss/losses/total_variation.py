"""The total variation distance."""

from .. import lang
from ..lang.graph import lift
from ..lang.math import with_slopes
from ..lang.rows import Distance
from .distance_terms import AbsoluteGaps


class _TotalVariation(Distance):
    one_sweep = AbsoluteGaps


@lang.rowwise.using(_TotalVariation)
def total_variation(p: lang.Distribution, q: lang.Distribution) -> lang.Expr:
    """``Σ|p - q| / 2``: the most that p and q differ on any set of classes, from 0 to 1.

    The options are those of `entropy`, but `base`.

    >>> import fastloss as fl
    >>> print(fl.total_variation([0.5, 0.5, 0], [0.25, 0.25, 0.5]))
    0.5
    """
    half, most = lang.sum(abs(lang.difference(p, q))) / 2, p.total / 2 + q.total / 2
    return with_slopes(lang.where(half > most, most, half), (half, lift(1)))  # It is only rounding.
