"""KL divergence in one sweep, from terms that cannot cancel.

With u and v the masses of p and q, x = log(v / u) and g = v - u - u·x, which is never negative:

    KL = G/U - (t - log(1 + t)),   t = (G + M) / U = V/U - 1

where capitals are sums and M = Σ u·x. The two terms cancel only if V/U is far from 1 next to the
spread of x. Each row's error is estimated, and the few that fail go to the precise trace.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._simd.elementary import exp, exp_and_remainder, log_quotient, log_ratio
from .._simd.exact import exact_difference
from .._simd.lanes import F32, Lanes, fma, limits, maximum, minimum, unordered, where
from .distribution import Distribution, Mass, Reach, is_sound, survives_underflow
from .entropy import reads
from .forms import Form, FormName, Lifted, Logits, Raw, boost, everywhere, lift, make_form
from .interface import Formula, Named, Outcome, Part, Rows, Step, Visit, peak_key

MEASURE = "measure"


def error_budget(value: Lanes) -> Lanes:
    """How large the terms that cancel into a divergence may be, for it to keep its accuracy."""
    return fma(value, 22, 2e-8) if value.kind == F32 else fma(value, 400, 4e-4)


def logit_gap(p: Logits, z: Lanes, w: Lanes, z_peak: Lanes, w_peak: Lanes) -> Lanes:
    """The difference of two log-masses, to its own last digit. NaN if either is masked."""
    high, low = exact_difference(w, z)
    shift, shift_low = exact_difference(w_peak, z_peak)
    return p.cooled((high - shift) + (low - shift_low))


class Divergence(NamedTuple):
    value: Lanes
    good: Lanes
    p: Distribution
    q: Distribution
    sums: Named


class _Terms(Part):
    """U, V, M and G, and the `slack` that restating them has cancelled."""

    scale = 1.0  # Of the sums, over the forms' own masses.
    exact_gap = True
    totals = "U", "V"  # Their keys.

    def __init__(self, p: Form, q: Form) -> None:
        self.p, self.q, self.reach = p, q, Reach(p, q)
        self.reads = reads(p, q)
        if p.needs_peak or q.needs_peak:
            self.peaks = {p.name: p.floor, q.name: q.floor}
            self.carries = ("slack",)

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        if not self.peaks:
            return {}
        p_drop, q_drop = (f.log_mass(old[f.name], new[f.name]) for f in (self.p, self.q))
        # The two factors do not cancel each other's errors, so they take the better exp.
        alpha, beta = (exp(drop, low=drop.like(0)) for drop in (p_drop, q_drop))
        delta = q_drop - p_drop
        u, v = sums[self.totals[0]] * alpha, sums[self.totals[1]] * beta
        m, g = where(alpha > 0, sums["M"] * alpha, 0), where(beta > 0, sums["G"] * beta, 0)
        moved = m + where(u > 0, u * delta, 0)
        near, remainder = abs(delta) < 1, exp_and_remainder(delta)[1]
        new_g = where(near, g + m * (delta + remainder) + u * remainder, v - u - moved)
        # How much the rounding errors of the sums are magnified, to first order.
        size = where(near, g, v + u)
        slack = sums["slack"] * beta + maximum(size - new_g, 0)
        return {self.totals[0]: u, self.totals[1]: v, "M": moved, "G": new_g, "slack": slack}

    def distribution(self, form: Form, total: Lanes, sums: Named) -> Distribution:
        peak = sums[peak_key(form.name)] if self.peaks else everywhere(form.rows, 1)
        total = total * (1 / self.scale) * form.unit(peak)
        good = is_sound(form, peak, total, sums.get(f"{form.name} least"))
        return Distribution(form, peak, total, good)

    def result(self, sums: Named) -> Divergence:
        u, v = (sums[key] for key in self.totals)
        p, q = self.distribution(self.p, u, sums), self.distribution(self.q, v, sums)
        if isinstance(self.p, Raw):
            value = 0 - sums["M"] * (1 / self.scale)
            sure = abs(value) < math.inf
        else:
            value, sure = self._normalised(u, v, sums)
            sure &= survives_underflow(self.p, value, self.reach.depth(sums, q), 1e-19)
        impossible = self.reach.impossible(sums)
        good = p.good & q.good & (sure | impossible)
        if "nan" in sums:
            good &= sums["nan"] > 0
        return Divergence(where(impossible, math.inf, value), good, p, q, sums)

    def _normalised(self, u: Lanes, v: Lanes, sums: Named) -> tuple[Lanes, Lanes]:
        share = 1 / u
        g, m, quotient = sums["G"] * share, sums["M"] * share, v * share
        t = g + m
        near = abs(quotient - 1.25) < 0.75
        ratio = log_ratio(t.like(1), where(near, t + 1, quotient), where(near, t, quotient - 1))
        value = where(near, g - ratio.remainder, ratio.log - m)
        # How much the rounding errors of the sums are magnified, to first order.
        size = where(near, g + abs(t * m), fma(abs(m), 0.7, 1.4) * quotient)
        if self.peaks:
            size = fma(sums["slack"] * share, 2, size)
        size = size / quotient
        if not self.exact_gap:
            size = size + minimum(g, 1).intrinsic("sqrt") * 0.5
        return maximum(0, value), (size <= error_budget(value)) & (value < math.inf)


class _LogitTerms(_Terms):
    """For logits at one temperature, whose difference is x itself."""

    p: Logits

    def __init__(self, p: Form, q: Form, masses: Sequence[Mass]) -> None:
        """If the sweep has the two `masses` anyway, they serve as U and V."""
        super().__init__(p, q)
        self._alone = not masses
        if masses:
            self.totals = masses[0].total_key, masses[1].total_key

    def visit(self, at: Step) -> None:
        z, w, z_peak, w_peak = at["p"], at["q"], at.peak("p"), at.peak("q")
        # Where u is nothing beside v, raise it to e^-cap·v, so that v = u·e^x holds there too.
        cap = 30 if z.kind == F32 else 60
        x = minimum(logit_gap(self.p, z, w, z_peak, w_peak), cap)
        growth, remainder = exp_and_remainder(x)
        if self._alone:
            u = exp(maximum(self.q.log_mass(w, w_peak) - cap, self.p.log_mass(z, z_peak)))
            at.add("U", u)
            # A masked w under a present z hides from V, but then the result is inf whatever V is.
            at.add("V", u, growth)
            at.least("nan", where(unordered(z, w), x.like(0), 1))
        else:
            v, least = self.q.mass(w, w_peak), float(limits(z.kind).tiny) * math.exp(cap)
            u = maximum(where(v > least, v * math.exp(-cap), 0), self.p.mass(z, z_peak))
        at.add("M", u, x)
        at.add("G", u, remainder)
        self.reach.visit(at)

    def distribution(self, form: Form, total: Lanes, sums: Named) -> Distribution:
        found = super().distribution(form, total, sums)
        # The raised masses give even a fully masked row a total.
        found.good &= found.peak > form.floor
        return found


class _RatioTerms(_Terms):
    """For any other pair, from the quotient of the masses."""

    def __init__(self, p: Form, q: Form, measured: bool) -> None:
        super().__init__(p, q)
        self.scale, self.exact_gap = 2.0 ** boost(p.rows.real), not self.peaks
        self._measured = measured
        self.reads = {**self.reads, MEASURE: 0} if measured else self.reads

    def _lifted(self, form: Form, at: Step) -> Lifted:
        x = at[form.name]
        if not isinstance(form, Logits):
            at.least(f"{form.name} least", x)
        return form.lifted(x, at.peak(form.name)) if self.peaks else Lifted(lift(x))

    def visit(self, at: Step) -> None:
        u, (v, shortfall) = self._lifted(self.p, at).mass, self._lifted(self.q, at)
        x, g = log_ratio(u, v)
        if shortfall is not None:
            shortfall = where(self.p.present(at["p"]), shortfall, 0)
            x, g = x + shortfall, fma(-u, shortfall, g)
        weight = at[MEASURE] if self._measured else None
        at.add("U", u, weight)
        at.add("V", v, weight)
        at.add("M", u if weight is None else u * weight, x)
        at.add("G", g, weight)
        self.reach.visit(at)


def _precise(rows: Rows, p_form: Form, q_form: Form, measured: bool, *parts: Part) -> Divergence:
    """Normalise first, then sum in a second sweep."""
    masses = [Mass(form, not measured, MEASURE if measured else None) for form in (p_form, q_form)]
    reach = Reach(p_form, q_form)
    sums = rows.sweep(*masses, Visit({}, reach.visit), *parts)
    p, q = (mass.result(sums) for mass in masses)
    raw = [isinstance(form, Raw) for form in (p_form, q_form)]
    floor = float(limits(rows.real).tiny) * 4

    def add_term(at: Step) -> None:
        u = p.probability(at)
        if all(raw):
            term = u * log_quotient(u, at["q"])
        elif any(raw):
            term = u * (p.log_probability(at["p"]) - q.log_probability(at["q"]))
        else:
            v = q.probability(at)
            beyond = where((v < floor) & (u > 0), math.log(floor) - q.log_probability(at["q"]), 0)
            term = log_ratio(maximum(u, floor), maximum(v, floor)).remainder
            term = where(u > floor, fma(u, beyond, term), term)
        at.add("KL", term, at[MEASURE] if measured else None, u > 0 if any(raw) else None)

    value = rows.sweep(Visit({**masses[0].reads, **masses[1].reads}, add_term))["KL"]
    return Divergence(where(reach.impossible(sums), math.inf, value), p.good & q.good, p, q, sums)


@dataclass(frozen=True)
class KL(Formula):
    effort = 2
    p: FormName
    q: FormName
    same_temperature: bool = False  # Both are logits, at one temperature.
    measured: bool = False  # Each class is weighed by MEASURE: a quadrature rule.

    def forms(self, rows: Rows) -> tuple[Form, Form]:
        return make_form(rows, "p", self.p), make_form(rows, "q", self.q)

    def divergence(self, rows: Rows, p: Form, q: Form, *parts: Part) -> Divergence:
        """KL(p‖q), with further `parts` in the same trip to memory."""
        if rows.precise or (self.p == "raw") != (self.q == "raw"):
            found = _precise(rows, p, q, self.measured, *parts)
            if rows.precise:
                return found
            return found._replace(good=found.good & (abs(found.value) < math.inf))
        masses = [part for part in parts if isinstance(part, Mass)]
        terms = (
            _LogitTerms(p, q, masses) if self.same_temperature else _RatioTerms(p, q, self.measured)
        )
        # Last, so that its restatement of a shared total is the one that is kept.
        return terms.result(rows.sweep(*parts, terms))

    def __call__(self, rows: Rows) -> Outcome:
        value, good, p, q, _ = self.divergence(rows, *self.forms(rows))

        def slope(at: Step) -> Lanes:
            total = p.total if self.p == "raw" else value.like(1)
            return q.slope(at, -p.probability(at), -total)

        return Outcome(value, good, slope=slope, reads=reads(p.form, q.form))
