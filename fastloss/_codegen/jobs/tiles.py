"""The hot loop of all pairs: a *tile* is a panel of p against a panel of q, held in registers."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import add

from ..simd.control import Variable, block, expose, loop, retrying, when
from ..simd.lanes import (
    F32,
    F64,
    I32,
    I64,
    Kind,
    Lanes,
    constant,
    integer,
    iota,
    minimum,
    size_of,
    where,
)
from ..simd.memory import Address
from .job import Job, Table, Task
from .packing import Panels
from .shortcut import RUN, RUNS, Shortcut

# Parameters: the unit's factor; the share of its rows' sizes that a sure total has; the column of
# the diagonal in row 0; the panels of p and of q in a task; and those of q that stay in the cache.
_FACTOR, _SHARE, DIAGONAL, _P_PANELS, _Q_PANELS, _CACHED = range(6)


def write(value: Lanes, doubt: Lanes, out: Table, doubts: Table, row: Lanes, first: Lanes) -> Lanes:
    """A vector of entries, from column `first`. Is any in doubt? That is NaN, with its bit set."""
    value, left = where(doubt, math.nan, value), minimum(out.length(1) - first, value.width)
    bits, place = doubt.packed() & (1 << left) - 1, out[row] + first * size_of(value.kind)
    (doubts[row] + (first >> 3)).store(bits.to(integer(value.width)))
    with block() as end:
        with when(left.equals(value.width), likely=True):
            place.store(value)
            end.leave()
        place.store_masked(value, iota(I32, value.width) < left)
    return ~bits.equals(0)


class _Totals:
    """A vector for each row of a tile. They stay in memory, and leave the registers to a run."""

    def __init__(self, real: Kind, width: int, height: int) -> None:
        self.real, self.width, self._bytes = real, width, width * size_of(real)
        self.start = Address.on_stack(height * self._bytes)

    def __getitem__(self, row: Lanes | int) -> Lanes:
        return (self.start + row * self._bytes).load(self.real, self.width)

    def __setitem__(self, row: Lanes | int, value: Lanes) -> None:
        (self.start + row * self._bytes).store(value)


def _rows(shortcut: Shortcut) -> AbstractContextManager[Lanes | int]:
    """The first of those that are taken together."""
    once = shortcut.together == shortcut.height
    return nullcontext(0) if once else loop(0, shortcut.height, shortcut.together)


@dataclass(frozen=True)
class Tiles(Job):
    """It flags a doubt. Each side has `Pack`'s results.

    A diagonal is given only for a symmetric divergence. It is 0, and tiles left of it are skipped.
    """

    shortcut: Shortcut
    long: bool  # Whether there are more than RUN·RUNS classes.
    single: bool  # Whether `out` is float32, which the totals need not be.

    def __call__(
        self,
        task: Task,
        out: Table,
        doubts: Table,
        p: Table,
        p_sums: Table,
        p_marks: Table,
        q: Table,
        q_sums: Table,
        q_marks: Table,
    ) -> None:
        down, across, cached = map(task.count, (_P_PANELS, _Q_PANELS, _CACHED))
        bands, marked = (p.length() + down - 1) // down, q_marks.length(1) > 0
        top, left = task.number % bands * down, task.number // bands * across
        right = minimum(left + across, q.length())
        ours, theirs = Panels(p, p_sums, p_marks), Panels(q, q_sums, q_marks)
        with (
            loop(left, right, cached) as start,
            loop(top, minimum(top + down, p.length())) as i,
            loop(start, minimum(start + cached, right)) as j,
        ):
            self.tile(task, out, doubts, ours, i, theirs, j, j, marked)

    def tile(
        self,
        task: Task,
        out: Table,
        doubts: Table,
        p: Panels[Table],
        i: Lanes,
        q: Panels[Table],
        j: Lanes,
        strip: Lanes,
        marked: Lanes,
    ) -> None:
        """Panel i of p against panel j of q, whose entries lie in this `strip` of the columns."""
        shortcut, real, result = self.shortcut, self.shortcut.real, F32 if self.single else F64
        height, width, size = shortcut.height, shortcut.panel(False)[0], size_of(real)
        first, left = i * height, strip * width
        with when(left + width > first + task.count(DIAGONAL)):
            offsets, starts = q.sums[j].load(real, width), p.sums[i]
            totals = _Totals(real, width, height)
            for n in range(height):
                totals[n] = offsets + (starts + n * size).load(real)
            self._add_up(totals, p.features, i, q.features, j)
            with when(marked):
                self._mark(totals, p.marks, i, q.marks, j)
            sizes, own = q.sums[j, 1].load(real, width), p.sums[i, 1]

            def margin(n: Lanes | int) -> tuple[Lanes, Lanes]:
                return totals[n], (sizes + (own + n * size).load(real)) * task.parameter(_SHARE)

            def value(n: Lanes | int) -> Lanes:
                return (shortcut.finish(totals[n]) * task.parameter(_FACTOR)).to(result)

            # A mask of several comparisons is slow, so their signs are gathered by a minimum.
            gaps = [total - least for total, least in map(margin, range(height))]
            sure = (reduce(minimum, gaps) + reduce(add, gaps) * 0 >= 0).all()
            whole = (first + height <= out.length()) & (left + width <= out.length(1))
            with block() as end:
                with when(sure & whole, likely=True):
                    for n in range(height):
                        (out[first + n] + left * size_of(result)).store(value(n))
                    end.leave()
                with loop(0, minimum(out.length() - first, height)) as row:
                    (total, least), own_column = margin(row), first + row + task.count(DIAGONAL)
                    itself = iota(I64, width).equals(own_column - left)
                    found, doubt = where(itself, 0, value(row)), ~(total >= least) & ~itself
                    task.flag(write(found, doubt, out, doubts, first + row, left))

    def _add_up(self, totals: _Totals, p: Table, i: Lanes, q: Table, j: Lanes) -> None:
        classes, height = p.length(1), self.shortcut.height
        if not self.long:
            self._add_runs(totals, p[i], q[j], constant(0, I64), classes)
            return
        wide = _Totals(F64, totals.width, height)
        for n in range(height):
            wide[n] = totals[n].to(F64)
        with loop(0, classes, RUN * RUNS) as first:
            for n in range(height):
                totals[n] = constant(0, totals.real, totals.width)
            self._add_runs(totals, p[i], q[j], first, minimum(first + RUN * RUNS, classes))
            for n in range(height):
                wide[n] += totals[n].to(F64)
        for n in range(height):
            totals[n] = wide[n].to(totals.real)

    def _add_runs(self, totals: _Totals, p: Address, q: Address, start: Lanes, end: Lanes) -> None:
        shortcut, real, width, size = self.shortcut, totals.real, totals.width, size_of(totals.real)
        pitch, count = shortcut.panel(True)[1], shortcut.features
        zero = constant(0, real, width)
        with loop(start, end, RUN) as first, _rows(shortcut) as top:
            sums = [Variable.of(zero) for _ in range(shortcut.together)]
            position, stop = Variable.of(first), minimum(first + RUN, end)
            with retrying() as again:
                at = position.get() * count
                theirs = [(q + (at + f) * (width * size)).load(real, width) for f in range(count)]
                for n, kept in enumerate(sums):
                    places = (p + ((at + f) * pitch + top + n) * size for f in range(count))
                    ours = [place.load(real).spread(width) for place in places]
                    kept.set(shortcut.add(kept.get(), ours, theirs))
                position.set(position.get() + 1)
                again(position.get() < stop)
            expose(totals.start.ir)
            for n, kept in enumerate(sums):
                totals[top + n] += kept.get()

    def _mark(self, totals: _Totals, p: Table, i: Lanes, q: Table, j: Lanes) -> None:
        word, width = I32 if self.shortcut.single else I64, totals.width
        shared = [Variable.of(constant(0, word, width)) for _ in range(self.shortcut.height)]
        with loop(0, q.length(1)) as index:
            theirs = q[j, index].load(word, width)
            for n, bits in enumerate(shared):
                bits.set(bits.get() | theirs & (p[i, index] + n * size_of(word)).load(word))
        for n, bits in enumerate(shared):
            totals[n] = where(bits.get().equals(0), totals[n], math.inf)
