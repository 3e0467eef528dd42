"""KL divergence: which terms serve a pair of forms, the precise trace, and the gradient."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import lang
from .._codegen.formula import Derivative, Formula, Outcome, Reducer, Rows, Step, Visit
from .._codegen.simd.elementary import log_quotient, log_ratio
from .._codegen.simd.lanes import Lanes, fma, limits, maximum, where
from ..lang import Distribution, Expr
from ..lang.declaration import ONE_TEMPERATURE
from ..lang.distributions.forms import MEASURE, Form, FormName, Forms, Raw, make_form, reads
from ..lang.distributions.mass import Mass, Reach
from ..lang.rows import NO_VALUE
from .kl_terms import Divergence, LogitTerms, RatioTerms
from .listed import TakesTopK
from .shortcuts import KLShortcut


def _precise(
    rows: Rows, p_form: Form, q_form: Form, measured: bool, *reducers: Reducer
) -> Divergence:
    """Normalise first, then sum in a second sweep."""
    shared = [reducer for reducer in reducers if isinstance(reducer, Mass)]
    masses = shared or [
        Mass(f, not measured, MEASURE if measured else None) for f in (p_form, q_form)
    ]
    reach = Reach(p_form, q_form)
    sums = rows.sweep(*(() if shared else masses), Visit({}, reach.visit), *reducers)
    p, q = (mass.result(sums) for mass in masses)
    a, b = p_form.name, q_form.name
    raw = [isinstance(form, Raw) for form in (p_form, q_form)]
    floor = float(limits(rows.real).tiny) * 4

    def add_term(at: Step) -> None:
        u = p.probability(at)
        if all(raw):
            term = u * log_quotient(u, at[b])
        elif any(raw):
            term = u * (p.log_probability(at[a]) - q.log_probability(at[b]))
        else:
            v = q.probability(at)
            beyond = where((v < floor) & (u > 0), math.log(floor) - q.log_probability(at[b]), 0)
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
    one_temperature: bool = False  # Both are logits, at one temperature.
    measured: bool = False  # Each class is weighed by MEASURE: a quadrature rule.

    def fits_float32(self, classes: int) -> bool:
        """Against logits, raw numbers give terms whose logarithms cancel."""
        return (self.p == "raw") == (self.q == "raw")

    def forms(self, rows: Rows) -> tuple[Form, Form]:
        return make_form(rows, "p", self.p), make_form(rows, "q", self.q)

    def divergence(self, rows: Rows, p: Form, q: Form) -> Divergence:
        if rows.precise or (self.p == "raw") != (self.q == "raw"):
            found = _precise(rows, p, q, self.measured)
            if rows.precise:
                return found
            return found._replace(good=found.good & (abs(found.value) < math.inf))
        terms = self._terms(p, q, ())
        return terms.result(rows.sweep(terms))

    def both_ways(
        self, rows: Rows, p: Form, q: Form, *reducers: Reducer
    ) -> tuple[Divergence, Divergence]:
        """KL(p‖q) and KL(q‖p), in one trip to memory with `reducers` that hold both masses."""
        if rows.precise:
            return _precise(rows, p, q, False, *reducers), _precise(rows, q, p, False)
        masses = [part for part in reducers if isinstance(part, Mass)]
        there, back = self._terms(p, q, masses), self._terms(q, p, masses[::-1])
        # Last, so that their restatement of a shared total is the one that is kept.
        sums = rows.sweep(*reducers, there, back)
        return there.result(sums), back.result(sums)

    def _terms(self, p: Form, q: Form, masses: Sequence[Mass]) -> LogitTerms | RatioTerms:
        if self.one_temperature:
            return LogitTerms(p, q, masses)
        return RatioTerms(p, q, self.measured, not masses)

    def __call__(self, rows: Rows) -> Outcome:
        value, good, p, q, _ = self.divergence(rows, *self.forms(rows))

        def grad(at: Step, scale: Lanes) -> Lanes:
            total = p.total if self.p == "raw" else value.like(1)
            return q.grad(at, lambda per: per.probability(p), total, scale)

        return Outcome(value, good, grads={Derivative("q"): grad}, reads=reads(p.form, q.form))


@dataclass(frozen=True)
class _Gradient(KL):
    """Of logits, it needs only the two normalisers."""

    def divergence(self, rows: Rows, p: Form, q: Form) -> Divergence:
        sums = rows.sweep(*(masses := (Mass(p), Mass(q))))
        a, b = (mass.result(sums) for mass in masses)
        return Divergence(a.total.like(0), a.good & b.good, a, b, sums)


class _KL(TakesTopK):
    def handmade(self, forms: Forms, facts: frozenset[str]) -> KL:
        if NO_VALUE in facts and set(forms.values()) <= {"logits", "tempered"}:
            return _Gradient(forms["p"], forms["q"])
        return KL(forms["p"], forms["q"], ONE_TEMPERATURE in facts)

    def shortcut(self, single: bool, parameters: Mapping[str, float]) -> KLShortcut:
        return KLShortcut(single)


@lang.rowwise.using(_KL, base=lang.BASE)
def kl_divergence(p: Distribution, q: Distribution, *, base: float | None = None) -> Expr:
    """Kullback-Leibler divergence, ``KL(p‖q) = Σ p·log(p / q)``, with the truth p first.

    It is inf where p has mass and q has none. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> print(fl.kl_divergence([1.0, 0.0], [0.25, 0.75], base=2))
    2.0
    """
    return lang.sum(lang.times(p.prob, p.log_prob - q.log_prob))
