"""Jensen-Shannon divergence: normalise, then add two KL remainders that cannot cancel."""

import math
from collections.abc import Mapping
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
from ..lang.domains import Domain
from .listed import TakesTopK
from .shortcuts import JSShortcut

_BY_Q = Derivative("q")


def _weights(rows: Rows) -> tuple[Lanes, Lanes]:
    return rows.parameter("weight"), 1 - rows.parameter("weight")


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
        of_p, of_q = _weights(rows)

        def add_terms(at: Step) -> None:
            u, v, difference = pair.at(at)
            middle = fma(u, of_p, v * of_q)
            from_q = log_ratio(v, middle, difference * -of_p)
            at.add("from q", from_q.remainder)
            at.add("from p", log_ratio(u, middle, difference * of_q).remainder)
            at.add("drift", difference)
            if _BY_Q in rows.derivatives:
                at.add("pull", v, from_q.log)

        sums = rows.sweep(Visit(reads(pair.p.form, pair.q.form), add_terms), only=only)
        value = fma(sums["from p"], of_p / pair.scale, sums["from q"] * (of_q / pair.scale))
        if "raw" in (self.p, self.q):
            return value, sums
        # Rounded totals leave the two sums apart by `drift`, which adds this much.
        drift = sums["drift"] * (1 / pair.scale)
        return maximum(0, fma(drift * drift, of_p * of_q * -0.5, value)), sums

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
            # JS moves at most half as far as KL. Sums and remainders spend 32 + 31 roundings.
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
            of_p, of_q = _weights(rows)
            pull = log_ratio(v, fma(u, of_p, v * of_q), difference * -of_p).log * of_q
            total = sums["pull"] * (of_q / pair.scale)
            if isinstance(q.form, Logits):
                return q.grad(at, lambda per: per.probability(q) * pull, total, scale)
            if isinstance(q.form, Raw):
                return where(q.form.present(at["q"]), -pull * scale, 0)
            return q.per_total(at, (total - pull) * scale)

        return Outcome(value, good, grads={_BY_Q: grad}, reads=reads(p.form, q.form))


class _Weight(Domain):
    moderate = 1e-6, 1  # The scaled sums, times less than this, would be subnormal.


class _JS(TakesTopK):
    def handmade(self, forms: Forms, facts: frozenset[str]) -> Formula:
        return JS(forms["p"], forms["q"], ONE_TEMPERATURE in facts)

    def is_symmetric(self, parameters: Mapping[str, float]) -> bool:
        return parameters["weight"] == 0.5

    def shortcut(self, single: bool, parameters: Mapping[str, float]) -> JSShortcut | None:
        return JSShortcut(single) if self.is_symmetric(parameters) else None


@lang.rowwise.using(_JS, base=lang.BASE, weight=_Weight(0, 1, "between 0 and 1"))
def js_divergence(
    p: Distribution, q: Distribution, *, base: float | None = None, weight: float = 0.5
) -> Expr:
    """Jensen-Shannon divergence, ``w·KL(p‖m) + (1 - w)·KL(q‖m)`` with ``m = w·p + (1 - w)·q``.

    `weight` is w. At 1/2, SciPy's Jensen-Shannon distance is the square root. The other options are
    those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.js_divergence([1.0, 0.0], [0.0, 1.0], base=2).round(12))
    1.0
    """
    a, b = p.prob * weight, q.prob * (1 - weight)
    return lang.sum(lang.xlogy(a, p.prob) + lang.xlogy(b, q.prob) - lang.xlogy(a + b, a + b))
