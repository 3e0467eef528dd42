"""The fast trace of KL: one sweep, from terms that cannot cancel.

With u and v the masses of p and q, x = log(v / u) and g = v - u - u·x, which is never negative:

    KL = G/U - (t - log(1 + t)),   t = (G + M) / U = V/U - 1

where capitals are sums and M = Σ u·x. The two terms cancel only if V/U is far from 1 next to the
spread of x. Each row's error is bounded, and a row that fails is swept again with v divided by V/U,
and with v - u from float64 masses. The few that fail again go to the precise trace.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from .._codegen.formula import Named, Reducer, Step, everywhere, peak_key
from .._codegen.simd.control import Variable, when
from .._codegen.simd.elementary import exp, exp_and_remainder, log_quotient, log_ratio
from .._codegen.simd.exact import exact_difference
from .._codegen.simd.lanes import (
    F32,
    Lanes,
    Number,
    fma,
    is_nan,
    limits,
    maximum,
    minimum,
    where,
)
from ..lang.distributions.forms import MEASURE, Form, Lifted, Logits, Raw, boost, lift, reads
from ..lang.distributions.mass import Mass, Normaliser, Reach, is_sound, survives_underflow
from ..lang.distributions.pair import logit_gap
from ..lang.distributions.rounding import (
    allowed_error,
    error_of_masses,
    error_of_plain_mass,
    error_of_sum,
)


class Divergence(NamedTuple):
    value: Lanes
    good: Lanes
    p: Normaliser
    q: Normaliser
    sums: Named


class _Centre(NamedTuple):
    """What a first sweep has found out about a row."""

    peaks: Named
    quotient: Lanes  # V/U
    log: Lanes  # Its logarithm.


class _Estimate(NamedTuple):
    value: Lanes
    sure: Lanes
    quotient: Lanes
    log: Lanes


class _Terms(Reducer):
    """U, V, M and G, and the `slack`: how much of G was cancelled when they were restated."""

    scale = 1.0  # Of the sums, over the forms' own masses.
    exact_gap = True  # Whether x is right to its own last digit, or only to that of u and v.
    # In roundings: of one element's g, and what u and v per_mass, which nothing magnifies.
    remainder_error: float
    mass_error: float

    def __init__(self, p: Form, q: Form, centre: _Centre | None) -> None:
        self.p, self.q, self.reach, self.centre = p, q, Reach(p, q), centre
        self.totals = self.key("U"), self.key("V")
        self.reads, self.peaked = reads(p, q), p.needs_peak or q.needs_peak
        if self.peaked and not centre:
            self.peaks = {p.name: p.floor, q.name: q.floor}
            # In float64 restating has errors that count, and along an even grad they add up.
            self.carries = (
                (self.key("slack"),)
                if p.rows.real == F32
                else (self.key("slack"), self.key("restated"))
            )

    def key(self, name: str) -> str:
        """Both directions may share a sweep."""
        return f"{name} from {self.p.name}"

    def about(self, centre: _Centre) -> Self:
        """The same terms with a V/U near 1."""
        raise NotImplementedError

    def peak(self, form: Form, at: Step) -> Lanes:
        return self.centre.peaks[form.name] if self.centre else at.peak(form.name)

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        if not self.peaks:
            return {}
        alpha, beta = (f.shrinkage(old[f.name], new[f.name]) for f in (self.p, self.q))
        delta = self.step(old, new, alpha, beta)
        u, v = sums[self.totals[0]] * alpha, sums[self.totals[1]] * beta
        m = where(alpha > 0, sums[self.key("M")] * alpha, 0)
        g = where(beta > 0, sums[self.key("G")] * beta, 0)
        moved = m + where(u > 0, u * delta, 0)
        # Beyond a step of 1, V - U - M has no small remainder to lose, and e^delta may overflow.
        near, remainder = abs(delta) < 1, exp_and_remainder(delta)[1]
        new_g = where(near, g + m * (delta + remainder) + u * remainder, v - u - moved)
        slack = sums[self.key("slack")] * beta + maximum(where(near, g, v + u) - new_g, 0)
        found = {
            self.totals[0]: u,
            self.totals[1]: v,
            self.key("M"): moved,
            self.key("G"): new_g,
            self.key("slack"): slack,
        }
        if self.key("restated") in self.carries:  # The mass, times how often it was restated.
            found[self.key("restated")] = fma(sums[self.key("restated")], alpha, u)
        return found

    def step(self, old: Named, new: Named, alpha: Lanes, beta: Lanes) -> Lanes:
        """What the new peaks add to x, which is log(beta / alpha)."""
        p_drop, q_drop = (f.log_mass(old[f.name], new[f.name]) for f in (self.p, self.q))
        # Where a factor is near underflow, the old sums no longer count, and a rough step will do.
        return where(minimum(alpha, beta) > 1e-200, log_quotient(beta, alpha), q_drop - p_drop)

    def distribution(self, form: Form, total: Lanes, sums: Named) -> Normaliser:
        peak = sums[peak_key(form.name)] if self.peaks else everywhere(form.rows, 1)
        total = total * (1 / self.scale) * form.unit(peak)
        good = is_sound(form, peak, total, sums.get(f"{form.name} least"))
        return Normaliser(form, peak, total, good)

    def result(self, sums: Named) -> Divergence:
        p = self.distribution(self.p, sums[self.totals[0]], sums)
        q = self.distribution(self.q, sums[self.totals[1]], sums)
        good, impossible = p.good & q.good, self.reach.impossible(sums)
        if self.key("nan") in sums:
            good &= ~is_nan(sums[self.key("nan")])
        if isinstance(self.p, Raw):
            value = 0 - sums[self.key("M")] * (1 / self.scale)
            sure = abs(value) < math.inf
        else:
            value, sure = self._normalised(sums, p, q, good & ~impossible)
            # 1e-19 is a tenth of the least absolute error that is promised.
            sure &= survives_underflow(self.p, value, self.reach.depth(sums, p, q), 1e-19)
        return Divergence(
            where(impossible, math.inf, value), good & (sure | impossible), p, q, sums
        )

    def _normalised(
        self, sums: Named, p: Normaliser, q: Normaliser, wanted: Lanes
    ) -> tuple[Lanes, Lanes]:
        rows, first = self.p.rows, self.estimate(sums)
        if not self.cancelling:
            return first.value, first.sure
        value, sure = Variable.of(first.value), Variable.of(first.sure)
        again = rows.active & wanted & ~first.sure
        with when(again.any(), likely=False):
            again &= first.value < math.inf
            if not self.exact_gap and rows.real != F32:  # No wider type mends the masses' errors.
                again &= error_of_masses(first.value, 1) < allowed_error(first.value)
            peaks = {side.form.name: side.peak for side in (p, q)}
            terms = self.about(_Centre(peaks, first.quotient, first.log))
            second = terms.estimate(rows.sweep(terms, only=again))
            value.set(where(again, second.value, first.value))
            sure.set(first.sure | again & second.sure)
        return value.get(), sure.get()

    def estimate(self, sums: Named) -> _Estimate:
        per_mass = 1 / sums[self.totals[0]]
        g, m = sums[self.key("G")] * per_mass, sums[self.key("M")] * per_mass
        t = g + m
        quotient = t + 1 if self.centre else sums[self.totals[1]] * per_mass
        near = abs(quotient - 1.25) < 0.75  # From 1/2 to 2, where 1 + t keeps the digits of t.
        if not self.centre:  # Beside a huge finite mask, g and m cancel to noise.
            near &= abs(t + 1 - quotient) < 0.25
        ratio = log_ratio(t.like(1), where(near, t + 1, quotient), where(near, t, quotient - 1))
        value = maximum(0, where(near, g - ratio.remainder, ratio.log - m))

        # The error in roundings: that of each sum, times the value's derivative by that sum.
        # M's is relative to Σ u·|x| / U, which is below both √(2g) + g and 2·log(1 + V/U) - m.
        # With t² ≤ 2g·(1 + 2t/3), the near case comes to a multiple of g. In the other case,
        # 2·log(1 + V/U) ≤ 2·max(log(V/U), 0) + 1.4, and U's and V's own sums add 1/2 to that 1.4.
        added, log = error_of_sum(self.p.rows, bool(self.cancelling)), abs(ratio.log)
        merges = (
            sums[self.key("restated")] * per_mass if self.key("restated") in self.carries else 0
        )
        of_g = fma(added, 3, self.remainder_error) + merges * 6
        close = g * fma(added, maximum(t * 3, -t), of_g)
        apart = fma(added * 2, maximum(ratio.log, 0) + maximum(1.9 - m, 0.9), self.mismatch())
        error = where(near, close, apart * quotient)
        if self.peaks:
            error = fma(sums[self.key("slack")] * per_mass, of_g + self.mismatch(), error)
        # Within its series, which reaches at least to log(4/3) > 0.28, the logarithm's remainder
        # has a small relative error. Beyond, it has the logarithm's own, of 4 roundings.
        left = fma(
            where(log < 0.28, ratio.remainder, log), -4, allowed_error(value, self.mass_error)
        )
        if not self.exact_gap:
            left -= error_of_masses(value, merges * 6 + bool(self.centre))
        sure = (error <= left * quotient) & (value < math.inf)
        return _Estimate(value, sure & near if self.centre else sure, quotient, ratio.log)

    def mismatch(self) -> Number:
        """How many roundings V's terms may be from u·e^x, beyond those of their product."""
        return 0


