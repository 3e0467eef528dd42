"""The keyword `gamma` of both cross-entropies: a term weighs (1 - its probability)^gamma."""

import math
from typing import Any

from .. import lang
from .._codegen.formula import Rows
from .._codegen.simd import special
from .._codegen.simd.lanes import Lanes, fma, where
from ..lang import Expr
from ..lang.domains import NO_LEEWAY, Optional
from ..lang.graph import Value, lift
from ..lang.math import fact, given

SQUARED = "gamma is 2"  # The usual one, which needs no slow power.


class _Gamma(Optional):
    moderate = 1e-6, 8  # It magnifies a probability's error, of 1e-6 in float32.
    leeway = NO_LEEWAY

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        found = super().parameters(name, value)
        return found | {SQUARED: 1} if found.get(name) == 2 else found


GAMMA = _Gamma(0, 20, "between 0 and 20")


def focus(rest: Value, gamma: Value) -> Expr:
    """A term's weight, from 1 minus its probability."""
    rest = lift(rest)
    return lang.where(given(gamma), lang.where(fact(SQUARED), rest * rest, rest**gamma), 1)


def focused(rows: Rows, loss: Lanes, squared: bool) -> tuple[Lanes, Lanes]:
    """The focal loss of a class whose -log probability is `loss`, and its derivative by that."""
    gamma, rest = loss.like(rows.parameter("gamma")), 0 - special.expm1(-loss)
    weight = rest * rest if squared else special.power(rest, gamma)
    ratio = where(rest.equals(0) | loss.equals(math.inf), 0, loss * (1 - rest) / rest)
    return loss * weight, fma(ratio, gamma, 1) * weight
