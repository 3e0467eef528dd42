"""Entropy and cross-entropy, as sums of terms that all have one sign."""

import math
from dataclasses import dataclass

from .._simd.elementary import exp_floor, log2_of_product
from .._simd.lanes import Lanes, maximum, where
from .distribution import Distribution, Mass, Reach, survives_underflow
from .forms import Form, FormName, Logits, Raw, Weights, boost, everywhere, lift, make_form
from .interface import Formula, Named, Outcome, Part, Rows, Step

NEGLIGIBLE = 1e-31  # A tenth of the absolute error that is promised.
CLASS_WEIGHT = "class_weight"


class Surprise(Part):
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

    def result(self, sums: Named, p: Distribution, q: Distribution) -> tuple[Lanes, Lanes]:
        """The cross-entropy, and where it is good."""
        scores, good = sums[self._sum] * (1 / self._lift), p.good & q.good
        if not q.form.tracks_peak:
            below = sums[self._below] if self._splits else self._q.rest(sums)
            scores = scores - below * log2_of_product(q.peak, q.peak.like(1), 0)
        value = 0 - scores * q.form.score_unit
        if not isinstance(q.form, Raw):
            value = maximum(0, p.share(value + self.weight(sums) * q.log_total))
        else:
            value = p.share(value)
        depth = self._reach.depth(sums, q) if self._reach else value.like(0)
        sure = (abs(value) < math.inf) & survives_underflow(p.form, value, depth, NEGLIGIBLE)
        if self._reach:
            impossible = self._reach.impossible(sums)
            value, sure = where(impossible, math.inf, value), sure | impossible
        return value, good if p.form.rows.precise else good & sure


def reads(*forms: Form) -> dict[str, float]:
    return {form.name: form.absent for form in forms}


@dataclass(frozen=True)
class Entropy(Formula):
    p: FormName

    def __call__(self, rows: Rows) -> Outcome:
        mass = Mass(make_form(rows, "p", self.p), split=True)
        surprise = Surprise(mass, mass)
        sums = rows.sweep(mass, surprise)
        p = mass.result(sums)
        value, good = surprise.result(sums, p, p)

        def slope(at: Step) -> Lanes:
            form, x = p.form, at["p"]
            excess = -p.log_probability(x) - (1 if isinstance(form, Raw) else value)
            if isinstance(form, Logits):
                probability = p.probability(at)
                return where(probability > 0, form.cooled(probability * excess), 0)
            return where(form.present(x), p.share(excess) / (p.peak / form.unit(p.peak)), 0)

        return Outcome(value, good, slope=slope, reads=reads(p.form))


class _Smoothing:
    """The cross-entropy of the uniform distribution, mixed in by label smoothing."""

    def __init__(self, rows: Rows, q: Mass) -> None:
        self._mass = Mass(Raw(rows, CLASS_WEIGHT))
        self._surprise = Surprise(self._mass, q)
        self.parts = self._mass, self._surprise
        amount = rows.setting("label_smoothing")
        self._kept, self._each = 1 - amount, amount / rows.classes.to(amount.kind)

    def mix(self, own: Lanes, uniform: Lanes) -> Lanes:
        return where(self._kept > 0, own * self._kept, 0) + uniform * self._each

    def apply(self, sums: Named, q: Distribution, plain: Outcome, weight: Lanes) -> Lanes:
        """Smooth the outcome's value, and return the smoothed target's total."""
        uniform = self._mass.result(sums)
        value, good = self._surprise.result(sums, uniform, q)
        plain.value, plain.good = self.mix(plain.value, value), plain.good & good
        return self.mix(weight, uniform.total)


