"""Everything that `compare` and the command report about a row, from one trip to memory."""

import math
from dataclasses import dataclass

from .._simd.lanes import Lanes, where
from .cross_entropy import Labelled, label_loss
from .distribution import Mass
from .entropy import Surprise
from .forms import Form, FormName, make_form
from .interface import Formula, Named, Outcome, Part, Rows, Step
from .kl import KL


class TopClass(Part):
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
        self.parts = self._mass, self._surprise

    def result(self, sums: Named) -> tuple[dict[str, Lanes], Lanes]:
        name, rows, side = self._form.name, self._form.rows, self._mass.result(sums)
        entropy, good = self._surprise.result(sums, side, side)
        found = {"counted": entropy.like(1), f"entropy_{name}": entropy}
        if self._labelled:
            label, valid, _ = Labelled().label(rows)
            found[f"loss_{name}"], sound = label_loss(side, rows.pick(name, label, valid))
            good &= sound & valid
        return found, good


@dataclass(frozen=True)
class _Report(Formula):
    labelled: bool

    def counted(self, rows: Rows) -> Lanes:
        return Labelled().counted(rows) if self.labelled else rows.active


@dataclass(frozen=True)
class Scores(_Report):
    """A model without a reference."""

    q: FormName

    def __call__(self, rows: Rows) -> Outcome:
        model = _Model(make_form(rows, "q", self.q), self.labelled)
        extras, good = model.result(rows.sweep(*model.parts))
        return Outcome(extras["entropy_q"], good, extras=extras)


@dataclass(frozen=True)
class Comparison(_Report):
    effort = 4
    kl: KL

    def __call__(self, rows: Rows) -> Outcome:
        forms = self.kl.forms(rows)
        p, q = (_Model(form, self.labelled) for form in forms)
        tops = [TopClass(form) for form in forms]
        value, good, _, _, sums = self.kl.divergence(rows, *forms, *p.parts, *q.parts, *tops)
        extras = {
            "kl": value,
            "same_top": sums[tops[0].key].equals(sums[tops[1].key]).to(rows.real),
        }
        for model in p, q:
            found, sound = model.result(sums)
            extras, good = extras | found, good & sound
        return Outcome(value, good, extras=extras)
