"""The k largest elements of a row, in order.

One pass finds the maxima of 4k interleaved parts. The k-th of those is a bar that few more than k
elements reach, and a second pass ranks only these.
"""

import math
from dataclasses import dataclass
from operator import add

from ..simd.control import Variable, block, each_bit, loop, repeat, when
from ..simd.elementary import log_quotient
from ..simd.lanes import F64, I64, Lanes, constant, maximum, minimum, size_of, where
from ..simd.memory import Address
from .rankings import Counting, Heap, ordered
from .scan import BLOCK, Routine, Row, width_of


@dataclass(frozen=True)
class Selection(Routine):
    """Table 0 gets their classes, and table 1 the logarithms of their masses over the first's.

    Parameter 0 multiplies logits. For want of classes with mass, they end in -1 and -inf.
    """

    logits: bool
    many: bool  # Whether k is above MOST_COUNTED.

    @property
    def _absent(self) -> float:
        return -math.inf if self.logits else 0

    def scratch_bytes(self, classes: int, listed: int) -> int:
        return 16 * listed * self.many

    def __call__(self, row: Row) -> None:
        real, k = self.real, row.listed
        bar = Variable.of(constant(self._absent, real))
        with when((row.classes > k * 2 + 16) & (k <= BLOCK)):
            bar.set(self._bar(row))
        ranking = (Heap if self.many else Counting)(row.scratch, k, bar)
        with row.blocks(real, self._absent, copied=False) as piece, loop(0, piece.steps) as step:
            piece.prefetch(step, row.classes + BLOCK)
            with when((above := piece.load(step) > bar.get()).any(), likely=False):
                with each_bit(above.packed()) as lane:
                    value = (piece.vector(step) + lane * size_of(real)).load(real)
                    ranking.offer((value, piece.first + step * piece.width + lane))
                ranking.make_room()
        entries, count = ranking.sorted()
        top, classes, logarithms = entries[0][0].to(F64), row.table(0, k), row.table(1, k)
        with loop(0, k) as place:
            value, index = entries[place]
            index, value = where(place < count, index, -1), value.to(F64)
            gap = (value - top) * row.parameter(0) if self.logits else log_quotient(value, top)
            (classes + place * 8).store(index)
            (logarithms + place * 8).store(where(index >= 0, gap, -math.inf))

    def _bar(self, row: Row) -> Lanes:
        """A number that k elements exceed, or else the value of a class without mass."""
        real, k, width = self.real, row.listed, width_of(self.real)
        size, maxima = width * size_of(real), Address.on_stack(BLOCK * size_of(real))
        vectors, absent = Variable.of(constant(1, I64)), constant(self._absent, real, width)
        with repeat(lambda: vectors.get() * width < minimum(k * 4, BLOCK)):
            vectors.set(vectors.get() * 2)
        count = vectors.get()
        with loop(0, count) as part:
            (maxima + part * size).store(absent)
        with row.blocks(real, self._absent, copied=False) as piece, loop(0, count) as part:
            largest = Variable.of((maxima + part * size).load(real, width))
            with loop(part, piece.steps, count) as step:
                piece.prefetch(step)
                largest.set(maximum(piece.load(step), largest.get()))
            (maxima + part * size).store(largest.get())

        least, most = Variable.of(absent.like(math.inf)), Variable.of(absent)
        with loop(0, count) as part:
            least.set(minimum((maxima + part * size).load(real, width), least.get()))
            most.set(maximum((maxima + part * size).load(real, width), most.get()))
        # Bisect between the floats as integers. Two steps down pass -0.0, which equals 0.0.
        start = maximum(
            ordered(least.get().fold(minimum).bits()) - 2,
            ordered(constant(self._absent, real).bits()),
        )
        low, high = Variable.of(start), Variable.of(ordered(most.get().fold(maximum).bits()))
        with block() as end, repeat(lambda: low.get() + 1 < high.get()):
            middle = (low.get() & high.get()) + ((low.get() ^ high.get()) >> 1)
            above = Variable.of(constant(0, middle.kind, width))
            with loop(0, count) as part:
                passes = (maxima + part * size).load(real, width) > ordered(middle).view(real)
                above.set(above.get() + passes.to(middle.kind))
            found = above.get().fold(add).to(I64)
            low.set(where(found >= k, middle, low.get()))
            high.set(where(found >= k, high.get(), middle))
            end.leave_if((found >= k) & (found <= k + k // 4))
        return ordered(low.get()).view(real)
