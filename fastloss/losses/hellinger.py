"""The Hellinger distance."""

from collections.abc import Mapping

from .. import lang
from ..lang.rows import SmoothDivergence
from .distance_terms import RootGaps
from .shortcuts import HellingerShortcut


class _Hellinger(SmoothDivergence):
    one_sweep = RootGaps

    def shortcut(self, single: bool, parameters: Mapping[str, float]) -> HellingerShortcut:
        return HellingerShortcut(single)


@lang.rowwise.using(_Hellinger)
def hellinger_distance(p: lang.Distribution, q: lang.Distribution) -> lang.Expr:
    """``√(1 - Σ√(p·q))``, from 0 for equal distributions to 1 for those with no class in common.

    With ``normalize=False`` it is ``√(Σ(√p - √q)² / 2)``, which for distributions is the same. The
    options are those of `entropy`, but `base`.

    >>> import fastloss as fl
    >>> print(fl.hellinger_distance([1.0, 0.0], [0.5625, 0.4375]).round(12))
    0.5
    """
    roots = lang.sqrt(p.prob) + lang.sqrt(q.prob)
    # This is √p - √q, whose own subtraction would cancel on nearly equal rows.
    gap = lang.difference(p, q) / roots
    # Where both are 0, their sum has the term's value and its slope.
    squares = lang.sum(lang.where(roots > 0, gap * gap, p.prob + q.prob))
    most = p.total + q.total
    return lang.sqrt(lang.where(squares > most, most, squares) / 2)
