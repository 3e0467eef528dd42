"""Running sums that add exactly, and the mean and standard error that follow from them."""

import math
from typing import NamedTuple

from . import results

# A finite sum is an integer count of 2^-_PLACES, which holds any float. Otherwise it is inf or NaN.
_Sum = int | float
_PLACES = 1074
_ONE = 2**_PLACES


def _exact(number: float) -> _Sum:
    if not math.isfinite(number):
        return number
    numerator, denominator = number.as_integer_ratio()
    return numerator << (_PLACES + 1 - denominator.bit_length())


def _add(a: _Sum, b: _Sum) -> _Sum:
    return a + b if type(a) is type(b) else a if isinstance(a, float) else b


def _rounded(number: _Sum, divisor: _Sum = _ONE) -> float:
    try:
        return number if isinstance(number, float) else number / divisor
    except OverflowError:
        return math.inf if number > 0 else -math.inf


class Sums(NamedTuple):
    """Σa, Σw, the number of samples, Σa², Σa·w and Σw², where a is a value times its weight w."""

    total: _Sum = 0
    weight: _Sum = 0
    samples: _Sum = 0
    squares: _Sum = 0
    products: _Sum = 0
    square_weights: _Sum = 0

    @classmethod
    def of(cls, batch: results.Moments) -> Sums:
        *moments, centre = batch
        total, weight, samples, squares, products, square_weights = map(_exact, moments)
        # Below this, a squared weight times a small deviation has lost digits to the subnormals.
        underflows = batch.weight and batch.square_weights < 1e-290
        if underflows or not all(map(math.isfinite, moments)):
            return cls(total, weight, samples, math.nan)
        numerator, denominator = centre.as_integer_ratio()
        moved = products + numerator * square_weights // denominator
        squares += numerator * (products + moved) // denominator
        return cls(total, weight, samples, squares, moved, square_weights)

    def plus(self, other: Sums) -> Sums:
        return Sums._make(map(_add, self, other, strict=True))

    def rounded(self, field: str) -> float:
        return _rounded(getattr(self, field))

    @property
    def mean(self) -> float:
        weight = results.checked_weight(_rounded(self.weight))
        if isinstance(self.total, int) and weight:
            return _rounded(self.total, self.weight)
        return float(results.mean(_rounded(self.total), weight))

    @property
    def stderr(self) -> float:
        total, weight, samples, squares, products, square_weights = self
        if isinstance(squares, float) or not weight or samples < 2 * _ONE:
            return math.nan
        # Σ w²·(value - mean)², times (Σw)².
        scatter = weight * (weight * squares - 2 * total * products) + total**2 * square_weights
        variance = _rounded(scatter * samples * _ONE, (samples - _ONE) * weight**4)
        return math.sqrt(max(0.0, variance))
