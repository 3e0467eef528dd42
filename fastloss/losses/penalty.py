"""The elastic-net penalty."""

import math
from typing import Any, Protocol

import numpy as np

from .. import lang
from ..lang.decorators import typed
from ..lang.domains import Optional
from ..lang.elements import Pointwise
from ..lang.math import fact, fma
from ..lang.signatures import Data, Named


class _Strength(Optional):
    """At 0 its term is left out, so that even an infinite size counts as 0. None is refused."""

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        return super().parameters(name, self.number(name, value))


_STRENGTH = _Strength(0, math.inf, lang.NON_NEGATIVE.text, open_high=True)


class _Summed(Pointwise):
    fixed = frozendict(
        {"reduction": "sum", "errors": "raise"}
        | dict.fromkeys(["axis", "sample_weight", "groups", "out"])
    )


class _Signature(Named, Protocol):
    def __call__(self, theta: Data, *, l1: float = 0.0, l2: float = 0.0) -> np.float64: ...


@typed(_Signature)
@lang.pointwise.using(_Summed, l1=_STRENGTH, l2=_STRENGTH)
def penalty(theta: lang.Expr, *, l1: float = 0.0, l2: float = 0.0) -> lang.Expr:
    """``l1·Σ|θ| + l2·Σθ²`` over all elements, as a float64.

    >>> import fastloss as fl
    >>> print(fl.penalty([3.0, -4.0], l1=1, l2=0.5))
    19.5
    """
    size = abs(theta)
    # l2 comes before the second size, so that a small strength keeps a large square in range.
    ridge = lang.where(fact("l1"), fma(l2, size, l1) * size, l2 * theta * theta)
    return lang.where(fact("l2"), ridge, lang.where(fact("l1"), l1 * size, 0))
