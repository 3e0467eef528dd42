"""The elastic-net penalty."""

import math
from typing import Protocol

import numpy as np

from .. import lang
from ..lang.decorators import typed
from ..lang.elements import Pointwise
from ..lang.math import fma
from ..lang.signatures import Data, Named


class _Summed(Pointwise):
    fixed = frozendict(
        {"reduction": "sum", "errors": "raise"}
        | dict.fromkeys(["axis", "sample_weight", "groups", "out"])
    )


class _Signature(Named, Protocol):
    def __call__(self, theta: Data, *, l1: float = 0.0, l2: float = 0.0) -> np.float64: ...


@typed(_Signature)
@lang.pointwise.using(_Summed, l1=lang.NON_NEGATIVE, l2=lang.NON_NEGATIVE)
def penalty(theta: lang.Expr, *, l1: float = 0.0, l2: float = 0.0) -> lang.Expr:
    """``l1·Σ|θ| + l2·Σθ²`` over all elements, as a float64.

    >>> import fastloss as fl
    >>> print(fl.penalty([3.0, -4.0], l1=1, l2=0.5))
    19.5
    """
    size = abs(theta)

    def cut(strength: float) -> lang.Expr:
        """Beside a strength of 0, even an infinite size counts as 0."""
        limit = lang.where(strength > 0, math.inf, 0)
        return lang.where(limit < size, limit, size)

    # l2 comes before the second size, so that a small strength keeps a large square in range.
    return fma(l2, cut(l2), l1) * cut(l1 + l2)
