"""Weights, moments and the derivatives of skipped samples. A lane may be a row or an element."""

import math
from collections.abc import Mapping

from .abi import DAMPING, SPREAD, TILT
from .args import KernelArgs
from .formula import Derivative
from .simd.lanes import Kind, Lanes, constant, fma, is_nan, maximum, where

type Factors = tuple[Lanes, Lanes]
_FLATTEST = 1e-16  # The least damped Hessian, as in XGBoost.


def checked(weight: Lanes) -> Lanes:
    """NaN for a weight that is negative or not finite."""
    return where(weight >= 0, fma(weight, 0, weight), math.nan)


def damped(
    args: KernelArgs, output: Derivative, derivatives: Mapping[Derivative, Lanes], seed: Lanes
) -> Lanes:
    """A Newton step must go downhill where a loss is concave, and be finite where it is linear."""
    found = derivatives[output]
    if output.order != 2 or DAMPING not in args.spec.parameters:
        return found
    found = where(found.equals(0), seed, found) * args.parameter(DAMPING)
    if TILT in args.spec.parameters:
        found = fma(derivatives[output._replace(order=1)], args.parameter(TILT), found)
    return maximum(_FLATTEST, abs(found))


class Samples:
    """A sample is invalid where its weighted value is NaN. One of weight 0 may hold anything."""

    def __init__(self, value: Lanes, weight: Lanes | None) -> None:
        """`weight` has been `checked`, unless the caller finds a bad one itself."""
        self.value = value if weight is None else where(weight.equals(0), 0, weight * value)
        self.invalid = is_nan(self.value)
        self.counted = ~self.invalid if weight is None else ~self.invalid & (weight > 0)

    def filler(self, kind: Kind) -> Lanes:
        """What stands for the results of a sample that is not counted."""
        return where(self.invalid, constant(math.nan, kind), 0)

    def seeded(self, seed: Lanes, kind: Kind) -> tuple[Lanes, Lanes]:
        """Those that have derivatives, and the others' filler. A seed of 0 wins over NaN."""
        moves = ~seed.equals(0)
        return self.counted & moves, where(self.invalid & moves, constant(math.nan, kind), 0)

    def moments(self, factor: Lanes, weight: Lanes, centre: Lanes) -> dict[str, Factors]:
        """The terms of the standard error of a weighted mean that lies near `centre`."""
        deviation = self.value * factor - weight * centre
        terms = (deviation, deviation), (deviation, weight), (weight, weight)
        count = self.counted.to(weight.kind), weight.like(1)
        return {"count": count, **dict(zip(SPREAD, terms, strict=True))}
