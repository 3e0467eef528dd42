"""The classes that are listed for a row, chained by the block that each falls in."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..simd.control import Variable, loop, repeat, when
from ..simd.lanes import I64, Lanes, constant
from ..simd.memory import Address
from .scan import BLOCK, Piece, Row


def scratch_bytes(classes: int, listed: int) -> int:
    return 8 * (listed + classes // BLOCK + 1 + min(classes, BLOCK))


class Listing:
    """Table 0 holds the classes. Those out of range are left out, and -1 is no fault."""

    def __init__(self, row: Row) -> None:
        self._row, self._indices = row, row.table(0, row.listed)
        self._blocks = row.classes // BLOCK + 1
        self._links, self._heads = row.scratch, row.scratch + row.listed * 8
        self._stamps = self._heads + self._blocks * 8
        self.sound, self.count = Variable.of(row.listed > 0), Variable.of(constant(0, I64))
        with loop(0, self._blocks) as number:
            (self._heads + number * 8).store(constant(-1, I64))
        with loop(0, row.listed) as place:
            index = self.index(place)
            self.sound.set(self.sound.get() & (index >= -1) & (index < row.classes))
            with when((index >= 0) & (index < row.classes)):
                head = self._heads + index // BLOCK * 8
                (self._links + place * 8).store(head.load(I64))
                head.store(place)
                self.count.set(self.count.get() + 1)

    def index(self, place: Lanes) -> Lanes:
        return (self._indices + place * 8).load(I64)

    @contextmanager
    def within(self, piece: Piece, checks: bool = False) -> Iterator[tuple[Lanes, Address]]:
        """Each one's place in the list, and its element. `checks` for repeats, once a row."""
        number = piece.first // BLOCK
        following = Variable.of((self._heads + number * 8).load(I64))
        with repeat(lambda: following.get() >= 0):
            index = self.index(place := following.get())
            if checks:
                stamp = self._row.number * self._blocks + number + 1
                seen = self._stamps + index % BLOCK * 8
                self.sound.set(self.sound.get() & ~seen.load(I64).equals(stamp))
                seen.store(stamp)
            yield place, piece.element(index)
            following.set((self._links + place * 8).load(I64))
