"""Jensen-Shannon divergence: normalise, then add two KL remainders that cannot cancel."""

import math
from dataclasses import dataclass

from .._simd.elementary import exp, exp_and_remainder, exp_floor, log_ratio
from .._simd.exact import cancelling_fma, exact_difference
from .._simd.lanes import Lanes, fma, limits, maximum, where
from .distribution import Distribution, Mass
from .entropy import reads
from .forms import FormName, Logits, Raw, Weights, boost, make_form
from .interface import Formula, Outcome, Rows, Step, Visit
from .kl_terms import logit_gap
from .rounding import allowed_error, error_of_masses


@dataclass(frozen=True)
class JS(Formula):
    effort = 4
    p: FormName
    q: FormName
    same_temperature: bool = False

    def __call__(self, rows: Rows) -> Outcome:
        masses = Mass(make_form(rows, "p", self.p)), Mass(make_form(rows, "q", self.q))
        totals = rows.sweep(*masses)
        pair = _Pair(
            rows, masses[0].result(totals), masses[1].result(totals), self.same_temperature
        )
        p, q, unscale = pair.p, pair.q, 1 / pair.scale

        def add_terms(at: Step) -> None:
            u, v, difference = pair.masses(at)
            half = difference * 0.5
            middle = fma(u, 0.5, v * 0.5)
            from_q = log_ratio(v, middle, -half)
            at.add("twice", log_ratio(u, middle, half).remainder + from_q.remainder)
            at.add("drift", difference)
            if rows.differentiates:
                at.add("pull", v, from_q.log)

        sums = rows.sweep(Visit(reads(p.form, q.form), add_terms))
        value, good = sums["twice"] * (0.5 * unscale), p.good & q.good
        if "raw" not in (self.p, self.q):
            # Rounded totals leave the two sums apart by `drift`, which adds drift²/8.
            drift = sums["drift"] * unscale
            value = maximum(0, fma(drift * drift, -0.125, value))
        if not rows.precise:
            good &= value < math.inf
            if not pair.exact:
                # JS moves half as far as KL. Its sums and remainders may spend 32 + 31 roundings.
                good &= error_of_masses(value, 2) * 0.5 <= allowed_error(value, 63)

        def slope(at: Step, scale: Lanes) -> Lanes:
            u, v, difference = pair.masses(at)
            pull = log_ratio(v, fma(u, 0.5, v * 0.5), difference * -0.5).log * 0.5
            total = sums["pull"] * (0.5 * unscale)
            if isinstance(q.form, Logits):
                return q.slope(at, lambda per: per.probability(q) * pull, total, scale)
            if isinstance(q.form, Raw):
                return where(q.form.present(at["q"]), -pull * scale, 0)
            return q.per_total(at, (total - pull) * scale)

        return Outcome(value, good, slope=slope, reads=reads(p.form, q.form))


class _Pair:
    """The probabilities of two rows, and their difference, which is better known than they are."""

    def __init__(
        self, rows: Rows, p: Distribution, q: Distribution, same_temperature: bool
    ) -> None:
        self.p, self.q = p, q
        self._raw = [isinstance(side.form, Raw) for side in (p, q)]
        self._logits = same_temperature and not rows.precise
        self._weights = all(isinstance(side.form, Weights) for side in (p, q))
        self.exact = self._logits or self._weights or all(self._raw)
        # Raw numbers in the precise trace may be near the top of the range, and must be added.
        self.scale = 0.25 if rows.precise and any(self._raw) else 2.0 ** boost(rows.real)
        if self._logits:
            self._shift, self._share = exact_difference(q.peak, p.peak), self.scale / p.total
            self._log_totals = log_ratio(p.total, q.total).log

    def _scaled(self, side: Distribution, at: Step) -> Lanes:
        form, x = side.form, at[side.form.name]
        tiny = float(limits(x.kind).tiny) * 4
        if isinstance(form, Logits) and not form.rows.precise:
            return fma(form.lifted(x, side.peak).mass, 1 / side.total, tiny)
        return fma(form.mass(x, side.peak), side.share(side.total.like(self.scale)), tiny)

    def masses(self, at: Step) -> tuple[Lanes, Lanes, Lanes]:
        if self._logits:
            return self._from_gap(at["p"], at["q"])
        p, q = self.p, self.q
        u, v = self._scaled(p, at), self._scaled(q, at)
        if self._weights:
            a, b = (fma(at[name], self.scale, 0) for name in "pq")
            gap = cancelling_fma(a, -(q.total / p.total), b)
            return u, v, gap * (1 / q.total)
        return u, v, v - u

    def _from_gap(self, z: Lanes, w: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """The smaller mass comes from the larger, since separate errors would be magnified."""
        p, q = self.p, self.q
        assert isinstance(p.form, Logits)
        x = logit_gap(p.form, z, w, self._shift) - self._log_totals
        a, b = p.form.log_mass(z, p.peak), q.form.log_mass(w, q.peak) - self._log_totals
        rises = (x > 0) | (b - a > 1)  # Beside a mask, x is NaN.
        fall = maximum(-abs(x), exp_floor(x.kind))
        shrinkage, remainder = exp_and_remainder(fall)
        # A floor far above the subnormals keeps the products out of them too.
        mass, tiny = exp(maximum(a, b)) * self._share, self.scale * 2.0**-100
        larger, smaller, drop = mass + tiny, fma(mass, shrinkage, tiny), mass * (fall + remainder)
        return (
            where(rises, smaller, larger),
            where(rises, larger, smaller),
            where(rises, -drop, drop),
        )
