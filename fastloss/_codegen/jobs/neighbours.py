"""Keep the k least entries of each row, as blocks of columns pass by."""

import math
from dataclasses import dataclass

from ..scans.rankings import ordered
from ..simd import target
from ..simd.control import Variable, block, each_bit, loop, repeat, when
from ..simd.lanes import F32, F64, I32, I64, Lanes, constant, iota, is_nan, size_of, where
from .job import Job, Table, Task

VACANT = 2**63 - 1  # The bits of a NaN that comes after any other.
FIRST_COLUMN, DIAGONAL = range(2)  # Parameters. The second is the column to skip in row 0.
type _Entry = tuple[Lanes, Lanes]


def _follows(a: _Entry, b: _Entry) -> Lanes:
    return (a[0] > b[0]) | a[0].equals(b[0]) & (a[1] > b[1])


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

        def entry(place: Lanes) -> _Entry:
            return ordered(values[row, place].load(I64)), columns[row, place].load(I64)

        def put(place: Lanes, new: _Entry) -> None:
            values[row, place].store(ordered(new[0]))
            columns[row, place].store(new[1])

        def offer(column: Lanes) -> None:
            value, place = (start + column * size).load(real).to(F64), Variable.of(constant(0, I64))
            key = ordered(where(is_nan(value), math.nan, value + 0.0).bits())
            new, k = (key, column + task.count(FIRST_COLUMN)), values.length(1)
            with when((key < entry(place.get())[0]) & ~new[1].equals(own)):
                with block() as end, repeat(lambda: place.get() * 2 + 1 < k):
                    left = place.get() * 2 + 1
                    right = where(left + 1 < k, left + 1, left)
                    child = where(_follows(entry(right), entry(left)), right, left)
                    end.leave_if(_follows(new, entry(child)))
                    put(place.get(), entry(child))
                    place.set(child)
                put(place.get(), new)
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
