"""A distance between rows of probabilities in one sweep, which normalises them afterwards.

The sweep sums functions of each class's *gap*, a - b. The gaps' own sum, the *drift*, then corrects
for the two totals. Where that would cancel, b is scaled to a's total and the row is swept again.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ..._codegen.formula import Formula, Named, Outcome, Rows, Step, Visit, everywhere
from ..._codegen.simd.control import Variable, retrying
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
        held, first = Variable.of(everywhere(rows, 0)), Variable.of(rows.active.any().like(1))
        with retrying() as again:
            shift = held.get()

            def visit(at: Step) -> None:
                a, b = at["p"], at["q"]
                gap = cancelling_fma(b, -shift, a - b)
                at.add("total", b)
                at.add("drift", gap)
                at.least("least", minimum(a, b))  # The drift keeps a NaN.
                self.visit(at, Gap(a, b, shift + 1, gap))

            sums = rows.sweep(Visit(reads(p, q), visit))
            total, drift, least = sums["total"], sums["drift"], sums["least"]
            scaled = total * (shift + 1)
            totals = Totals(scaled + drift, scaled, shift + 1, drift)
            sound = is_sound(p, totals.a, totals.a, least) & is_sound(q, total, total, least)
            value, sure = self.finish(sums, totals)
            repeats = first.get() & (rows.active & sound & ~sure).any()
            # A row that is sure gets the same bits again, whatever its neighbours need.
            held.set(where(sure, 0, drift / total))
            first.set(0)
            again(repeats)
        return Outcome(value, sound & sure)
