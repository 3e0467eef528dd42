"""The keyword `gamma` of both cross-entropies: a term weighs (1 - its probability)^gamma."""

import math
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from .. import lang
from .._codegen.formula import Rows
from .._codegen.simd import special
from .._codegen.simd.lanes import Lanes, fma, where
from ..lang import Expr
from ..lang.domains import NO_LEEWAY, Optional
from ..lang.graph import Value, node
from ..lang.math import define, fact, given

SQUARED = "gamma is 2"  # The usual one, which needs no slow power.


class _Gamma(Optional):
    moderate = 1e-6, 8  # It magnifies a probability's error, of 1e-6 in float32.
    leeway = NO_LEEWAY

    def parameters(self, name: str, value: Any) -> dict[str, float]:
        found = super().parameters(name, value)
        return found | {SQUARED: 1} if found.get(name) == 2 else found


GAMMA = _Gamma(0, 20, "between 0 and 20")


class Focused(NamedTuple):
    """A class's focal loss, and its first two derivatives by the plain loss."""

    value: Lanes
    slope: Lanes
    curvature: Lanes


def focused(rows: Rows, loss: Lanes, rest: Lanes, squared: bool) -> Focused:
    """From -log of the class's probability, and 1 minus that probability."""
    gamma = loss.like(rows.parameter("gamma"))
    weight = rest * rest if squared else special.power(rest, gamma)
    lower = rest if squared else special.power(rest, gamma - 1)
    lower = where(lower < math.inf, lower, 0)  # As other infinite slopes of a finite value are.
    ratio = where(rest.equals(0), 1, where(loss < math.inf, loss * (1 - rest) / rest, 0))
    bending = lower * (1 - rest) * fma(gamma - 1, ratio, 2) - weight * ratio
    return Focused(loss * weight, fma(ratio, gamma, 1) * weight, bending * gamma)


def focal(loss: Expr, rest: Expr, gamma: Value) -> Expr:
    """The same in a graph. Without `gamma` it is the plain loss."""
    squared, other = (node("focal value", loss, rest, data=data) for data in (SQUARED, ""))
    return lang.where(given(gamma), lang.where(fact(SQUARED), squared, other), loss)


def _emit(field: str, context: Any, step: Expr, loss: Lanes, rest: Lanes) -> Lanes:
    return getattr(focused(context.rows, loss, rest, step.data == SQUARED), field)


def _times(field: str, t: Expr, step: Expr, *args: Expr) -> Expr:
    return lang.times(node(f"focal {field}", *args, data=step.data), t)


for _field, _next in zip_longest(Focused._fields, Focused._fields[1:]):
    _partial = _next and partial(_times, _next)
    define(f"focal {_field}", partial(_emit, _field), _partial, in_context=True, strict=False)
