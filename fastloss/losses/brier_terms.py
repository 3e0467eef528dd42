"""Brier's score of labels in one sweep: (1 - q)² at the label, plus all other classes' q²."""

from dataclasses import dataclass

from .._codegen.formula import Formula, Named, Outcome, Reducer, Rows, Step
from .._codegen.simd.lanes import Lanes, fma, where
from ..lang.distributions import labels
from ..lang.distributions.forms import FormName, make_form
from ..lang.distributions.mass import Mass


class _Squares(Reducer):
    """Of all masses, and of those below the peak."""

    def __init__(self, mass: Mass) -> None:
        self._mass, self._form = mass, mass.form

    def visit(self, at: Step) -> None:
        x, peak = at[self._form.name], self._mass.peak_at(at)
        mass = self._form.mass(x, peak)
        at.add("squares", mass, mass)
        at.add("squares below", mass, where(self._form.is_top(x, peak), 0, mass))

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        before, after = old[self._form.name], new[self._form.name]
        rescale = self._form.rescale
        squares = rescale(rescale(sums["squares"], before, after), before, after)
        below = where(after > before, squares, sums["squares below"])
        return {"squares": squares, "squares below": below}


@dataclass(frozen=True)
class LabelBrier(Formula):
    """It gives the value alone, and leaves the precise trace to the graph."""

    graph: Formula
    q: FormName

    def fits_float32(self, classes: int) -> bool:
        return self.graph.fits_float32(classes)

    def counted(self, rows: Rows) -> Lanes:
        return labels.kept(rows)

    def __call__(self, rows: Rows) -> Outcome:
        if rows.precise:
            return self.graph(rows)
        mass, (label, valid) = Mass(make_form(rows, "q", self.q), split=True), labels.read(rows)
        sums = rows.sweep(mass, _Squares(mass))
        q, chosen = mass.result(sums), rows.pick("q", label, valid)
        own, rest = q.form.mass(chosen, q.peak), mass.rest(sums)
        # The differences cancel only where the label is alone at the top, and has much of the mass.
        alone = q.form.is_top(chosen, q.peak) & (q.total - rest < own * 1.5) & (q.total < own * 4)
        others = where(alone, rest, q.total - own)
        squares = where(alone, sums["squares below"], fma(own, -own, sums["squares"]))
        return Outcome(fma(others, others, squares) / (q.total * q.total), q.good & valid)
