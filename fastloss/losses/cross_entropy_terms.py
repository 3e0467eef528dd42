"""The hand-made sums of cross-entropy, with class weights, smoothing, clipping and focus."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from .._codegen.formula import (
    Derivative,
    Formula,
    Named,
    Outcome,
    Reducer,
    Rows,
    Step,
    Visit,
    everywhere,
)
from .._codegen.simd.lanes import Lanes, where
from ..lang.distributions import labels
from ..lang.distributions.forms import FormName, Raw, make_form, reads
from ..lang.distributions.labels import label_loss
from ..lang.distributions.mass import Mass, Normaliser, Per, survives_underflow
from .marks import Marks
from .shaping import PLAIN, Shaping
from .surprise import CLASS_WEIGHT, NEGLIGIBLE, Surprise

_BY_Q, _TWICE_BY_Q = Derivative("q"), Derivative("q", 2)


class _Loss(NamedTuple):
    value: Lanes
    good: Lanes
    pull: Lanes  # The target's total over the classes that are not clipped.


class _Plain(Surprise):
    def loss(self, sums: Named, p: Normaliser, q: Normaliser) -> _Loss:
        return _Loss(*self.result(sums, p, q), p.normalised(self.weight(sums)))


class _Shaped(Reducer):
    """A `Shaping` needs the normalised q, so the terms are added in a second sweep."""

    def __init__(self, shaping: Shaping, p: Mass, weighted: bool) -> None:
        self._shaping, self._p, self._weighted = shaping, p, weighted
        self.reads = _class_weight(weighted)

    def visit(self, at: Step) -> None:
        if self._weighted:
            form = self._p.form
            at.add("weight", form.mass(at[form.name], self._p.peak_at(at)), at[CLASS_WEIGHT])

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        if not (self._weighted and self._p.peaks):
            return {}
        form = self._p.form
        return {"weight": form.rescale(sums["weight"], old[form.name], new[form.name])}

    def weight(self, sums: Named) -> Lanes:
        return sums["weight"] if self._weighted else self._p.total(sums)

    def loss(self, sums: Named, p: Normaliser, q: Normaliser) -> _Loss:
        rows = q.form.rows

        def add_terms(at: Step) -> None:
            stored = at[p.form.name]
            mass, counts = p.form.mass(stored, p.peak), p.form.present(stored)
            if self._weighted:
                mass, counts = mass * at[CLASS_WEIGHT], counts & (at[CLASS_WEIGHT] > 0)
            loss, pull = self._shaping.of_class(q, at["q"])
            at.add("loss", mass, loss, only=counts)
            at.add("pull", mass, pull, only=counts)
            at.least("-deepest", -loss, only=counts)

        found = rows.sweep(Visit(reads(p.form, q.form) | _class_weight(self._weighted), add_terms))
        value, good, deepest = p.normalised(found["loss"]), p.good & q.good, -found["-deepest"]
        if not rows.precise:
            good &= abs(value) < math.inf
            good &= survives_underflow(p.form, value, deepest, NEGLIGIBLE)
        # A mass that has underflowed makes NaN of an infinite loss.
        return _Loss(where(deepest < math.inf, value, math.inf), good, p.normalised(found["pull"]))


def _terms(shaping: Shaping, p: Mass, q: Mass, weighted: bool = False) -> _Plain | _Shaped:
    return _Shaped(shaping, p, weighted) if shaping.acts else _Plain(p, q, weighted)


def _class_weight(needed: bool) -> dict[str, float]:
    return {CLASS_WEIGHT: 0} if needed else {}


class _Smoothing:
    """The cross-entropy of the uniform distribution, mixed in by label smoothing."""

    def __init__(self, rows: Rows, q: Mass, shaping: Shaping) -> None:
        self._mass, self._shaping = Mass(Raw(rows, CLASS_WEIGHT)), shaping
        self._terms = _terms(shaping, self._mass, q)
        self.reducers = self._mass, self._terms
        amount = rows.parameter("label_smoothing")
        self._kept, self._each = 1 - amount, amount / rows.classes.to(amount.kind)

    def mix(self, own: Lanes, uniform: Lanes) -> Lanes:
        return where(self._kept > 0, own * self._kept, 0) + uniform * self._each

    def target(self, own: Lanes, per: Per, q: Normaliser) -> Lanes:
        """A class's share of the truth, as far as it pulls on q."""
        return self.mix(own, self._shaping.pulling(per.number(per.at[CLASS_WEIGHT]), q, per.at))

    def apply(self, sums: Named, q: Normaliser, own: _Loss) -> _Loss:
        value, good, pull = self._terms.loss(sums, self._mass.result(sums), q)
        return _Loss(self.mix(own.value, value), own.good & good, self.mix(own.pull, pull))


