"""Jensen-Shannon divergence: normalise, then add two KL remainders that cannot cancel."""

import math
from dataclasses import dataclass

from .._simd.elementary import SERIES_REACH, log_ratio, series_remainder
from .._simd.exact import cancelling_fma
from .._simd.lanes import Lanes, fma, limits, maximum, where
from .distribution import Distribution, Mass
from .entropy import reads
from .forms import FormName, Logits, Raw, Weights, boost, make_form
from .interface import Formula, Outcome, Rows, Step, Visit
from .kl import error_budget, logit_gap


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
                good &= value.intrinsic("sqrt") * 0.7 <= error_budget(value)

        def slope(at: Step) -> Lanes:
            u, v, difference = pair.masses(at)
            pull = log_ratio(v, fma(u, 0.5, v * 0.5), difference * -0.5).log * -0.5
            mean_pull = sums["pull"] * (-0.5 * unscale)
            if isinstance(q.form, Logits):
                return q.slope(at, q.probability(at) * pull, mean_pull)
            if not isinstance(q.form, Raw):
                pull = q.share(pull - mean_pull) / (q.peak / q.form.unit(q.peak))
            return where(q.form.present(at["q"]), pull, 0)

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

    def _scaled(self, side: Distribution, at: Step) -> Lanes:
        form, x = side.form, at[side.form.name]
        # For logits, a floor far above the subnormals keeps its products out of them too.
        tiny = self.scale * 2.0**-100 if self._logits else float(limits(x.kind).tiny) * 4
        if isinstance(form, Logits) and not (self.exact or form.rows.precise):
            return fma(form.lifted(x, side.peak).mass, 1 / side.total, tiny)
        return fma(form.mass(x, side.peak), side.share(side.total.like(self.scale)), tiny)

    def masses(self, at: Step) -> tuple[Lanes, Lanes, Lanes]:
        p, q = self.p, self.q
        u, v = self._scaled(p, at), self._scaled(q, at)
        if self._weights:
            a, b = (fma(at[name], self.scale, 0) for name in "pq")
            gap = cancelling_fma(a, -(q.total / p.total), b)
            return u, v, gap * (1 / q.total)
        if self._logits:
            assert isinstance(p.form, Logits)
            x = (
                logit_gap(p.form, at["p"], at["q"], p.peak, q.peak)
                - log_ratio(p.total, q.total).log
            )
            return u, v, where(abs(x) < SERIES_REACH, u * (x + series_remainder(x)), v - u)
        return u, v, v - u
