"""The hand-made sums of logsumexp and softmax."""

import math
from dataclasses import dataclass

from .._codegen.abi import SEED
from .._codegen.formula import (
    EACH_ELEMENT,
    Derivative,
    Formula,
    Named,
    Outcome,
    Reducer,
    Rows,
    Step,
    Visit,
)
from .._codegen.simd.elementary import exp, log
from .._codegen.simd.lanes import Lanes, is_nan, where
from ..lang.distributions.forms import Logits, reads
from ..lang.distributions.mass import Mass

_BY_Z = Derivative("z")


class _Pull(Reducer):
    """The sum of a row's seeds, or of their products with its masses. A mask stays one."""

    reads = frozendict({SEED: 0})

    def __init__(self, form: Logits, by_mass: bool) -> None:
        self._form, self._by_mass = form, by_mass

    def visit(self, at: Step) -> None:
        mass = self._form.mass(at["z"], at.peak("z")) if self._by_mass else None
        at.add("pull", at[SEED], mass, only=self._form.present(at["z"]))

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        return (
            {"pull": self._form.rescale(sums["pull"], old["z"], new["z"])} if self._by_mass else {}
        )


@dataclass(frozen=True)
class Softmax(Formula):
    tempered: bool
    logarithm: bool

    def __call__(self, rows: Rows) -> Outcome:
        form, pulled = Logits(rows, "z", self.tempered), _BY_Z in rows.derivatives
        mass, pull = Mass(form, split=self.logarithm), _Pull(form, not self.logarithm)
        sums = rows.sweep(mass, *[pull] * pulled)
        z = mass.result(sums)

        def element(at: Step, _: Lanes) -> Lanes:
            return z.log_probability(at["z"]) if self.logarithm else z.probability(at)

        def grad(at: Step, scale: Lanes) -> Lanes:
            if self.logarithm:
                return z.grad(at, lambda _: at[SEED], sums["pull"], -scale)
            excess = form.over_temperature(at[SEED] - z.normalised(sums["pull"]))
            return where(form.present(at["z"]), z.probability(at) * excess * scale, 0)

        outcome = Outcome(z.total.like(0), z.good, grads={EACH_ELEMENT: element}, reads=reads(form))
        if pulled:
            outcome.grads, outcome.reads = (
                {**outcome.grads, _BY_Z: grad},
                {**reads(form), **pull.reads},
            )
            if not rows.precise:
                outcome.good &= abs(sums["pull"]) < math.inf
        return outcome


@dataclass(frozen=True)
class LogSumExp(Formula):
    tempered: bool

    def __call__(self, rows: Rows) -> Outcome:
        form = Logits(rows, "z", self.tempered)
        mass = Mass(form, split=True)
        # A peak of inf makes the total NaN too, so only this sum tells that from a true NaN.
        check = Visit({}, lambda at: at.add("nan", at["z"], only=is_nan(at["z"])))
        sums = rows.sweep(mass, *[check] * rows.precise)
        z = mass.result(sums)
        empty = z.total.equals(0)
        value = where(empty, -math.inf, form.over_temperature(z.peak) + z.log_total)

        def grad(at: Step, scale: Lanes) -> Lanes:
            return where(empty, 0, form.over_temperature(z.probability(at)) * scale)

        good = ~is_nan(sums["nan"]) if rows.precise else z.good | empty
        value = where(z.peak < math.inf, value, math.inf)
        return Outcome(value, good, grads={_BY_Z: grad}, reads=reads(form))


@dataclass(frozen=True)
class WeightedLogSumExp(Formula):
    tempered: bool

    def __call__(self, rows: Rows) -> Outcome:
        form = Logits(rows, "z", self.tempered)
        return _by_logarithms(rows, form) if rows.precise else _by_products(rows, form)


def _by_products(rows: Rows, form: Logits) -> Outcome:
    def find_ends(at: Step) -> None:
        at.least("lightest", at["b"])
        at.least("-heaviest", -at["b"])

    mass = Mass(form, measure="b")
    sums = rows.sweep(mass, Visit({}, find_ends))
    z = mass.result(sums)
    # The peak may weigh little, and then masses count that have underflowed, or are badly rounded.
    good = z.good & (z.total > (1e-15 - sums["-heaviest"]) * 1e-12) & (z.total < 1e30)

    def grad(at: Step, scale: Lanes) -> Lanes:
        return form.over_temperature(z.probability(at) * at["b"]) * scale

    value = form.over_temperature(z.peak) + z.log_total
    return Outcome(value, good & (sums["lightest"] >= 0), grads={_BY_Z: grad}, reads=mass.reads)


def _by_logarithms(rows: Rows, form: Logits) -> Outcome:
    both = reads(form) | {"b": 0}

    def find_peak(at: Step) -> None:
        at.least("-peak", -at["z"], only=at["b"] > 0)
        valid = at["b"].equals(0) | (at["b"] > 0) & (at["b"] < math.inf) & ~is_nan(at["z"])
        at.add("faults", at["b"].like(1), only=~valid)

    first = rows.sweep(Visit(both, find_peak))
    peak = -first["-peak"]

    def term(at: Step) -> Lanes:
        """The peak goes first, since beside a huge logit log b would be rounded away."""
        return where(at["b"] > 0, form.log_mass(at["z"], peak) + log(at["b"]), -math.inf)

    top = -rows.sweep(Visit(both, lambda at: at.least("-top", -term(at))))["-top"]
    total = rows.sweep(Visit(both, lambda at: at.add("total", exp(term(at) - top))))["total"]

    def grad(at: Step, scale: Lanes) -> Lanes:
        share = form.over_temperature(exp(term(at) - top) / total)
        return where(peak > -math.inf, share * scale, 0)

    value = where(abs(peak) < math.inf, form.over_temperature(peak) + (top + log(total)), peak)
    return Outcome(value, first["faults"].equals(0), grads={_BY_Z: grad}, reads=both)
