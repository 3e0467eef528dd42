"""Everything that `compare` and the command report about a row, from one trip to memory."""

import math
from dataclasses import dataclass

from .._codegen.formula import Formula, Named, Outcome, Reducer, Rows, Step
from .._codegen.simd.lanes import Lanes, where
from ..lang.distributions import labels
from ..lang.distributions.forms import Form, FormName, make_form
from ..lang.distributions.mass import Mass
from ..losses.kl import KL
from ..losses.surprise import Surprise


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


@dataclass(frozen=True)
class _Report(Formula):
    labelled: bool

    def counted(self, rows: Rows) -> Lanes:
        return labels.kept(rows) if self.labelled else rows.active


@dataclass(frozen=True)
class Scores(_Report):
    """A model without a reference."""

    q: FormName

    def __call__(self, rows: Rows) -> Outcome:
        model = _Model(make_form(rows, "q", self.q), self.labelled)
        extras, good = model.result(rows.sweep(*model.reducers))
        return Outcome(extras["entropy_q"], good, extras=extras)


@dataclass(frozen=True)
class Comparison(_Report):
    effort = 4
    kl: KL

    def fits_float32(self, classes: int) -> bool:
        return classes <= labels.FLOAT32_CLASSES

    def __call__(self, rows: Rows) -> Outcome:
        forms = self.kl.forms(rows)
        p, q = (_Model(form, self.labelled) for form in forms)
        tops = [TopClass(form) for form in forms]
        value, good, _, _, sums = self.kl.divergence(rows, *forms, *p.reducers, *q.reducers, *tops)
        extras = {
            "kl": value,
            "same_top": sums[tops[0].key].equals(sums[tops[1].key]).to(rows.real),
        }
        for model in p, q:
            found, sound = model.result(sums)
            extras, good = extras | found, good & sound
        return Outcome(value, good, extras=extras)
