"""Everything that `compare` reports about a row, from one trip to memory."""

import math
from dataclasses import dataclass

from .._simd.lanes import Lanes, where
from .distribution import Mass
from .entropy import Labelled, Surprise, label_loss
from .forms import Form
from .interface import Formula, Named, Outcome, Part, Rows, Step
from .kl import KL


class TopClass(Part):
    """The first class that holds the peak."""

    def __init__(self, form: Form) -> None:
        self._name, self.key = form.name, f"{form.name} top class"

    def visit(self, at: Step) -> None:
        at.least(self.key, at.index, at[self._name].equals(at.peak(self._name)))

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        return {self.key: where(new[self._name] > old[self._name], math.inf, sums[self.key])}


@dataclass(frozen=True)
class Comparison(Formula):
    kl: KL
    labelled: bool

    def counted(self, rows: Rows) -> Lanes:
        return Labelled().counted(rows) if self.labelled else rows.active

    def __call__(self, rows: Rows) -> Outcome:
        forms = self.kl.forms(rows)
        masses = [Mass(form, split=True) for form in forms]
        surprises = [Surprise(mass, mass) for mass in masses]
        tops = [TopClass(form) for form in forms]
        value, good, _, _, sums = self.kl.divergence(rows, *forms, *masses, *surprises, *tops)
        extras = {
            "counted": value.like(1),
            "same_top": sums[tops[0].key].equals(sums[tops[1].key]).to(rows.real),
        }
        for mass, surprise in zip(masses, surprises, strict=True):
            name, side = mass.form.name, mass.result(sums)
            extras[f"entropy_{name}"], sound = surprise.result(sums, side, side)
            good &= sound
            if self.labelled:
                label, valid, _ = Labelled().label(rows)
                extras[f"loss_{name}"], sound = label_loss(side, rows.pick(name, label, valid))
                good &= sound & valid
        return Outcome(value, good, extras=extras)
