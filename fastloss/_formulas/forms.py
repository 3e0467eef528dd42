"""The ways to give a distribution. Each turns a stored number into a mass and its logarithm.

Both are relative to the row's peak, so nothing overflows and the peak's own logarithm is exactly 0.
"""

import math
from typing import Literal, NamedTuple, TypeAlias

from .._simd.elementary import exp, exp_floor, exp_unguarded, log, log_quotient, log_unguarded
from .._simd.exact import cancelling_fma, exact_difference
from .._simd.lanes import F32, Kind, Lanes, constant, fma, limits, maximum, where
from .interface import Rows

FormName: TypeAlias = Literal["weights", "raw", "logits", "tempered"]


def boost(kind: Kind) -> int:
    """A power of two that makes subnormals normal, and leaves room for sums."""
    return 60 if kind == F32 else 300


def lift(x: Lanes, factor: Lanes | float = 1.0) -> Lanes:
    """x·factor·2^boost as a normal number: 0 becomes a mass too small to matter."""
    return fma(x, factor * 2.0 ** boost(x.kind), float(limits(x.kind).tiny))


class Lifted(NamedTuple):
    mass: Lanes
    # What to add to the mass's logarithm, where the true mass is too small to hold.
    shortfall: Lanes | None = None


class Form:
    absent = 0.0  # The stored value of a class without mass.
    floor = 0.0  # The least value that serves as a peak.
    needs_peak = False

    def __init__(self, rows: Rows, name: str) -> None:
        self.rows, self.name = rows, name

    def present(self, x: Lanes) -> Lanes:
        return x > self.absent

    def mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return x

    def unit(self, peak: Lanes) -> Lanes:
        """The mass of the peak itself."""
        return peak.like(1)

    def rescale(self, value: Lanes, old: Lanes, new: Lanes) -> Lanes:
        """A sum over masses, after the peak has risen."""
        if not self.needs_peak:
            return value
        factor = self.mass(old, new)
        return where(factor > 0, value * factor, 0)

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        """Meaningless for an absent class."""
        raise NotImplementedError

    def lifted(self, x: Lanes, peak: Lanes) -> Lifted:
        """The mass, with the peak at 2^boost, as a normal number with a small relative error."""
        return Lifted(lift(x, 1 / peak))


class Raw(Form):
    """Numbers to be used as they are."""

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return log(x)


class Weights(Form):
    """Probabilities or counts, of a moderate size, to be divided by their sum."""

    def __init__(self, rows: Rows, name: str) -> None:
        super().__init__(rows, name)
        self.floor = 2.0 ** -boost(rows.real)

    def unit(self, peak: Lanes) -> Lanes:
        return peak

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        power = boost(x.kind)
        return where(x.equals(peak), 0, log_unguarded(x * (2.0**power / peak), power))


class AnyWeights(Form):
    """Probabilities or counts of any size."""

    floor = math.ulp(0)
    needs_peak = True

    def mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return x / peak

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return log_quotient(x, peak)


class Logits(Form):
    absent = -math.inf
    needs_peak = True

    def __init__(self, rows: Rows, name: str, tempered: bool) -> None:
        super().__init__(rows, name)
        self.floor = float(limits(rows.real).min)
        self.tempered = tempered

    def cooled(self, x: Lanes) -> Lanes:
        """x divided by the temperature."""
        return x * self.rows.setting(f"{self.name} coolness") if self.tempered else x

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return self.cooled(x - peak)

    def mass(self, x: Lanes, peak: Lanes) -> Lanes:
        if self.rows.precise:
            return exp(*self._exponent(*exact_difference(x, peak)))
        return exp(*self._exponent(x - peak))

    def lifted(self, x: Lanes, peak: Lanes) -> Lifted:
        high, low = self._exponent(*exact_difference(x, peak))
        assert low is not None
        power = boost(x.kind)
        floor = exp_floor(x.kind) - math.floor(power * math.log(2))
        held = maximum(floor, high)
        return Lifted(exp_unguarded(held, where(high > floor, low, 0), power), high - held)

    def _exponent(self, high: Lanes, low: Lanes | None = None) -> tuple[Lanes, Lanes | None]:
        """Divide by the temperature and keep the rounding errors, which exp would magnify."""
        if not self.tempered:
            return high, low
        coolness = self.rows.setting(f"{self.name} coolness")
        head = coolness.to(high.kind)
        rest = (coolness - head) + self.rows.setting(f"{self.name} coolness residue")
        product = high * head
        error = fma(high, rest, cancelling_fma(high, head, -product))
        return product, error if low is None else fma(low, head, error)


def make_form(rows: Rows, name: str, form: FormName) -> Form:
    if form == "raw":
        return Raw(rows, name)
    if form == "weights":
        return AnyWeights(rows, name) if rows.precise else Weights(rows, name)
    return Logits(rows, name, tempered=form == "tempered")


def everywhere(rows: Rows, number: float) -> Lanes:
    return constant(number, rows.real, rows.active.width)
