"""The hand-made sums of cross-entropy, with class weights, smoothing and clipping."""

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
from .._codegen.simd.lanes import Lanes, minimum, where
from ..lang.distributions import labels
from ..lang.distributions.forms import FormName, Raw, make_form, reads
from ..lang.distributions.labels import label_loss
from ..lang.distributions.mass import Mass, Normaliser, Per, survives_underflow
from .surprise import CLASS_WEIGHT, NEGLIGIBLE, Surprise

# Of the two flags for a truth of whole numbers, the first alone: no number is above 1.
SEVERAL_IN_A_ROW = 0b01
_BY_Q = Derivative("q")


class _Loss(NamedTuple):
    value: Lanes
    good: Lanes
    pull: Lanes  # The target's total over the classes that are not clipped.


class _Plain(Surprise):
    def loss(self, sums: Named, p: Normaliser, q: Normaliser) -> _Loss:
        return _Loss(*self.result(sums, p, q), p.normalised(self.weight(sums)))


class _Clipped(Reducer):
    """Only a normalised q shows what is clipped, so the terms are added in a second sweep."""

    def __init__(self, p: Mass, q: Mass, weighted: bool = False) -> None:
        self._p, self._weighted, self.reads = p, weighted, _class_weight(weighted)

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
        rows, log_total = q.form.rows, q.log_total
        most = rows.parameter("clipped loss")

        def add_terms(at: Step) -> None:
            mass, x = p.form.mass(at[p.form.name], p.peak), at["q"]
            mass = mass * at[CLASS_WEIGHT] if self._weighted else mass
            loss = where(q.form.present(x), log_total - q.form.log_mass(x, q.peak), math.inf)
            at.add("loss", mass, minimum(loss, most))
            at.add("pull", mass, only=~_is_clipped(q, x))

        found = rows.sweep(Visit(reads(p.form, q.form) | _class_weight(self._weighted), add_terms))
        value, good = p.normalised(found["loss"]), p.good & q.good
        if not rows.precise:
            good &= abs(value) < math.inf
            good &= survives_underflow(p.form, value, value.like(most), NEGLIGIBLE)
        return _Loss(value, good, p.normalised(found["pull"]))


def _is_clipped(q: Normaliser, x: Lanes) -> Lanes:
    return q.normalised(q.form.mass(x, q.peak)) < q.form.rows.parameter("clip")


def _class_weight(needed: bool) -> dict[str, float]:
    return {CLASS_WEIGHT: 0} if needed else {}


class _Smoothing:
    """The cross-entropy of the uniform distribution, mixed in by label smoothing."""

    def __init__(self, rows: Rows, q: Mass, clipped: bool) -> None:
        self._mass = Mass(Raw(rows, CLASS_WEIGHT))
        self._terms = (_Clipped if clipped else _Plain)(self._mass, q)
        self.reducers = self._mass, self._terms
        amount = rows.parameter("label_smoothing")
        self._kept, self._each = 1 - amount, amount / rows.classes.to(amount.kind)

    def mix(self, own: Lanes, uniform: Lanes) -> Lanes:
        return where(self._kept > 0, own * self._kept, 0) + uniform * self._each

    def apply(self, sums: Named, q: Normaliser, own: _Loss) -> _Loss:
        value, good, pull = self._terms.loss(sums, self._mass.result(sums), q)
        return _Loss(self.mix(own.value, value), own.good & good, self.mix(own.pull, pull))


def _target(
    own: Lanes, per: Per, q: Normaliser, smoothing: _Smoothing | None, clipped: bool
) -> Lanes:
    """A class's share of the truth, as far as it pulls on q."""
    if smoothing:
        own = smoothing.mix(own, per.number(per.at[CLASS_WEIGHT]))
    return where(_is_clipped(q, per.at["q"]), 0, own) if clipped else own


@dataclass(frozen=True)
class CrossEntropy(Formula):
    p: FormName
    q: FormName
    weighted: bool = False
    smoothed: bool = False
    clipped: bool = False
    flagged: bool = False  # p holds whole numbers, and the outcome has the flags for those.

    def __call__(self, rows: Rows) -> Outcome:
        p_mass = Mass(make_form(rows, "p", self.p))
        q_mass = Mass(make_form(rows, "q", self.q), split=True)
        terms = (_Clipped if self.clipped else _Plain)(p_mass, q_mass, self.weighted)
        smoothing = _Smoothing(rows, q_mass, self.clipped) if self.smoothed else None
        reducers = [p_mass, q_mass, terms, *(smoothing.reducers if smoothing else ())]
        if self.flagged:
            reducers.append(Visit({}, lambda at: at.least("-largest p", -at["p"])))
        sums = rows.sweep(*reducers)
        p, q = p_mass.result(sums), q_mass.result(sums)
        loss, weight = terms.loss(sums, p, q), p.normalised(terms.weight(sums))
        if smoothing:
            loss = smoothing.apply(sums, q, loss)
        # A row whose truth is invalid weighs what it would without class weights.
        outcome = Outcome(
            loss.value, loss.good, where(p.good, weight, 1) if self.weighted else None
        )
        if self.flagged:
            outcome.flags = p.total > 1.5, sums["-largest p"] < -1  # Of whole numbers.
        # As with labels, q may hold anything in a row that weighs 0.
        excuses = self.weighted and not smoothing and rows.precise
        if excuses:
            excused = p.good & weight.equals(0) & ~q.good
            outcome.value, outcome.good = where(excused, 0, outcome.value), outcome.good | excused

        def target(per: Per) -> Lanes:
            own = per.probability(p)
            if self.weighted:
                own = where(per.at[CLASS_WEIGHT] > 0, own * per.at[CLASS_WEIGHT], 0)
            return _target(own, per, q, smoothing, self.clipped)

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
    clipped: bool = False

    def __call__(self, rows: Rows) -> Outcome:
        mass = Mass(make_form(rows, "q", self.q), split=True)
        smoothing = _Smoothing(rows, mass, self.clipped) if self.smoothed else None
        label, valid, weight = self.label(rows)
        if self.q == "raw" and not smoothing:
            chosen, one = rows.pick("q", label, valid), everywhere(rows, 1)
            q = Normaliser(mass.form, one, one, (chosen >= 0) & (chosen < math.inf))
        else:
            sums = rows.sweep(mass, *(smoothing.reducers if smoothing else ()))
            chosen, q = rows.pick("q", label, valid), mass.result(sums)
        (value, good), pull = label_loss(q, chosen), weight
        if self.clipped:
            value = minimum(value, rows.parameter("clipped loss"))
            pull = where(_is_clipped(q, chosen), 0, weight)
        value = where(weight > 0, value * weight, 0) if self.weighted else value
        loss = _Loss(value, good & valid, pull)
        if smoothing:
            loss = smoothing.apply(sums, q, loss)
        place = label.to(rows.real)

        def target(per: Per) -> Lanes:
            own = per.number(where(per.at.index.equals(place), weight, 0))
            return _target(own, per, q, smoothing, self.clipped)

        return Outcome(
            loss.value,
            loss.good,
            weight if self.weighted else None,
            {_BY_Q: lambda at, scale: q.grad(at, target, loss.pull, scale)},
            reads(q.form) | _class_weight(self.smoothed),
        )