@dataclass(frozen=True)
class CrossEntropy(Formula):
    p: FormName
    q: FormName
    weighted: bool = False
    smoothed: bool = False
    shaping: Shaping = PLAIN
    flagged: bool = False  # p holds whole numbers, and the outcome has the flags for those.

    def __call__(self, rows: Rows) -> Outcome:
        p_mass = Mass(make_form(rows, "p", self.p))
        q_mass = Mass(make_form(rows, "q", self.q), split=True)
        terms = _terms(self.shaping, p_mass, q_mass, self.weighted)
        smoothing = _Smoothing(rows, q_mass, self.shaping) if self.smoothed else None
        reducers = [p_mass, q_mass, terms, *(smoothing.reducers if smoothing else ())]
        sums = rows.sweep(*reducers, *[Marks()] * self.flagged)
        p, q = p_mass.result(sums), q_mass.result(sums)
        loss, weight = terms.loss(sums, p, q), p.normalised(terms.weight(sums))
        if smoothing:
            loss = smoothing.apply(sums, q, loss)
        # A row whose truth is invalid weighs what it would without class weights.
        outcome = Outcome(
            loss.value, loss.good, where(p.good, weight, 1) if self.weighted else None
        )
        if self.flagged:
            outcome.flags = Marks().flags(sums)
        # As with labels, q may hold anything in a row that weighs 0.
        excuses = self.weighted and not smoothing and rows.precise
        if excuses:
            excused = p.good & weight.equals(0) & ~q.good
            outcome.value, outcome.good = where(excused, 0, outcome.value), outcome.good | excused

        def target(per: Per) -> Lanes:
            own = per.probability(p)
            if self.weighted:
                own = where(per.at[CLASS_WEIGHT] > 0, own * per.at[CLASS_WEIGHT], 0)
            own = self.shaping.pulling(own, q, per.at)
            return smoothing.target(own, per, q) if smoothing else own

        def grad(at: Step, scale: Lanes) -> Lanes:
            found = q.grad(at, target, loss.pull, scale)
            return where(excused, 0, found) if excuses else found

        outcome.grads = {_BY_Q: grad}
        outcome.reads = reads(p.form, q.form) | _class_weight(self.weighted or self.smoothed)
        return outcome


@dataclass(frozen=True)
class Labelled(Formula):
    """Rows that have a label each. By itself it gives only their weights, for a mean's gradient."""

    weighted: bool = False
    smoothed: bool = False

    def counted(self, rows: Rows) -> Lanes:
        counted = labels.kept(rows)
        if self.weighted and not self.smoothed:
            return counted & ~self.label(rows)[2].equals(0)
        return counted

    def label(self, rows: Rows) -> tuple[Lanes, Lanes, Lanes]:
        """Each row's label, whether it names a class, and that class's weight, or else 1."""
        label, valid = labels.read(rows)
        if self.weighted:
            return label, valid, where(valid, rows.pick(CLASS_WEIGHT, label, valid), 1)
        return label, valid, everywhere(rows, 1)

    def __call__(self, rows: Rows) -> Outcome:
        _, valid, weight = self.label(rows)
        return Outcome(everywhere(rows, 0), valid, weight)


@dataclass(frozen=True)
class LabelCrossEntropy(Labelled):
    q: FormName = "logits"
    shaping: Shaping = PLAIN

    @property
    def orders(self) -> int:
        return 2 if self.q in ("logits", "tempered") and not self.shaping.acts else 1

    def __call__(self, rows: Rows) -> Outcome:
        mass = Mass(make_form(rows, "q", self.q), split=True)
        smoothing = _Smoothing(rows, mass, self.shaping) if self.smoothed else None
        label, valid, weight = self.label(rows)
        if self.q == "raw" and not smoothing:
            chosen, one = rows.pick("q", label, valid), everywhere(rows, 1)
            q = Normaliser(mass.form, one, one, (chosen >= 0) & (chosen < math.inf))
        else:
            sums = rows.sweep(mass, *(smoothing.reducers if smoothing else ()))
            chosen, q = rows.pick("q", label, valid), mass.result(sums)
        (value, good), pull = label_loss(q, chosen), weight
        if self.shaping.acts:
            value, share = self.shaping.of_class(q, chosen)
            pull = weight * share
        value = where(weight > 0, value * weight, 0) if self.weighted else value
        loss = _Loss(value, good & valid, pull)
        if smoothing:
            loss = smoothing.apply(sums, q, loss)
        place = label.to(rows.real)

        def target(per: Per) -> Lanes:
            own = per.number(where(per.at.index.equals(place), pull, 0))
            return smoothing.target(own, per, q) if smoothing else own

        return Outcome(
            loss.value,
            loss.good,
            weight if self.weighted else None,
            {
                _BY_Q: lambda at, scale: q.grad(at, target, loss.pull, scale),
                _TWICE_BY_Q: lambda at, scale: q.curvature(at, loss.pull, scale),
            },
            reads(q.form) | _class_weight(self.smoothed),
        )
