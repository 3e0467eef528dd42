"""Running sums that add exactly, and the mean and standard error that follow from them."""

import math
from typing import NamedTuple

from . import goals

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
    def of(cls, batch: goals.Moments, centre: float) -> "Sums":
        """Restate moments that were taken about `centre`."""
        total, weight, samples, squares, products, square_weights = map(_exact, batch)
        if not all(map(math.isfinite, batch)):
            return cls(total, weight, samples, math.nan)
        numerator, denominator = centre.as_integer_ratio()
        moved = products + numerator * square_weights // denominator
        squares += numerator * (products + moved) // denominator
        return cls(total, weight, samples, squares, moved, square_weights)

    def plus(self, other: "Sums") -> "Sums":
        return Sums._make(map(_add, self, other))

    def rounded(self, field: str) -> float:
        return _rounded(getattr(self, field))

    @property
    def mean(self) -> float:
        if isinstance(self.total, int) and isinstance(self.weight, int) and self.weight:
            return _rounded(self.total, self.weight)
        return float(goals.mean(_rounded(self.total), _rounded(self.weight)))

    @property
    def stderr(self) -> float:
        total, weight, samples, squares, products, square_weights = self
        if isinstance(squares, float) or not weight or samples < 2 * _ONE:
            return math.nan
        # Σ w²·(value - mean)², times (Σw)².
        scatter = weight * (weight * squares - 2 * total * products) + total**2 * square_weights
        variance = _rounded(scatter * samples * _ONE, (samples - _ONE) * weight**4)
        return math.sqrt(max(0.0, variance))


def better_centre(batch: goals.Moments, centre: float) -> float | None:
    """The batch's mean, if the squares about `centre` have rounded its scatter away."""
    if not batch.weight or not math.isfinite(mean := batch.total / batch.weight):
        return None
    shift = mean - centre
    scatter = batch.squares - shift * (2 * batch.products - shift * batch.square_weights)
    far = scatter < batch.squares * 1e-4 and not math.isclose(mean, centre, rel_tol=1e-13)
    return mean if far else None