class LogitTerms(_Terms):
    """For logits at one temperature, whose difference is x itself."""

    p: Logits
    # exp's remainder is within 4.2e-7, and exp(x - peak) within 20 on average over a row.
    remainder_error, mass_error = 7, 20

    def __init__(
        self, p: Form, q: Form, masses: Sequence[Mass] = (), centre: _Centre | None = None
    ) -> None:
        """If the sweep has the two `masses` anyway, they serve as U and V."""
        super().__init__(p, q, centre)
        self._alone = not masses
        if masses:
            self.totals = masses[0].total_key, masses[1].total_key
        self.cancelling = (*self.totals, self.key("M"), self.key("G"))
        if centre:
            high, low = exact_difference(centre.peaks[self.q.name], centre.peaks[self.p.name])
            high, lower = exact_difference(high, self.p.times_temperature(-centre.log))
            self._shift = high, low + lower

    def about(self, centre: _Centre) -> Self:
        return type(self)(self.p, self.q, centre=centre)

    def visit(self, at: Step) -> None:
        z, w = at[self.p.name], at[self.q.name]
        z_peak, w_peak = self.peak(self.p, at), self.peak(self.q, at)
        # Where u is nothing beside v, raise it to e^-cap·v, so that v = u·e^x holds there too.
        # That adds cap·e^-cap·V/U to the result: under a rounding while V/U is below 2e4.
        cap = 30 if z.kind == F32 else 60
        x = minimum(self._gap(at), cap)
        growth, remainder = exp_and_remainder(x)
        if self._alone:
            below = self.p.times_temperature(self.centre.log + cap if self.centre else cap)
            u = exp(*self.p.exponent(maximum((w - w_peak) - below, z - z_peak)))
            at.add(self.key("U"), u)
        else:
            v, least = self.q.mass(w, w_peak), float(limits(z.kind).tiny) * math.exp(cap)
            u = maximum(where(v > least, v * math.exp(-cap), 0), self.p.mass(z, z_peak))
        at.add(self.key("M"), u, x)
        at.add(self.key("G"), u, remainder)
        if self.centre:
            return
        if self._alone:
            # A masked w under a present z hides from V, but then the result is inf whatever V is.
            at.add(self.key("V"), u, growth)
            # A NaN in z reaches U, but the cap hides one in w. Any other w adds 0 here.
            at.add(self.key("nan"), maximum(0, w - w_peak))
        self.reach.visit(at)

    def _gap(self, at: Step) -> Lanes:
        if self.centre:
            return logit_gap(self.p, at[self.p.name], at[self.q.name], self._shift)
        a, b = sorted((self.p.name, self.q.name))  # Both directions then share the arithmetic.
        gap = logit_gap(self.p, at[a], at[b], exact_difference(at.peak(b), at.peak(a)))
        return gap if a == self.p.name else -gap

    def step(self, old: Named, new: Named, alpha: Lanes, beta: Lanes) -> Lanes:
        return logit_gap(
            self.p,
            old[self.p.name],
            old[self.q.name],
            exact_difference(new[self.q.name], new[self.p.name]),
        )

    def mismatch(self) -> Number:
        return 0 if self._alone else error_of_plain_mass(self.p.rows, self.p.tempered) * 2

    def distribution(self, form: Form, total: Lanes, sums: Named) -> Normaliser:
        found = super().distribution(form, total, sums)
        # The raised masses give even a fully masked row a total.
        found.good &= found.peak > form.floor
        return found


