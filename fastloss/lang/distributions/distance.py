"""A distance between rows of probabilities in one sweep, which normalises them afterwards.

The sweep sums functions of each class's *gap*, a - b. The gaps' own sum, the *drift*, then corrects
for the two totals. Where that would cancel, b is scaled to a's total and the row is swept again.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..._codegen.formula import Formula, Named, Outcome, Rows, Step, Visit
from ..._codegen.simd.control import Variable, when
from ..._codegen.simd.exact import cancelling_fma
from ..._codegen.simd.lanes import Lanes, minimum, where
from .forms import Probabilities, reads
from .mass import is_sound


class Gap(NamedTuple):
    a: Lanes
    b: Lanes  # As it is stored.
    scale: Lanes
    gap: Lanes  # a - scale·b, to its own last digit.


class Totals(NamedTuple):
    a: Lanes
    b: Lanes  # Times the scale.
    scale: Lanes
    drift: Lanes  # a - b, which is better known than they are.


@dataclass(frozen=True)
class OneSweep(Formula):
    """It gives the value alone, and leaves the precise trace to the graph."""

    effort = 0.75
    graph: Formula

    def visit(self, at: Step, one: Gap) -> None:
        raise NotImplementedError

    def finish(self, sums: Named, totals: Totals) -> tuple[Lanes, Lanes]:
        """The value, and where the drift is small enough for it."""
        raise NotImplementedError

    def __call__(self, rows: Rows) -> Outcome:
        if rows.precise:
            return self.graph(rows)
        p, q = Probabilities(rows, "p"), Probabilities(rows, "q")

        def add_gaps(at: Step, shift: Lanes | None) -> None:
            a, b = at["p"], at["q"]
            gap = a - b if shift is None else cancelling_fma(b, -shift, a - b)
            at.add("drift", gap)
            self.visit(at, Gap(a, b, b.like(1) if shift is None else shift + 1, gap))

        def first(at: Step) -> None:
            at.add("total", at["q"])
            at.least("least", minimum(at["p"], at["q"]))  # The drift keeps a NaN.
            add_gaps(at, None)

        sums = rows.sweep(Visit(reads(p, q), first))
        total, drift, least = sums["total"], sums["drift"], sums["least"]
        own = total + drift
        sound = is_sound(p, own, own, least) & is_sound(q, total, total, least)
        value, sure = map(Variable.of, self.finish(sums, Totals(own, total, total.like(1), drift)))
        unsure = rows.active & sound & ~sure.get()
        with when(unsure.any()):
            shift = drift / total
            sums = rows.sweep(Visit(reads(p, q), partial(add_gaps, shift=shift)), only=unsure)
            scaled, drift = total * (shift + 1), sums["drift"]
            again = self.finish(sums, Totals(scaled + drift, scaled, shift + 1, drift))
            for kept, found in zip((value, sure), again, strict=True):
                kept.set(where(unsure, found, kept.get()))
        return Outcome(value.get(), sound & sure.get())
