"""The probabilities of two rows, and their difference, which is better known than they are."""

from ..._codegen.formula import Rows, Step
from ..._codegen.simd.elementary import exp, exp_and_expm1, exp_floor, log_ratio
from ..._codegen.simd.exact import cancelling_fma, exact_difference
from ..._codegen.simd.lanes import F32, F64, Lanes, fma, limits, maximum, where
from .forms import Logits, Raw, Weights, boost
from .mass import Normaliser


def logit_gap(p: Logits, z: Lanes, w: Lanes, shift: tuple[Lanes, Lanes]) -> Lanes:
    """(w - z - shift) / temperature, to its own last digit. NaN if either is masked."""
    high, low = exact_difference(w, z)
    return p.over_temperature((high - shift[0]) + (low - shift[1]))


class Pair:
    """Rounded totals leave the differences with a sum, the *drift*, that should be 0."""

    def __init__(
        self,
        rows: Rows,
        p: Normaliser,
        q: Normaliser,
        one_temperature: bool,
        lifted: bool,
        wide: bool,
    ) -> None:
        """If `lifted`, all three are times `scale`, and each probability is a normal number.

        If `wide`, a difference that float32 cannot find exactly is taken in float64.
        """
        self.p, self.q = p, q
        raw = [isinstance(side.form, Raw) for side in (p, q)]
        of_logits = all(isinstance(side.form, Logits) for side in (p, q))
        self._logits = of_logits and one_temperature and not rows.precise
        self._weights = all(isinstance(side.form, Weights) for side in (p, q))
        exact = self._logits or self._weights or all(raw)
        self._wide = wide and not exact and rows.real == F32
        # Otherwise a difference has the errors of its two probabilities.
        self.exact = exact or self._wide
        # Raw numbers in the precise trace may be near the top of the range, and must be added.
        scale = 0.25 if rows.precise and any(raw) else 2.0 ** boost(rows.real)
        self.scale, self._lifted = scale if lifted else 1.0, lifted
        # Beside logits, the floor is the least normal probability, which keeps the lifted products
        # clear of the subnormals. A derivative by probabilities needs less, but is in float64.
        tiny = float(limits(rows.real).tiny)
        narrow_logits = rows.real == F32 and any(isinstance(x.form, Logits) for x in (p, q))
        self._floor = tiny * (scale if self._logits or narrow_logits else 4) * lifted
        if self._logits:
            self._shift, self._per_mass = exact_difference(q.peak, p.peak), self.scale / p.total
            self._log_totals = log_ratio(p.total, q.total).log

    def _scaled(self, side: Normaliser, at: Step) -> Lanes:
        form, x, tiny = side.form, at[side.form.name], self._floor
        if self._wide:
            return fma(form.wide_mass(x, side.peak), self.scale / side.total.to(F64), tiny)
        if isinstance(form, Logits) and not form.rows.precise:
            per_mass = self.scale / 2.0 ** boost(x.kind) / side.total
            return fma(form.lifted(x, side.peak).mass, per_mass, tiny)
        return fma(form.mass(x, side.peak), side.normalised(side.total.like(self.scale)), tiny)

    def at(self, at: Step) -> tuple[Lanes, Lanes, Lanes]:
        """p's probability, q's, and q's minus p's."""
        p, q = self.p, self.q
        a, b = at[p.form.name], at[q.form.name]
        if (x := self.log_ratio(at)) is not None:
            return self._from_gap(a, b, x)
        u, v = self._scaled(p, at), self._scaled(q, at)
        if self._weights:
            gap = cancelling_fma(fma(a, self.scale, 0), -(q.total / p.total), fma(b, self.scale, 0))
            return u, v, gap * (1 / q.total)
        return u.to(a.kind), v.to(a.kind), (v - u).to(a.kind)

    def log_ratio(self, at: Step) -> Lanes | None:
        """log(q / p), where that is a difference of logits. Beside a mask it is NaN."""
        if not (self._logits and isinstance(form := self.p.form, Logits)):
            return None
        return logit_gap(form, at[form.name], at[self.q.form.name], self._shift) - self._log_totals

    def _from_gap(self, z: Lanes, w: Lanes, x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """The smaller mass comes from the larger, since separate errors would be magnified."""
        p, q = self.p, self.q
        a, b = p.form.log_mass(z, p.peak), q.form.log_mass(w, q.peak) - self._log_totals
        rises = (x > 0) | (b - a > 1)  # Beside a mask x is NaN, and b - a far from 0.
        shrinkage, fall = exp_and_expm1(maximum(-abs(x), exp_floor(x.kind)))
        larger = exp(maximum(a, b)) * self._per_mass
        drop = larger * fall
        if self._lifted:
            larger, smaller = larger + self._floor, fma(larger, shrinkage, self._floor)
        else:
            smaller = larger * shrinkage
        return (
            where(rises, smaller, larger),
            where(rises, larger, smaller),
            where(rises, -drop, drop),
        )
