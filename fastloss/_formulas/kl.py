"""KL divergence: which terms serve a pair of forms, the precise trace, and the gradient."""

import math
from dataclasses import dataclass

from .._simd.elementary import log_quotient, log_ratio
from .._simd.lanes import Lanes, fma, limits, maximum, where
from .distribution import Mass, Reach
from .entropy import reads
from .forms import Form, FormName, Raw, make_form
from .interface import Formula, Outcome, Part, Rows, Step, Visit
from .kl_terms import MEASURE, Divergence, LogitTerms, RatioTerms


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
            LogitTerms(p, q, masses) if self.same_temperature else RatioTerms(p, q, self.measured)
        )
        # Last, so that its restatement of a shared total is the one that is kept.
        return terms.result(rows.sweep(*parts, terms))

    def __call__(self, rows: Rows) -> Outcome:
        value, good, p, q, _ = self.divergence(rows, *self.forms(rows))

        def slope(at: Step, scale: Lanes) -> Lanes:
            total = p.total if self.p == "raw" else value.like(1)
            return q.slope(at, lambda per: per.probability(p), total, scale)

        return Outcome(value, good, slope=slope, reads=reads(p.form, q.form))
