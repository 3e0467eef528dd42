"""The kernel's side of a rowwise loss: its graph, cut into as few sweeps as its sums allow."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_, or_
from typing import NamedTuple

from .._codegen.abi import SEED
from .._codegen.formula import (
    EACH_ELEMENT,
    Derivative,
    Formula,
    Named,
    Outcome,
    Rows,
    Step,
    Visit,
    everywhere,
)
from .._codegen.simd.control import Variable, retrying
from .._codegen.simd.lanes import F32, Lanes, fma, is_nan, where
from . import math as lang
from .derivatives import derivative, seed
from .distributions import labels
from .distributions.forms import MEASURE, FormName, Logits, make_form
from .distributions.mass import Mass
from .distributions.nodes import NEAR_ONE, NORMALISERS
from .distributions.pair import Pair
from .distributions.rounding import allowed_drift
from .graph import Expr, Graph, Level, node, postorder, rewrite
from .lowering import Lowering

_REDUCTIONS = "sum", "max"
# A probability below float32's normal numbers sends its row to the precise trace, unless float64's
# exp would give 0 too, as for a mask.
_FAINTEST, _FLOAT64_FLOOR = 2.0**-125, -710


class Slack(NamedTuple):
    """What a formula's value is known to bear within its bound, which spares the checks."""

    underflow: bool = False  # A probability that float32 flushes to 0.
    drift: bool = False  # A pair's drift, since only its square moves the value.


@dataclass(frozen=True)
class GraphRows(Formula):
    effort, rewrites = 3, True
    graph: Graph
    forms: tuple[tuple[str, FormName], ...]
    one_temperature: bool
    derivatives: tuple[Derivative, ...]
    slack: Slack

    @property
    def labelled(self) -> bool:
        return bool(self.graph.data_of("one-hot"))

    @property
    def partly_raw(self) -> bool:
        """Beside raw numbers, a probability that is rounded or flushed may be what counts."""
        return len({form == "raw" for _, form in self.forms}) > 1

    def fits_float32(self, classes: int) -> bool:
        return not (self.partly_raw or (self.labelled and classes > labels.FLOAT32_CLASSES))

    def counted(self, rows: Rows) -> Lanes:
        return labels.kept(rows) if self.labelled else rows.active

    def __call__(self, rows: Rows) -> Outcome:
        value = rewrite(self.graph.root, {"precise": lambda _: rows.precise})
        each = value.level == Level.ELEMENT
        total = lang.sum(lang.times(node("operand", data=SEED), value)) if each else value
        grads = {wanted: self._derivative(total, wanted) for wanted in self.derivatives}
        if each:  # The row's own value only says whether it has a NaN.
            grads[EACH_ELEMENT] = derivative(value, *EACH_ELEMENT)
            value = lang.sum(lang.where(value == value, 0, math.nan))
        steps = list(postorder(value, *grads.values()))
        lower = _RowLowering(rows, self, steps)
        for number, reductions in enumerate(_by_sweep(steps)):
            lower.reduce(reductions, first=not number)
        lower.hoist(grads.values())
        result, good = lower(value), lower.good

        def grad(root: Expr, at: Step, scale: Lanes) -> Lanes:
            inner = lower.inside(at)
            inner.known[seed()] = scale
            return inner(root)

        return Outcome(
            result,
            good if rows.precise else good & (abs(result) < math.inf),
            grads={wanted: partial(grad, root) for wanted, root in grads.items()},
            reads=lower.reads,
        )

    def _derivative(self, value: Expr, wanted: Derivative) -> Expr:
        found, x = derivative(value, *wanted), node("operand", data=wanted.operand)
        if dict(self.forms).get(wanted.operand) in ("logits", "tempered"):
            return lang.where(x > -math.inf, found, 0)
        # An infinite slope at a probability of 0 is given as 0, where the value is finite.
        steep = (x == 0) & ~(abs(found) < math.inf) & (abs(value) < math.inf)
        return lang.where(steep, 0, found) if wanted.operand in dict(self.forms) else found


def _by_sweep(steps: Sequence[Expr]) -> list[list[Expr]]:
    """Each reduction joins the first sweep after those that it needs."""
    depth: dict[Expr, int] = {}
    for step in steps:
        depth[step] = max((depth[arg] for arg in step.args), default=0) + (step.op in _REDUCTIONS)
    reductions = [step for step in steps if step.op in _REDUCTIONS]
    return [[r for r in reductions if depth[r] == n + 1] for n in range(max(depth.values()))]


def _pair_keys(names: Sequence[str]) -> tuple[str, str]:
    return f"drift {tuple(names)}", f"distance {tuple(names)}"


def _measured(step: Expr) -> str | None:
    """The key of a reduction that is a pair's drift or distance, which a first sweep has anyway."""
    absolute = step.args[0].op == "abs"
    term = step.args[0].args[0] if absolute else step.args[0]
    if step.op != "sum" or term.op != "difference":
        return None
    return _pair_keys([arg.data for arg in term.args])[absolute]


