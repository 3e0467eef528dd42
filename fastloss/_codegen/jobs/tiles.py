"""The hot loop of all pairs: a *tile* is a panel of p against a panel of q, held in registers."""

import math
from dataclasses import dataclass

from ..simd.control import Variable, block, loop, retrying, when
from ..simd.lanes import F64, I32, I64, Lanes, constant, integer, iota, minimum, size_of, where
from .job import Job, Table, Task
from .shortcut import RUN, RUNS, Shortcut

# Parameters: the unit's factor; the share of its rows' sizes that a sure total has; the panels of p
# and of q in a task; those of q that stay in the cache; and the column of the diagonal in row 0.
FACTOR, SHARE, P_PANELS, Q_PANELS, CACHED, DIAGONAL = range(6)


def write(value: Lanes, doubt: Lanes, out: Table, doubts: Table, row: Lanes, first: Lanes) -> None:
    """A vector of entries, from column `first`. One in doubt is NaN, and has its bit set."""
    value, left = where(doubt, math.nan, value), out.length(1) - first
    bits, place = doubt.packed(), out[row] + first * size_of(value.kind)
    with block() as end:
        with when(left >= value.width, likely=True):
            place.store(value)
            (doubts[row] + (first >> 3)).store(bits.to(integer(value.width)))
            end.leave()
        place.store_masked(value, iota(I32, value.width) < left)
        (doubts[row] + (first >> 3)).store((bits & (1 << left) - 1).to(integer(value.width)))


@dataclass(frozen=True)
class Tiles(Job):
    """Each side has the three results of `Pack`. Tiles left of the diagonal are skipped."""

    shortcut: Shortcut
    long: bool  # Whether there are more than RUN·RUNS classes.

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
        shortcut, real = self.shortcut, self.shortcut.real
        height, width, size = shortcut.height, shortcut.panel(False)[0], size_of(real)
        down, across, cached = map(task.count, (P_PANELS, Q_PANELS, CACHED))
        bands = (p.length() + down - 1) // down
        top, left = task.number % bands * down, task.number // bands * across
        right = minimum(left + across, q.length())
        with (
            loop(left, right, cached) as start,
            loop(top, minimum(top + down, p.length())) as i,
            loop(start, minimum(start + cached, right)) as j,
            when((j + 1) * width > i * height + task.count(DIAGONAL)),
        ):
            offsets, sizes = (q_sums[j, number].load(real, width) for number in range(2))
            totals = [
                Variable.of(offsets + (p_sums[i, 0] + n * size).load(real)) for n in range(height)
            ]
            self._add_up(totals, p, i, q, j)
            with when(q_marks.length(1) > 0):
                self._mark(totals, p_marks, i, q_marks, j)
            for n, total in enumerate(totals):
                with when((row := i * height + n) < out.length()):
                    least = (sizes + (p_sums[i, 1] + n * size).load(real)) * task.parameter(SHARE)
                    value = shortcut.finish(total.get()) * task.parameter(FACTOR)
                    write(value, ~(total.get() >= least), out, doubts, row, j * width)

    def _add_up(self, totals: list[Variable], p: Table, i: Lanes, q: Table, j: Lanes) -> None:
        classes = p.length(1)
        for total in totals:
            total.evict()
        if not self.long:
            self._add_runs(totals, p, i, q, j, constant(0, I64), classes)
            return
        wide = [Variable.of(total.get().to(F64)).evict() for total in totals]
        with loop(0, classes, RUN * RUNS) as first:
            for total in totals:
                total.set(0)
            self._add_runs(totals, p, i, q, j, first, minimum(first + RUN * RUNS, classes))
            for total, kept in zip(totals, wide, strict=True):
                kept.set(kept.get() + total.get().to(F64))
        for total, kept in zip(totals, wide, strict=True):
            total.set(kept.get().to(self.shortcut.real))

    def _add_runs(
        self, totals: list[Variable], p: Table, i: Lanes, q: Table, j: Lanes, a: Lanes, b: Lanes
    ) -> None:
        shortcut, real, size = self.shortcut, self.shortcut.real, size_of(self.shortcut.real)
        (_, pitch), (width, _), count = (
            shortcut.panel(True),
            shortcut.panel(False),
            shortcut.features,
        )
        rows, columns = p[i], q[j]
        with loop(a, b, RUN) as first:
            sums = [Variable.of(constant(0, real, width)) for _ in totals]
            position, stop = Variable.of(first * count), minimum(first + RUN, b) * count
            with retrying() as again:
                index = position.get()
                theirs = [
                    (columns + (index + f) * (width * size)).load(real, width) for f in range(count)
                ]
                for n, kept in enumerate(sums):
                    places = (rows + ((index + f) * pitch + n) * size for f in range(count))
                    ours = [place.load(real).spread(width) for place in places]
                    kept.set(shortcut.add(kept.get(), ours, theirs))
                position.set(index + count)
                again(position.get() < stop)
            for total, kept in zip(totals, sums, strict=True):
                total.set(total.get() + kept.get())

    def _mark(self, totals: list[Variable], p: Table, i: Lanes, q: Table, j: Lanes) -> None:
        word, width = I32 if self.shortcut.single else I64, self.shortcut.panel(False)[0]
        shared = [Variable.of(constant(0, word, width)) for _ in totals]
        with loop(0, q.length(1)) as index:
            theirs = q[j, index].load(word, width)
            for n, bits in enumerate(shared):
                bits.set(bits.get() | theirs & (p[i, index] + n * size_of(word)).load(word))
        for total, bits in zip(totals, shared, strict=True):
            total.set(where(bits.get().equals(0), total.get(), math.inf))
