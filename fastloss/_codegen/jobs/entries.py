"""Move the entries of a matrix of pairs. Its rows are contiguous, and `doubts` has a bit each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..simd.control import Variable, block, each_bit, loop, when
from ..simd.lanes import F32, F64, I64, Lanes, is_nan, minimum, size_of
from .job import Job, Table, Task

BAND = 16  # Rows that are mirrored together.


@contextmanager
def each_doubt(doubts: Table, row: Lanes) -> Iterator[Lanes]:
    """Loop over the columns whose bits are set."""
    with loop(0, doubts.length(1)) as word, each_bit(doubts[row, word].load(I64)) as bit:
        yield word * 64 + bit


@dataclass(frozen=True)
class Merge(Job):
    """Take doubtful entries from a part that has some `rows`, and each column at its `places`."""

    single: bool

    def __call__(
        self, task: Task, out: Table, doubts: Table, part: Table, rows: Table, places: Table
    ) -> None:
        real, row = F32 if self.single else F64, rows[task.number].load(I64)
        size, source, target, numbers = size_of(real), part[task.number], out[row], places[0]
        with loop(0, doubts.length(1)) as word:
            bits = doubts[row, word].load(I64)
            left = Variable.of(bits.like(0))
            with each_bit(bits) as bit:
                column = word * 64 + bit
                value = (source + (numbers + column * 8).load(I64) * size).load(real)
                (target + column * size).store(value)
                with when(is_nan(value), likely=False):
                    left.set(left.get() | 1 << bit)
            doubts[row, word].store(left.get())


@dataclass(frozen=True)
class Mirror(Job):
    """Copy the first rows of a square matrix into its first columns. A task writes a BAND."""

    single: bool

    def __call__(self, task: Task, out: Table) -> None:
        """Parameter 0 is the number of those rows."""
        real, top = F32 if self.single else F64, task.number * BAND
        size, bottom = size_of(real), minimum(top + BAND, out.length())
        with loop(0, minimum(bottom, task.count(0)), 8) as left, loop(top, bottom) as row:
            stop, source = minimum(row, task.count(0)), out[left] + row * size
            with block() as end:
                with when(left + 8 <= stop, likely=True):
                    (out[row] + left * size).store(source.gather(real, out.stride(), 8))
                    end.leave()
                with loop(left, stop) as column:
                    out[row, column].store(out[column, row].load(real))
