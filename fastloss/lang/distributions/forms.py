"""The ways to give a distribution. Each turns a stored number into a mass and its logarithm.

Both are relative to the row's peak, so nothing overflows and the peak's own logarithm is exactly 0.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..._codegen.formula import Rows
from ..._codegen.simd.elementary import (
    LN2,
    exp,
    exp_floor,
    exp_unguarded,
    log,
    log2_of_product,
    log_quotient,
)
from ..._codegen.simd.exact import cancelling_fma, exact_difference
from ..._codegen.simd.lanes import (
    F32,
    F64,
    Kind,
    Lanes,
    Number,
    constant,
    fma,
    limits,
    maximum,
    minimum,
    where,
)
from ..._runtime.call import temperature_of

type FormName = Literal["probabilities", "weights", "raw", "logits", "tempered"]
type Forms = Mapping[str, FormName]
# Operands beside the distributions: each row's label, and the width that each class stands for.
LABELS, MEASURE = "row's label", "class's width"


def tolerance_of(side: str) -> str:
    """The parameter that says how far from 1 a row may sum."""
    return f"{side} tolerance"


def boost(kind: Kind) -> int:
    """A power of two that makes subnormals normal, and leaves room for sums.

    In float32 that takes 23, and 60 more cover any count of classes. 2^60 times the largest total
    that `is_sound` passes, 2^36, times a logarithm below 2^8, is still under 2^127.
    """
    return 60 if kind == F32 else 300


def lift(x: Lanes, factor: Lanes | float = 1.0) -> Lanes:
    """x·factor·2^boost as a normal number: 0 becomes a mass too small to matter.

    On Zen 5, a fused multiply-add takes a subnormal x at full speed, and a plain product does not.
    """
    return fma(x, factor * 2.0 ** boost(x.kind), float(limits(x.kind).tiny))


def divisor_lift(x: Lanes) -> Lanes:
    """2^60 where 1 / x is near overflow, and else 1. A mean may scale that back into range.

    Above 2^66 times the least normal number, even a scale of 1e20 (2^66) over x does not overflow.
    """
    return where(abs(x) < float(limits(x.kind).tiny) * 2.0**66, x.like(2.0**60), 1)


class Lifted(NamedTuple):
    mass: Lanes
    # What to add to the mass's logarithm, where the true mass is too small to hold.
    shortfall: Lanes | None = None


class Form:
    absent = 0.0  # The stored value of a class without mass.
    floor = 0.0  # The least value that serves as a peak.
    needs_peak = False
    score_unit = 1.0
    tracks_peak = True  # Whether a sweep that splits off the peak must first find it.

    def __init__(self, rows: Rows, name: str) -> None:
        self.rows, self.name = rows, name

    def present(self, x: Lanes) -> Lanes:
        return x > self.absent

    def is_top(self, x: Lanes, peak: Lanes) -> Lanes:
        return x.equals(peak)

    def mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return x

    def wide_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        """In float64, so that a difference of two float32 rows keeps its digits."""
        return x.to(F64)

    def unit(self, peak: Lanes) -> Lanes:
        """The mass of the peak itself."""
        return peak.like(1)

    def rescale(self, value: Lanes, old: Lanes, new: Lanes) -> Lanes:
        """A sum over masses, after the peak has risen."""
        if not self.needs_peak:
            return value
        factor = self.mass(old, new)
        return where(factor > 0, value * factor, 0)

    def shrinkage(self, old: Lanes, new: Lanes) -> Lanes:
        """What a rise of the peak multiplies the `lifted` masses by, to the last digit."""
        return old / new

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        """Meaningless for an absent class."""
        raise NotImplementedError

    def score(self, x: Lanes, peak: Lanes) -> Lanes:
        """`log_mass` over `score_unit`, which can be multiplied in after the sum."""
        return self.log_mass(x, peak)

    def lifted(self, x: Lanes, peak: Lanes) -> Lifted:
        """The mass, with the peak at 2^boost, as a normal number with a small relative error."""
        return Lifted(lift(x, 1 / peak))

    def wide_lifted(self, x: Lanes, peak: Lanes) -> Lifted:
        """The same with the mass in float64."""
        factor = 2.0 ** boost(x.kind) / peak.to(F64)
        return Lifted(fma(self.wide_mass(x, peak), factor, float(limits(x.kind).tiny)))


class Raw(Form):
    """Numbers to be used as they are."""

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return log(x)


class Weights(Form):
    """Probabilities or counts, of a moderate size, to be divided by their sum."""

    score_unit = LN2

    def __init__(self, rows: Rows, name: str) -> None:
        super().__init__(rows, name)
        self.floor = 2.0 ** -boost(rows.real)

    def unit(self, peak: Lanes) -> Lanes:
        return peak

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return self.score(x, peak) * self.score_unit

    def score(self, x: Lanes, peak: Lanes) -> Lanes:
        return where(self.is_top(x, peak), 0, log2_of_product(x, 1 / peak, boost(x.kind)))


class Probabilities(Weights):
    """Weights that must sum to about 1, so that one comparison finds a dominant class.

    A sweep takes logarithms relative to 1. The peak is then that class's mass, or else the total.
    """

    tracks_peak = False

    def is_top(self, x: Lanes, peak: Lanes) -> Lanes:
        return x > 0.6  # Over half of any total within the tolerance, so only one class can be.


class AnyWeights(Form):
    """Probabilities or counts of any size."""

    needs_peak = True

    def __init__(self, rows: Rows, name: str) -> None:
        super().__init__(rows, name)
        self.floor = math.ulp(0)  # Not at import, when subnormals may be flushed to 0.

    def mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return x / peak

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return log_quotient(x, peak)


def _lifted_floor(kind: Kind) -> float:
    """Subnormals are slow, so the lifted mass is a mantissa's width above them.

    The odd quarter of an octave keeps it apart from the powers of two, which absent classes have.
    """
    return exp_floor(kind) + (limits(kind).nmant + 3.25 - boost(kind)) * LN2


class Logits(Form):
    absent = -math.inf
    needs_peak = True

    def __init__(self, rows: Rows, name: str, tempered: bool) -> None:
        super().__init__(rows, name)
        self.floor = float(limits(rows.real).min)
        self.tempered, self.careful = tempered, rows.precise  # Then masses have their last digit.

    @property
    def _temperature(self) -> Lanes:
        return self.rows.parameter(temperature_of(self.name))

    def over_temperature(self, x: Lanes) -> Lanes:
        """x divided by the temperature."""
        return x * (1 / self._temperature) if self.tempered else x

    def times_temperature(self, x: Number) -> Number:
        """x times the temperature."""
        return x * self._temperature if self.tempered else x

    def log_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return self.over_temperature(x - peak)

    def mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return self.shrinkage(x, peak) if self.careful else exp(*self.exponent(x - peak))

    def shrinkage(self, old: Lanes, new: Lanes) -> Lanes:
        return exp(*self.exponent(*exact_difference(old, new)))

    def lifted(self, x: Lanes, peak: Lanes) -> Lifted:
        high, low = self.exponent(*exact_difference(x, peak))
        assert low is not None
        floor = _lifted_floor(x.kind)
        held = maximum(floor, high)
        mass = exp_unguarded(held, where(high > floor, low, 0), boost(x.kind))
        return Lifted(mass, high - held)

    def wide_mass(self, x: Lanes, peak: Lanes) -> Lanes:
        return exp(self.log_mass(x.to(F64), peak.to(F64)))

    def wide_lifted(self, x: Lanes, peak: Lanes) -> Lifted:
        floor = _lifted_floor(x.kind)
        held = maximum(floor, self.log_mass(x.to(F64), peak.to(F64)))
        shortfall = minimum(self.log_mass(x, peak) - floor, 0)
        return Lifted(exp_unguarded(held, None, boost(x.kind)), shortfall)

    def exponent(self, high: Lanes, low: Lanes | None = None) -> tuple[Lanes, Lanes | None]:
        """Divide by the temperature and keep the rounding errors, which exp would magnify."""
        if not self.tempered:
            return high, low
        inverse = 1 / self._temperature
        head = inverse.to(high.kind)
        rest = (inverse - head) + cancelling_fma(inverse, -self._temperature, 1) * inverse
        product = high * head
        error = fma(high, rest, cancelling_fma(high, head, -product))
        return product, error if low is None else fma(low, head, error)


def make_form(rows: Rows, name: str, form: FormName) -> Form:
    if form == "raw":
        return Raw(rows, name)
    if form in ("logits", "tempered"):
        return Logits(rows, name, tempered=form == "tempered")
    if rows.precise:
        return AnyWeights(rows, name)
    return Weights(rows, name) if form == "weights" else Probabilities(rows, name)


def inverse_temperature(form: Form) -> Lanes:
    assert isinstance(form, Logits)
    return form.over_temperature(constant(1, F64))


def reads(*forms: Form) -> dict[str, float]:
    """Classes without mass pad the end of a row."""
    return {form.name: form.absent for form in forms}
