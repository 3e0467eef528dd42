"""The k largest elements of a row, in order. Of equal ones, the first class comes first.

One pass finds the maxima of 4k interleaved parts. The k-th of those is a bar that few more than k
elements reach, and a second pass puts only these through a heap.
"""

import math
from dataclasses import dataclass
from operator import add

from ..simd.control import Variable, block, each_bit, loop, repeat, when
from ..simd.lanes import (
    BOOL,
    F32,
    I32,
    I64,
    Kind,
    Lanes,
    constant,
    maximum,
    minimum,
    size_of,
    where,
)
from ..simd.memory import Address
from .scan import BLOCK, Routine, Row, width_of

type _Entry = tuple[Lanes, Lanes]  # A value and its class.


def _precedes(a: _Entry, b: _Entry) -> Lanes:
    return (a[0] > b[0]) | a[0].equals(b[0]) & (a[1] < b[1])


class _Heap:
    """Its root is the entry that comes last."""

    def __init__(self, values: Address, classes: Address, real: Kind) -> None:
        self._values, self._classes, self._real = values, classes, real

    def get(self, place: Lanes | int) -> _Entry:
        return (self._values + place * 8).load(self._real), (self._classes + place * 8).load(I64)

    def put(self, place: Lanes, entry: _Entry) -> None:
        (self._values + place * 8).store(entry[0])
        (self._classes + place * 8).store(entry[1])

    def replace_root(self, entry: _Entry, size: Lanes) -> None:
        place = Variable.of(constant(0, I64))
        with block() as end, repeat(lambda: constant(1, BOOL)):
            left = place.get() * 2 + 1
            end.leave_if(left >= size)
            right = minimum(left + 1, size - 1)
            child = where(_precedes(self.get(left), self.get(right)), right, left)
            end.leave_if(~_precedes(entry, self.get(child)))
            self.put(place.get(), self.get(child))
            place.set(child)
        self.put(place.get(), entry)


def _flipped(bits: Lanes) -> Lanes:
    """Turns a float's bits into an integer of the same order, and back."""
    return where(bits < 0, bits ^ 2 ** (8 * size_of(bits.kind) - 1) - 1, bits)


@dataclass(frozen=True)
class Selection(Routine):
    """Writes their classes into table 0, with -1 for those that are not above `absent`."""

    absent: float

    def scratch_bytes(self, classes: int, listed: int) -> int:
        return 8 * listed

    def __call__(self, row: Row) -> None:
        real, k = self.real, row.listed
        bar = Variable.of(constant(self.absent, real))
        with when((row.classes > k * 4) & (row.classes > width_of(real) * 2) & (k <= BLOCK)):
            bar.set(self._bar(row))
        heap = _Heap(row.scratch, row.table(0, k), real)
        with loop(0, k) as place:
            heap.put(place, (bar.get(), constant(-1, I64)))
        with row.blocks(real, self.absent, copied=False) as piece, loop(0, piece.steps) as step:
            piece.prefetch(step, row.classes)
            values = piece.load(step)
            with (
                each_bit((values > bar.get()).packed()) as lane,
                when(values.lane(lane) > bar.get()),
            ):
                heap.replace_root((values.lane(lane), piece.first + step * piece.width + lane), k)
                bar.set(heap.get(0)[0])
        with loop(1, k) as done:
            last = heap.get(k - done)
            heap.put(k - done, heap.get(0))
            heap.replace_root(last, k - done)

    def _bar(self, row: Row) -> Lanes:
        """A number that k elements exceed, or else `absent`."""
        real, k, width = self.real, row.listed, width_of(self.real)
        size, maxima = width * size_of(real), Address.on_stack(BLOCK * size_of(real))
        vectors = Variable.of(constant(1, I64))
        with repeat(lambda: vectors.get() * width < minimum(k * 4, BLOCK)):
            vectors.set(vectors.get() * 2)
        count = vectors.get()
        with loop(0, count) as number:
            (maxima + number * size).store(constant(self.absent, real, width))
        with row.blocks(real, self.absent, copied=False) as piece, loop(0, piece.steps) as step:
            piece.prefetch(step)
            place = maxima + (step & count - 1) * size
            place.store(maximum(piece.load(step), place.load(real, width)))

        low, high = (
            Variable.of(_flipped(constant(x, real).bits())) for x in (self.absent, math.inf)
        )
        with block() as end, repeat(lambda: low.get() + 1 < high.get()):
            middle = (low.get() & high.get()) + ((low.get() ^ high.get()) >> 1)
            above = Variable.of(constant(0, I32 if real == F32 else I64, width))
            with loop(0, count) as number:
                passes = (maxima + number * size).load(real, width) > _flipped(middle).view(real)
                above.set(above.get() + passes.to(above.get().kind))
            found = above.get().fold(add).to(I64)
            low.set(where(found >= k, middle, low.get()))
            high.set(where(found >= k, high.get(), middle))
            end.leave_if((found >= k) & (found <= k + k // 16))
        return _flipped(low.get()).view(real)
