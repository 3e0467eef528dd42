"""Everything that `compare` and the command report about a row, from one trip to memory."""

import math
from dataclasses import dataclass

from .._codegen.formula import Formula, Named, Outcome, Reducer, Rows, Step, Visit
from .._codegen.simd.lanes import F64, Lanes, where
from ..lang.distributions import labels
from ..lang.distributions.forms import Form, FormName, make_form, reads
from ..lang.distributions.mass import Mass
from ..losses.kl import KL
from ..losses.surprise import Surprise

MASK, TOP, TOP_K = "mask", "top", "top_k"


class TopClass(Reducer):
    """The first class that holds the peak."""

    def __init__(self, form: Form) -> None:
        self._name, self.key = form.name, f"{form.name} top class"
        self.peaks = {form.name: form.floor}

    def visit(self, at: Step) -> None:
        at.least(self.key, at.index, at[self._name].equals(at.peak(self._name)))

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        return {self.key: where(new[self._name] > old[self._name], math.inf, sums[self.key])}


class _Model:
    """One model's entropy and, with labels, its loss."""

    def __init__(self, form: Form, labelled: bool) -> None:
        self._form, self._labelled = form, labelled
        self._mass = Mass(form, split=True)
        self._surprise = Surprise(self._mass, self._mass)
        self.reducers = self._mass, self._surprise

    def result(self, sums: Named) -> tuple[dict[str, Lanes], Lanes]:
        name, rows, side = self._form.name, self._form.rows, self._mass.result(sums)
        entropy, good = self._surprise.result(sums, side, side)
        found = {"counted": entropy.like(1), f"entropy_{name}": entropy}
        if self._labelled:
            label, valid = labels.read(rows)
            found[f"loss_{name}"], sound = labels.label_loss(side, rows.pick(name, label, valid))
            good &= sound & valid
        return found, good


def _agreement(rows: Rows, q: Form, top: Lanes) -> dict[str, Lanes]:
    """From how many of q's classes come before the class `top`. The row is still in the cache."""
    own = rows.pick(q.name, top, rows.active & (top >= 0) & (top < rows.classes))
    place = top.to(rows.real)

    def count(at: Step) -> None:
        before = (at[q.name] > own) | at[q.name].equals(own) & (at.index < place)
        at.add("rank", at[q.name].like(1), only=before)

    rank = rows.sweep(Visit(reads(q), count))["rank"]
    found = {"same_top": rank < 1, "in_top_k": rank < rows.parameter(TOP_K)}
    return {name: holds.to(rows.real) for name, holds in found.items()}


@dataclass(frozen=True)
class _Report(Formula):
    labelled: bool
    masked: bool

    def fits_float32(self, classes: int) -> bool:
        return classes <= labels.FLOAT32_CLASSES

    def counted(self, rows: Rows) -> Lanes:
        counted = labels.kept(rows) if self.labelled else rows.active
        return counted & ~rows.column(MASK).equals(0) if self.masked else counted

    def outcome(self, rows: Rows, extras: Named, good: Lanes) -> Outcome:
        good = good & rows.column(MASK).equals(1) if self.masked else good
        return Outcome(extras.get("kl", extras["entropy_q"]), good, extras=extras)


@dataclass(frozen=True)
class Scores(_Report):
    """A model without a reference, or with just the TOP class of one."""

    q: FormName
    topped: bool

    def __call__(self, rows: Rows) -> Outcome:
        model = _Model(form := make_form(rows, "q", self.q), self.labelled)
        extras, good = model.result(rows.sweep(*model.reducers))
        if self.topped:
            extras |= _agreement(rows, form, rows.column(TOP))
        return self.outcome(rows, extras, good)


@dataclass(frozen=True)
class Comparison(_Report):
    effort = 4
    kl: KL

    def __call__(self, rows: Rows) -> Outcome:
        forms = self.kl.forms(rows)
        p, q = (_Model(form, self.labelled) for form in forms)
        top = TopClass(forms[0])
        there, back = self.kl.both_ways(rows, *forms, *p.reducers, *q.reducers, top)
        extras, good = {"kl": there.value, "reverse_kl": back.value}, there.good & back.good
        for model in p, q:
            found, sound = model.result(there.sums)
            extras, good = extras | found, good & sound
        extras |= _agreement(rows, forms[1], there.sums[top.key].to(F64))
        return self.outcome(rows, extras, good)
