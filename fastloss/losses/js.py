"""Jensen-Shannon divergence: normalise, then add two KL remainders that cannot cancel."""

import math
from dataclasses import dataclass
from functools import partial

from .. import lang
from .._codegen.formula import Derivative, Formula, Named, Outcome, Rows, Step, Visit
from .._codegen.simd.control import Variable, when
from .._codegen.simd.elementary import log_ratio
from .._codegen.simd.lanes import Lanes, fma, maximum, where
from ..lang import Distribution, Expr
from ..lang.declaration import ONE_TEMPERATURE
from ..lang.distributions.forms import FormName, Forms, Logits, Raw, make_form, reads
from ..lang.distributions.mass import Mass
from ..lang.distributions.pair import Pair
from ..lang.distributions.rounding import allowed_error, error_of_masses
from ..lang.rows import Rowwise

_BY_Q = Derivative("q")


@dataclass(frozen=True)
class JS(Formula):
    effort = 4
    p: FormName
    q: FormName
    one_temperature: bool = False

    def fits_float32(self, classes: int) -> bool:
        """Against logits, raw numbers give terms whose logarithms cancel."""
        return (self.p == "raw") == (self.q == "raw")

    def _sum(self, rows: Rows, pair: Pair, only: Lanes) -> tuple[Lanes, Named]:
        def add_terms(at: Step) -> None:
            u, v, difference = pair.at(at)
            half = difference * 0.5
            middle = fma(u, 0.5, v * 0.5)
            from_q = log_ratio(v, middle, -half)
            at.add("twice", log_ratio(u, middle, half).remainder + from_q.remainder)
            at.add("drift", difference)
            if _BY_Q in rows.derivatives:
                at.add("pull", v, from_q.log)

        sums = rows.sweep(Visit(reads(pair.p.form, pair.q.form), add_terms), only=only)
        value = sums["twice"] * (0.5 / pair.scale)
        if "raw" in (self.p, self.q):
            return value, sums
        # Rounded totals leave the two sums apart by `drift`, which adds drift²/8.
        drift = sums["drift"] * (1 / pair.scale)
        return maximum(0, fma(drift * drift, -0.125, value)), sums

    def __call__(self, rows: Rows) -> Outcome:
        masses = Mass(make_form(rows, "p", self.p)), Mass(make_form(rows, "q", self.q))
        totals = rows.sweep(*masses)
        p, q = (mass.result(totals) for mass in masses)
        pair_of = partial(Pair, rows, p, q, self.one_temperature, lifted=True)
        pair, good = pair_of(wide=False), p.good & q.good
        value, sums = self._sum(rows, pair, rows.active)
        if not rows.precise:
            good &= value < math.inf
        if not (rows.precise or pair.exact):
            # JS moves half as far as KL. Its sums and remainders may spend 32 + 31 roundings.
            sure = error_of_masses(value, 2) * 0.5 <= allowed_error(value, 63)
            if (wider := pair_of(wide=True)).exact and not rows.derivatives:
                better, again = Variable.of(value), rows.active & good & ~sure
                with when(again.any(), likely=False):
                    better.set(where(again, self._sum(rows, wider, again)[0], value))
                value = better.get()
            else:
                good &= sure

        def grad(at: Step, scale: Lanes) -> Lanes:
            u, v, difference = pair.at(at)
            pull = log_ratio(v, fma(u, 0.5, v * 0.5), difference * -0.5).log * 0.5
            total = sums["pull"] * (0.5 / pair.scale)
            if isinstance(q.form, Logits):
                return q.grad(at, lambda per: per.probability(q) * pull, total, scale)
            if isinstance(q.form, Raw):
                return where(q.form.present(at["q"]), -pull * scale, 0)
            return q.per_total(at, (total - pull) * scale)

        return Outcome(value, good, grads={_BY_Q: grad}, reads=reads(p.form, q.form))


class _JS(Rowwise):
    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return JS(forms["p"], forms["q"], ONE_TEMPERATURE in facts)


@lang.rowwise.using(_JS, base=lang.BASE)
def js_divergence(p: Distribution, q: Distribution, *, base: float | None = None) -> Expr:
    """Jensen-Shannon divergence, ``(KL(p‖m) + KL(q‖m)) / 2`` with ``m = (p + q) / 2``.

    SciPy's Jensen-Shannon distance is its square root. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.js_divergence([1.0, 0.0], [0.0, 1.0], base=2).round(12))
    1.0
    """
    both = p.prob + q.prob
    return (
        lang.sum(
            lang.xlogy(p.prob, p.prob) + lang.xlogy(q.prob, q.prob) - lang.xlogy(both, both / 2)
        )
        / 2
    )
