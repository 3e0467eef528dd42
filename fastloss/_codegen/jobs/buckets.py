"""Count the numbers of some columns in fine buckets, or collect those in a few of the buckets."""

import math
from dataclasses import dataclass
from enum import auto

from ..abi import Index
from ..simd.atomic import Atomic
from ..simd.control import Variable, loop, when
from ..simd.lanes import F64, I8, I32, I64, Lanes, constant, maximum, minimum, where
from ..simd.memory import Address
from .job import Job, Table, Task

ROWS = 1024  # In a task. With all their columns they stay in the cache.
WIDTH = 16  # Of the vectors that the readers move.
# Buckets. The finite numbers' lie between the first and these, which are counted from the end.
PLUS_INFINITY, MISSING = -2, -1


class Source(Index):
    """The words that describe a column."""

    ADDRESS = auto()
    STRIDE = auto()
    READER = auto()  # A `transfer` into float64.
    COLLECTED = auto()  # How many numbers so far.
    TARGET = auto()  # Their address.
    CAPACITY = auto()


@dataclass(frozen=True)
class Sift(Job):
    """A finite x goes to bucket (x - low)·scale, within bounds. `grids` has those two numbers.

    `buckets` has the counts by column and thread, or if it `collects` a byte that says to do so.
    Parameter 0 is the number of rows.
    """

    collects: bool

    def __call__(self, task: Task, sources: Table, grids: Table, buckets: Table) -> None:
        first, total = task.number * ROWS, buckets.length(1 if self.collects else 2)
        count = minimum(task.count(0) - first, ROWS)
        values, numbers = Address.on_stack(ROWS * 8), Address.on_stack(ROWS * 4)
        with loop(0, sources.length()) as column:
            word = {name: sources[column, int(name)] for name in Source}
            stride, one = word[Source.STRIDE].load(I64), constant(1, I64)
            Address.at(word[Source.READER].load(I64)).call(
                word[Source.ADDRESS].load(I64) + first * stride,
                values.number(),
                stride,
                stride * WIDTH,
                count // WIDTH,
                (one << WIDTH) - 1,
                (one << count % WIDTH) - 1,
                constant(0, F64),
                one.like(0),
            )
            low, scale = (grids[column, n].load(F64) for n in range(2))
            with loop(0, count, WIDTH // 2) as place:
                x = (values + place * 8).load(F64, WIDTH // 2)
                (numbers + place * 4).store(_bucket(x, low, scale, total.to(F64)))
            if self.collects:
                _collect(values, numbers, count, buckets[column], word)
            else:
                counts = buckets[column, task.seat]
                with loop(0, count, optimise=True) as place:
                    cell = counts + (numbers + place * 4).load(I32).to(I64) * 8
                    cell.store(cell.load(I64) + 1)


def _bucket(x: Lanes, low: Lanes, scale: Lanes, total: Lanes) -> Lanes:
    inner = minimum(maximum((x - low) * scale, 1), total + (PLUS_INFINITY - 1))
    inner = where(x < math.inf, where(x > -math.inf, inner, 0), total + MISSING)
    return where(x.equals(math.inf), total + PLUS_INFINITY, inner).to(I32)


def _collect(
    values: Address, numbers: Address, count: Lanes, wanted: Address, word: dict[Source, Address]
) -> None:
    kept = Variable.of(constant(0, I64))
    with loop(0, count, optimise=True) as place:
        (values + kept.get() * 8).store((values + place * 8).load(F64))
        kept.set(kept.get() + (wanted + (numbers + place * 4).load(I32).to(I64)).load(I8).to(I64))
    start = Atomic(word[Source.COLLECTED]).add(kept.get())
    # Another thread of the caller's may have changed the column since it was counted.
    with when(start + kept.get() <= word[Source.CAPACITY].load(I64)):
        target = Address.at(word[Source.TARGET].load(I64)) + start * 8
        with loop(0, kept.get(), optimise=True) as place:
            (target + place * 8).store((values + place * 8).load(F64))
