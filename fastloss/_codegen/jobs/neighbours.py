"""Keep the k least entries of each row, as blocks of columns pass by."""

import math
from dataclasses import dataclass

from ..scans.rankings import Entry, ordered, replace_root
from ..simd import target
from ..simd.control import Variable, block, each_bit, loop, when
from ..simd.lanes import F32, F64, I32, I64, Lanes, iota, is_nan, size_of, where
from .job import Job, Table, Task

VACANT = 2**63 - 1  # The bits of a NaN that comes after any other.
FIRST_COLUMN, DIAGONAL = range(2)  # Parameters. The second is the column to skip in row 0.


class _Kept:
    """A row's entries, whose values are read as integers of the same order."""

    def __init__(self, values: Table, columns: Table, row: Lanes) -> None:
        self._values, self._columns, self._row = values, columns, row

    def __getitem__(self, place: Lanes | int) -> Entry:
        index = self._row, place
        return ordered(self._values[index].load(I64)), self._columns[index].load(I64)

    def __setitem__(self, place: Lanes, entry: Entry) -> None:
        self._values[self._row, place].store(ordered(entry[0]))
        self._columns[self._row, place].store(entry[1])


def _is_nearer(a: Entry, b: Entry) -> Lanes:
    return (a[0] < b[0]) | a[0].equals(b[0]) & (a[1] < b[1])


@dataclass(frozen=True)
class Offer(Job):
    """A task is a row. Its `values`, in float64, and `columns` are a heap with the last on top.

    Columns come in rising order, so of equal entries the first stays. NaN comes after inf.
    """

    single: bool

    def __call__(self, task: Task, entries: Table, values: Table, columns: Table) -> None:
        real, row = F32 if self.single else F64, task.number
        size, count, own = size_of(real), entries.length(1), row + task.count(DIAGONAL)
        width, start = 2 * target.register_bytes() // size, entries[row]
        kept = _Kept(values, columns, row)

        def offer(column: Lanes) -> None:
            value = (start + column * size).load(real).to(F64)
            key = ordered(where(is_nan(value), math.nan, value + 0.0).bits())
            number = column + task.count(FIRST_COLUMN)
            with when((key < kept[0][0]) & ~number.equals(own)):
                replace_root(kept, (key, number), values.length(1), _is_nearer)
                bar.set(values[row].load(F64).to(real))

        bar = Variable.of(values[row].load(F64).to(real))
        with loop(0, count, width) as first:
            passed = Variable(I64)
            with block() as end:
                with when(first + width <= count, likely=True):
                    passed.set((~((start + first * size).load(real, width) >= bar.get())).packed())
                    end.leave()
                passed.set((iota(I32, width) < count - first).packed())
            with each_bit(passed.get()) as lane:
                offer(first + lane)


@dataclass(frozen=True)
class Rank(Job):
    """Empty each row's heap into the results, the nearest first."""

    single: bool

    def __call__(
        self, task: Task, values: Table, columns: Table, nearest: Table, indices: Table
    ) -> None:
        row, k = task.number, values.length(1)
        kept = _Kept(values, columns, row)
        with loop(0, k) as taken:
            place = k - 1 - taken
            nearest[row, place].store(values[row].load(F64).to(F32 if self.single else F64))
            indices[row, place].store(columns[row].load(I64))
            replace_root(kept, kept[place], place, _is_nearer)