@dataclass(frozen=True)
class CrossEntropy(Formula):
    p: FormName
    q: FormName
    weighted: bool = False
    smoothed: bool = False

    def __call__(self, rows: Rows) -> Outcome:
        p_mass = Mass(make_form(rows, "p", self.p))
        q_mass = Mass(make_form(rows, "q", self.q), split=True)
        surprise = Surprise(p_mass, q_mass, self.weighted)
        smoothing = _Smoothing(rows, q_mass) if self.smoothed else None
        sums = rows.sweep(p_mass, q_mass, surprise, *(smoothing.parts if smoothing else ()))
        p, q = p_mass.result(sums), q_mass.result(sums)
        weight = p.share(surprise.weight(sums))
        outcome = Outcome(*surprise.result(sums, p, q), weight if self.weighted else None)
        total = smoothing.apply(sums, q, outcome, weight) if smoothing else weight
        # As with labels, q may hold anything in a row that weighs 0.
        excuses = self.weighted and not smoothing and rows.precise
        if excuses:
            excused = p.good & weight.equals(0) & ~q.good
            outcome.value, outcome.good = where(excused, 0, outcome.value), outcome.good | excused

        def slope(at: Step) -> Lanes:
            target = p.probability(at)
            if self.weighted:
                target = target * at[CLASS_WEIGHT]
            if smoothing:
                target = smoothing.mix(target, at[CLASS_WEIGHT])
            found = q.slope(at, -target, -total)
            return where(excused, 0, found) if excuses else found

        outcome.slope = slope
        outcome.reads = reads(p.form, q.form) | _class_weight(self.weighted or self.smoothed)
        return outcome


def _class_weight(needed: bool) -> dict[str, float]:
    return {CLASS_WEIGHT: 0} if needed else {}


@dataclass(frozen=True)
class Labelled(Formula):
    """Rows that have a label each. By itself it gives only their weights, for a mean's gradient."""

    weighted: bool = False
    smoothed: bool = False

    def counted(self, rows: Rows) -> Lanes:
        counted = rows.active & ~rows.column("labels").equals(rows.setting("ignore_index"))
        if self.weighted and not self.smoothed:
            _, valid, weight = self.label(rows)
            return counted & ~(valid & weight.equals(0))
        return counted

    def label(self, rows: Rows) -> tuple[Lanes, Lanes, Lanes]:
        """Each row's label, whether it names a class, and that class's weight."""
        label = rows.column("labels")
        # Adding 2^52 rounds to a whole number on every CPU, without the C library.
        whole = ((label + 2.0**52) - 2.0**52).equals(label)
        valid = rows.active & whole & (label >= 0) & (label < rows.classes)
        weight = rows.pick(CLASS_WEIGHT, label, valid) if self.weighted else everywhere(rows, 1)
        return label, valid, weight

    def __call__(self, rows: Rows) -> Outcome:
        _, valid, weight = self.label(rows)
        return Outcome(everywhere(rows, 0), valid, weight)


@dataclass(frozen=True)
class LabelCrossEntropy(Labelled):
    q: FormName = "logits"

    def __call__(self, rows: Rows) -> Outcome:
        mass = Mass(make_form(rows, "q", self.q), split=True)
        smoothing = _Smoothing(rows, mass) if self.smoothed else None
        label, valid, weight = self.label(rows)
        if self.q == "raw" and not smoothing:
            chosen, one = rows.pick("q", label, valid), everywhere(rows, 1)
            q = Distribution(mass.form, one, one, (chosen >= 0) & (chosen < math.inf))
        else:
            sums = rows.sweep(mass, *(smoothing.parts if smoothing else ()))
            chosen, q = rows.pick("q", label, valid), mass.result(sums)
        loss, good = label_loss(q, chosen)
        value = where(weight > 0, loss * weight, 0) if self.weighted else loss
        outcome = Outcome(value, good & valid, weight if self.weighted else None)
        total = smoothing.apply(sums, q, outcome, weight) if smoothing else weight
        place = label.to(rows.real)

        def slope(at: Step) -> Lanes:
            target = where(at.index.equals(place), weight, 0)
            if smoothing:
                target = smoothing.mix(target, at[CLASS_WEIGHT])
            return q.slope(at, -target, -total)

        outcome.slope, outcome.reads = slope, reads(q.form) | _class_weight(self.smoothed)
        return outcome


def label_loss(q: Distribution, chosen: Lanes) -> tuple[Lanes, Lanes]:
    """-log q of one class, and where it is good."""
    loss = 0 - q.log_probability(chosen)
    if q.form.rows.precise:
        return loss, q.good
    return loss, q.good & ((loss < math.inf) | ~q.form.present(chosen))


@dataclass(frozen=True)
class Unit(Formula):
    """Gives only the rows' weights, for a mean's gradient."""

    def __call__(self, rows: Rows) -> Outcome:
        return Outcome(everywhere(rows, 0), rows.active)
