"""Add up a row's mass, check the row, and normalise it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ..._codegen.formula import Named, Reducer, Step, everywhere, peak_key
from ..._codegen.simd.elementary import log, log1p
from ..._codegen.simd.lanes import F32, Lanes, fma, limits, where
from .forms import AnyWeights, Form, Logits, Raw, divisor_lift, tolerance_of

_SLOPE = 2.0**-10


@dataclass
class Normaliser:
    form: Form
    peak: Lanes
    total: Lanes  # Of the masses. Raw rows are not divided by it.
    good: Lanes
    # The mass of all classes but one at the peak, over the peak's.
    others: Lanes | None = None

    def normalised(self, mass: Lanes) -> Lanes:
        return mass if isinstance(self.form, Raw) else mass * (1 / self.total)

    def probability(self, at: Step) -> Lanes:
        return self.normalised(self.form.mass(at[self.form.name], self.peak))

    def complement(self, at: Step) -> Lanes:
        """1 minus the probability, with its digits at a dominant class."""
        assert self.others is not None
        top = self.form.is_top(at[self.form.name], self.peak)
        return where(top, self.others / (self.others + 1), 1 - self.probability(at))

    @property
    def log_total(self) -> Lanes:
        if isinstance(self.form, Raw):
            return self.total.like(0)
        return log(self.total) if self.others is None else log1p(self.others)

    def log_probability(self, x: Lanes) -> Lanes:
        return where(self.form.present(x), self.form.log_mass(x, self.peak), -math.inf) - (
            self.log_total
        )

    @property
    def inverse_total(self) -> Lanes:
        """1 over the sum of the stored numbers."""
        return 1 / self.total / (self.peak / self.form.unit(self.peak))

    def per_total(self, at: Step, value: Lanes) -> Lanes:
        """`value` over the sum of the stored numbers, or 0 for a class without mass."""
        value = self.normalised(value) / (self.peak / self.form.unit(self.peak))
        return where(self.form.present(at[self.form.name]), value, 0)

    def grad(self, at: Step, target: Callable[[Per], Lanes], total: Lanes, scale: Lanes) -> Lanes:
        """`scale` times the derivative of -Σ target·log probability by a stored number.

        `total` is the row's sum of targets, which normalising spreads over all classes.
        """
        form, x = self.form, at[self.form.name]
        if isinstance(form, Logits):
            plain = where(form.present(x), self.probability(at) * total - target(Per(at)), 0)
        else:
            per = PerStored(at, x)
            plain, scale = 0 - target(per), scale * per.lift
            if isinstance(form, Raw):
                return plain * scale
            plain += self.normalised(total) / (self.peak / form.unit(self.peak) * per.lift)
        if self.others is not None:
            # At a dominant class, the probability minus 1 would cancel.
            exact = (total - target(Per(at))) - total * (self.others / (self.others + 1))
            exact = exact if isinstance(form, Logits) else exact / (self.peak * per.lift)
            plain = where(form.is_top(x, self.peak), where(self.others < 0.5, exact, plain), plain)
        return (form.over_temperature(plain) if isinstance(form, Logits) else plain) * scale

    def curvature(self, at: Step, total: Lanes, scale: Lanes) -> Lanes:
        """Of logits, the derivative of `grad` by the same one."""
        form = self.form
        assert isinstance(form, Logits)
        factor = form.over_temperature(form.over_temperature(total)) * scale
        return self.probability(at) * self.complement(at) * factor


class Per:
    """Gives the pieces of a class's target, as they are."""

    def __init__(self, at: Step) -> None:
        self.at = at

    def number(self, value: Lanes) -> Lanes:
        return value

    def probability(self, side: Normaliser) -> Lanes:
        return side.probability(self.at)


class PerStored(Per):
    """Gives them over x·`lift`, with no step that overflows or is rounded to a subnormal."""

    def __init__(self, at: Step, x: Lanes) -> None:
        super().__init__(at)
        self.lift = divisor_lift(x)
        self._divisor = abs(x) * self.lift * self.lift

    def _divided(self, lifted: Lanes) -> Lanes:
        return where(lifted.equals(0), 0, lifted / self._divisor)

    def number(self, value: Lanes) -> Lanes:
        return self._divided(value * self.lift)

    def probability(self, side: Normaliser) -> Lanes:
        if isinstance(side.form, Logits):
            return self.number(side.probability(self.at))
        mass = side.form.mass(self.at[side.form.name] * self.lift, side.peak)
        return side.normalised(self._divided(mass))


def is_sound(form: Form, peak: Lanes, total: Lanes, least: Lanes | None) -> Lanes:
    """Whether a row is valid and, in the fast trace, of a size that its arithmetic can take."""
    rows, largest = form.rows, float(limits(total.kind).max)
    if isinstance(form, Logits):
        # The margin leaves room to divide a difference of logits by a moderate temperature.
        return (total > 0) & (abs(peak) <= (largest if rows.precise else largest * 1e-9))
    assert least is not None
    if isinstance(form, AnyWeights):
        good = (least >= 0) & (total > 0) & (peak <= largest)
        total = total * peak
    elif rows.precise:
        return least >= 0
    else:
        # Times 2^boost, a mass that counts beside such a total is normal, and a sum finite.
        low, high = (2.0**-20, 2.0**36) if total.kind == F32 else (2.0**-200, 2.0**200)
        good = (least >= 0) & (total >= low) & (total <= high)
    if isinstance(form, Raw):
        return good
    return good & (abs(total - 1) <= rows.parameter(tolerance_of(form.name)))