class RatioTerms(_Terms):
    """For any other pair, from the quotient of the masses."""

    remainder_error = 31  # The remainder of log is within 1.85e-6.

    def __init__(
        self, p: Form, q: Form, measured: bool, checks: bool, centre: _Centre | None = None
    ) -> None:
        """It `checks` for negative numbers, unless the sweep has masses that do."""
        super().__init__(p, q, centre)
        self._checks = checks
        self.scale, self._wide = 2.0 ** boost(p.rows.real), bool(centre) and p.rows.real == F32
        self.exact_gap = self._wide or not (self.peaked or centre)
        # Beyond the series, where g is above u / 15, rounding u and v moves it by up to this.
        self.mass_error = 8 if self._wide else 0
        if p.tracks_peak or q.tracks_peak:  # Two rows of probabilities are centred as they come.
            self.cancelling = (*self.totals, self.key("M"), self.key("G"))
        self._measured = measured
        self.reads = {**self.reads, MEASURE: 0} if measured else self.reads
        # One side is scaled up, since the other might turn subnormal if it were scaled down.
        self._factors = centre and (maximum(centre.quotient, 1), maximum(1 / centre.quotient, 1))

    def about(self, centre: _Centre) -> Self:
        return type(self)(self.p, self.q, self._measured, False, centre)

    def _lifted(self, form: Form, at: Step) -> Lifted:
        x = at[form.name]
        if self._checks and not isinstance(form, Logits):
            at.least(f"{form.name} least", x)
        if self._wide:
            return form.wide_lifted(x, self.peak(form, at))
        return form.lifted(x, self.peak(form, at)) if self.peaked else Lifted(lift(x))

    def visit(self, at: Step) -> None:
        u, (v, shortfall) = self._lifted(self.p, at).mass, self._lifted(self.q, at)
        if self._factors:
            u, v = u * self._factors[0].to(u.kind), v * self._factors[1].to(v.kind)
        gap = (v - u).to(F32) if self._wide else None
        u, v = (mass.to(self.p.rows.real) for mass in (u, v))
        x, g = log_ratio(u, v, gap)
        if shortfall is not None:
            shortfall = where(self.p.present(at[self.p.name]), shortfall, 0)
            x, g = x + shortfall, fma(-u, shortfall, g)
        weight = at[MEASURE] if self._measured else None
        at.add(self.key("U"), u, weight)
        at.add(self.key("M"), u if weight is None else u * weight, x)
        at.add(self.key("G"), g, weight)
        if not self.centre:
            at.add(self.key("V"), v, weight)
            self.reach.visit(at)