class _RowLowering(Lowering):
    def __init__(self, rows: Rows, formula: GraphRows, steps: Sequence[Expr]) -> None:
        """Make the first sweep, which checks and normalises each distribution."""
        super().__init__(rows, {})
        operands = [step.data for step in steps if step.op == "operand"]
        split = {step.data for step in steps if step.op in NEAR_ONE}
        measure = MEASURE if MEASURE in operands else None
        masses = {
            name: Mass(make_form(rows, name, form), name in split, measure)
            for name, form in formula.forms
        }
        for mass in masses.values():
            if isinstance(mass.form, Logits) and formula.partly_raw:
                mass.form.careful = True
        sums = rows.sweep(*masses.values())
        self.normalisers = {name: mass.result(sums) for name, mass in masses.items()}
        self.good = reduce(and_, (side.good for side in self.normalisers.values()))
        self.good &= self.fits(*steps)
        exponentials = (step.data for step in steps if step.op == "softmax")
        self._slack = formula.slack
        checked = rows.real == F32 and not formula.slack.underflow
        self._flushing = dict.fromkeys(exponentials if checked else ())
        self.reads = dict.fromkeys([*masses, *operands])
        # These nodes only order the graph. Their users ask the normalisers.
        self.known.update((step, everywhere(rows, 0)) for step in steps if step.op in NORMALISERS)
        if formula.labelled:
            label, valid = labels.read(rows)
            self.label, self.good = label.to(rows.real), self.good & valid
        self._pairs = {
            (a, b): Pair(
                rows,
                self.normalisers[b],
                self.normalisers[a],
                formula.one_temperature,
                lifted=False,
                wide=True,
            )
            for a, b in ([arg.data for arg in s.args] for s in steps if s.op == "difference")
        }
        self._drifts = dict.fromkeys(self._pairs, everywhere(rows, 0))

    def _of_pair(self, names: tuple[str, str]) -> tuple[Lanes, Lanes, Lanes]:
        key = node("fact", data=repr(names))  # Stands for the three, which are computed together.
        if key not in self.known:
            self.known[key] = self._pairs[names].at(self.at)
        return self.known[key]

    def probability(self, name: str) -> Lanes:
        for names in self._pairs:
            if name in names:
                return self._of_pair(names)[name == names[0]]
        return self.normalisers[name].probability(self.at)

    def difference(self, a: str, b: str) -> Lanes:
        subtracted, _, found = self._of_pair((a, b))
        return fma(subtracted, -self._drifts[a, b], found)

    def logit_gap(self, a: str, b: str) -> Lanes | None:
        found = self._pairs[a, b].log_ratio(self.at)
        return None if found is None else found - self._drifts[a, b]

    def hoist(self, roots: Iterable[Expr]) -> None:
        """Compute, before a sweep, what its elements share."""
        for step in postorder(*roots, leaves=self.known):
            if step.level < Level.ELEMENT:
                self(step)

    def reduce(self, reductions: Sequence[Expr], first: bool) -> None:
        self.hoist(step.args[0] for step in reductions)
        sums = (
            self._centred(reductions) if first and self._pairs else self._sweep(reductions, first)
        )
        for name in self._flushing if first else ():
            self.good &= sums[f"faintest {name}"] >= _FAINTEST
        for number, step in enumerate(reductions):
            total = sums[(first and _measured(step)) or f"sum {number}"]
            self.known[step] = total if step.op == "sum" else total - sums[f"least {number}"]

    def _sweep(self, reductions: Sequence[Expr], first: bool) -> Named:
        """The `first` also measures what the probabilities may have lost."""

        def visit(at: Step) -> None:
            inner = self.inside(at)
            for number, step in enumerate(reductions):
                if first and _measured(step):
                    continue
                term = inner(step.args[0])
                if step.op == "max":  # A minimum passes over NaN, so a sum keeps it.
                    at.least(f"least {number}", -term)
                    term = where(is_nan(term), term, 0)
                at.add(f"sum {number}", term)
            for name in self._flushing if first else ():
                side = self.normalisers[name]
                held = side.form.log_mass(at[name], side.peak) > _FLOAT64_FLOOR
                at.least(f"faintest {name}", inner.probability(name), only=held)
            for names in self._pairs if first else ():
                found = inner.difference(*names)
                for key, term in zip(_pair_keys(names), (found, abs(found)), strict=True):
                    at.add(key, term)

        return self.rows.sweep(Visit(self.reads, visit))

    def _centred(self, reductions: Sequence[Expr]) -> Named:
        """Where a pair's drift counts beside its distance, take it out and sweep once more."""
        rows = self.rows
        allowed = allowed_drift(rows.real)
        rounding = 2e-7 if rows.real == F32 else 4e-16  # What one probability may be off by.
        most = math.sqrt(allowed / 2) if self._slack.drift else allowed
        drifts = {names: Variable.of(drift) for names, drift in self._drifts.items()}
        first = Variable.of(rows.active.any().like(1))
        with retrying() as again:
            self._drifts = {names: drift.get() for names, drift in drifts.items()}
            sums, doubts = self._sweep(reductions, first=True), []
            for names, drift in drifts.items():
                found, distance = (sums[key] for key in _pair_keys(names))
                doubts.append(abs(found) > distance * most)
                drift.set(where(doubts[-1], found, 0))
            repeats = first.get() & (rows.active & reduce(or_, doubts)).any()
            first.set(0)
            again(repeats)
        for names, pair in self._pairs.items() if not rows.precise else ():
            # Roundings of the drift that was taken out remain, and of inexact probabilities.
            rounded = abs(self._drifts[names]) + (0 if pair.exact else 1)
            self.good &= rounded * rounding <= sums[_pair_keys(names)[1]] * allowed
        return sums


@dataclass(frozen=True)
class Completed(Formula):
    """A hand-made formula, with the derivatives that it lacks from the graph."""

    effort, rewrites = 5, True
    handmade: Formula
    derived: GraphRows

    def fits_float32(self, classes: int) -> bool:
        return self.handmade.fits_float32(classes) and self.derived.fits_float32(classes)

    def counted(self, rows: Rows) -> Lanes:
        return self.handmade.counted(rows)

    def __call__(self, rows: Rows) -> Outcome:
        own, other = self.handmade(rows), self.derived(rows)
        return replace(
            own,
            good=own.good if rows.precise else own.good & other.good,
            grads={**own.grads, **other.grads},
            reads={**own.reads, **other.reads},
        )