class Mass(Reducer):
    """The total mass of a row, weighed by the `measure` operand if there is one.

    With `split`, the mass below the peak is also summed, so that a confident row keeps its digits.
    """

    def __init__(self, form: Form, split: bool = False, measure: str | None = None) -> None:
        self.form, self._measure = form, measure
        self._split = split and not isinstance(form, Raw)
        self.reads = {form.name: form.absent} | ({measure: 0} if measure else {})
        tracked = form.needs_peak or (self._split and form.tracks_peak)
        self.peaks = {form.name: form.floor} if tracked else {}
        self.total_key, self._rest, self._least = (
            f"{form.name} {key}" for key in ("total", "rest", "least")
        )

    def peak_at(self, at: Step) -> Lanes:
        return at.peak(self.form.name) if self.peaks else at[self.form.name].like(1)

    def visit(self, at: Step) -> None:
        form, x, peak = self.form, at[self.form.name], self.peak_at(at)
        mass = form.mass(x, peak)
        at.add(self.total_key, mass, at[self._measure] if self._measure else None)
        if self._split:
            at.add(self._rest, mass, only=~form.is_top(x, peak))
        if isinstance(form, Raw) and form.rows.precise:
            # A sum of valid numbers may overflow here, so it cannot vouch for them.
            at.least(self._least, where(x < math.inf, x, -1))
        elif not isinstance(form, Logits):
            at.least(self._least, x)

    def total(self, sums: Named) -> Lanes:
        return sums[self.total_key]

    def rest(self, sums: Named) -> Lanes:
        return sums[self._rest]

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        if not self.peaks:
            return {}
        before, after = old[self.form.name], new[self.form.name]
        # Adding 0·total keeps a NaN that would otherwise vanish with the mass.
        total = self.form.rescale(self.total(sums), before, after) + self.total(sums) * 0
        rest = {self._rest: where(after > before, total, sums[self._rest])} if self._split else {}
        return {self.total_key: total} | rest

    def result(self, sums: Named) -> Normaliser:
        form, total = self.form, self.total(sums)
        peak = sums[peak_key(form.name)] if self.peaks else everywhere(form.rows, 1)
        good = is_sound(form, peak, total, sums.get(self._least))
        if not self._split:
            return Normaliser(form, peak, total, good)
        if not form.tracks_peak:
            rest = sums[self._rest]
            # The difference is 0 or a class above 0.6, but for rounding.
            dominated = total - rest > 0.3
            peak = where(dominated, total - rest, total)
            return Normaliser(form, peak, total, good, where(dominated, rest / peak, 0))
        unit = form.unit(peak)
        # The rest leaves out every class at the peak, so it serves only where there is just one.
        # A second would make the total 2 units. From 1.5, the subtraction loses under 2 bits.
        others = where(total < unit * 1.5, sums[self._rest], total - unit)
        return Normaliser(form, peak, total, good, others / unit)


class Reach:
    """How low q goes among the classes that p gives mass to.

    Against logits z of p, the fast trace takes the least of w·_SLOPE - z over q's logits w. That
    passes over a low w under a z that is about as low, as where both mask a class by a finite
    number.
    """

    def __init__(self, p: Form, q: Form) -> None:
        self._p, self._q, self._key = p, q, f"{q.name} least under {p.name}"
        self._sloped = isinstance(p, Logits) and isinstance(q, Logits) and not p.rows.precise

    def visit(self, at: Step, counts: Lanes | None = None) -> None:
        x, y = at[self._p.name], at[self._q.name]
        if self._sloped:  # Where both are -inf this is NaN, which a minimum passes over.
            at.least(self._key, fma(y, _SLOPE, -x), counts)
        else:
            present = self._p.present(x)
            at.least(self._key, y, present if counts is None else present & counts)

    def impossible(self, sums: Named) -> Lanes:
        """Where p has mass and q has none."""
        return sums[self._key].equals(self._q.absent)

    def depth(self, sums: Named, p: Normaliser, q: Normaliser) -> Lanes:
        """A bound on -log q over p's classes, but for some whose terms are under 1e-400."""
        if not isinstance(self._q, Logits):
            return q.peak.like(1000)  # The least float64 is e^-745, and totals are under e^139.
        least = sums[self._key]
        if self._sloped:
            assert isinstance(self._p, Logits)
            # Of the classes within 1000 of p's peak. Below, w falls too slowly to outweigh e^z.
            rounding = abs(p.peak) * 1e-6
            least = (least + p.peak - rounding - self._p.times_temperature(1000)) * (1 / _SLOPE)
        return -self._q.log_mass(least, q.peak)


def survives_underflow(p: Form, value: Lanes, depth: Lanes, allowed: float) -> Lanes:
    """Whether the masses that underflowed, each times `depth`, were too small to matter."""
    if not isinstance(p, Logits):
        return value.equals(value)
    # Each class loses under 2·tiny of mass, whose own logarithm is about 100 at most in float32.
    # That may be a tenth of the relative error. All is over `tiny`, so that no step is subnormal.
    lost = (depth + 100) * (p.rows.classes.to(value.kind) * 2)
    tiny = float(limits(value.kind).tiny)
    relative = 1e-6 if value.kind == F32 else 1e-13
    return lost <= value * (relative / tiny) + allowed / tiny
