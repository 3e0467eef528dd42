"""The sum of terms of one sign that entropy and cross-entropy share."""

import math

from .._codegen.formula import Named, Reducer, Step
from .._codegen.simd.elementary import exp_floor, log2_of_product
from .._codegen.simd.lanes import Lanes, maximum, where
from ..lang.distributions.forms import Logits, Raw, Weights, boost, lift
from ..lang.distributions.mass import Mass, Normaliser, Reach, survives_underflow

NEGLIGIBLE = 1e-31  # A tenth of the absolute error that is promised.
CLASS_WEIGHT = "class_weight"


class Surprise(Reducer):
    """Σ p·log q, with each class weighed by CLASS_WEIGHT if `weighted`."""

    def __init__(self, p: Mass, q: Mass, weighted: bool = False) -> None:
        self._p, self._q, self._weighted = p, q, weighted
        self._reach = None if p is q else Reach(p.form, q.form)
        self._sum, self._weight, self._below = (
            f"{p.form.name}·{key}" for key in (f"log {q.form.name}", "weight", "below the top")
        )
        self._splits = not q.form.tracks_peak and p is not q
        self.reads = {CLASS_WEIGHT: 0} if weighted else {}
        self._lift = 2.0 ** boost(p.form.rows.real) if isinstance(p.form, Weights) else 1.0

    def visit(self, at: Step) -> None:
        p, q = self._p.form, self._q.form
        mass = p.mass(at[p.name], self._p.peak_at(at))
        if self._weighted:
            mass = mass * at[CLASS_WEIGHT]
            at.add(self._weight, mass)
        score, masks = q.score(at[q.name], self._q.peak_at(at)), isinstance(q, Logits)
        if masks and p is q:  # exp has this clamp already, and the mass is 0 where it acts.
            score, masks = maximum(exp_floor(score.kind), score), False
        lifted = lift(mass) if isinstance(p, Weights) else mass  # Products of subnormals are slow.
        at.add(self._sum, lifted, score, only=mass > 0 if masks else None)
        if self._splits:
            at.add(self._below, mass, only=~q.is_top(at[q.name], self._q.peak_at(at)))
        if self._reach:
            self._reach.visit(at, at[CLASS_WEIGHT] > 0 if self._weighted else None)

    def weight(self, sums: Named) -> Lanes:
        return sums[self._weight] if self._weighted else self._p.total(sums)

    def rebase(self, sums: Named, old: Named, new: Named) -> Named:
        p, q, weight = self._p.form, self._q.form, self.weight(sums)
        kept = {self._sum: True, self._weight: self._weighted, self._below: self._splits}
        moved = {key: sums[key] for key in kept if kept[key]}
        if self._q.peaks:
            drop = q.score(old[q.name], new[q.name])
            moved[self._sum] += where(weight > 0, weight * self._lift * drop, 0)
        if self._p.peaks:
            return {key: p.rescale(value, old[p.name], new[p.name]) for key, value in moved.items()}
        return moved

    def result(self, sums: Named, p: Normaliser, q: Normaliser) -> tuple[Lanes, Lanes]:
        """The cross-entropy, and where it is good."""
        scores, good = sums[self._sum] * (1 / self._lift), p.good & q.good
        if not q.form.tracks_peak:
            below = sums[self._below] if self._splits else self._q.rest(sums)
            scores = scores - below * log2_of_product(q.peak, q.peak.like(1), 0)
        value = 0 - scores * q.form.score_unit
        if not isinstance(q.form, Raw):
            value = maximum(0, p.normalised(value + self.weight(sums) * q.log_total))
        else:
            value = p.normalised(value)
        depth = self._reach.depth(sums, p, q) if self._reach else value.like(0)
        sure = (abs(value) < math.inf) & survives_underflow(p.form, value, depth, NEGLIGIBLE)
        if self._reach:
            impossible = self._reach.impossible(sums)
            value, sure = where(impossible, math.inf, value), sure | impossible
        return value, good if p.form.rows.precise else good & sure
