"""Two ways to keep the first k of the entries that are offered in the order of their classes.

A larger value comes first, and of equal ones the earlier class. Both raise the `bar` to what a
later entry must exceed.
"""

from collections.abc import Callable
from typing import Any

from ..simd import target
from ..simd.control import Variable, block, loop, repeat, when
from ..simd.lanes import BOOL, I64, Kind, Lanes, constant, iota, minimum, size_of, where
from ..simd.memory import Address

type Entry = tuple[Lanes, Lanes]  # A value and its class.
type Order = Callable[[Entry, Entry], Lanes]
MOST_COUNTED = 128  # Beyond this k, comparing each with each costs more than a heap.


def ordered(bits: Lanes) -> Lanes:
    """Turns a float's bits into an integer of the same order, and back."""
    return where(bits < 0, bits ^ 2 ** (8 * size_of(bits.kind) - 1) - 1, bits)


class _Entries:
    def __init__(self, start: Address, length: Lanes | int, real: Kind) -> None:
        self.values, self._classes, self._real = start, start + length * 8, real

    def __getitem__(self, place: Lanes | int) -> Entry:
        value = (self.values + place * size_of(self._real)).load(self._real)
        return value, (self._classes + place * 8).load(I64)

    def __setitem__(self, place: Lanes, entry: Entry) -> None:
        (self.values + place * size_of(self._real)).store(entry[0])
        (self._classes + place * 8).store(entry[1])


def _precedes(a: Entry, b: Entry) -> Lanes:
    return (a[0] > b[0]) | a[0].equals(b[0]) & (a[1] < b[1])


def replace_root(entries: Any, entry: Entry, size: Lanes, precedes: Order = _precedes) -> None:
    """Of a heap whose root is the entry that comes last. `entries` is indexed by place."""
    place = Variable.of(constant(0, I64))
    with block() as end, repeat(lambda: constant(1, BOOL)):
        left = place.get() * 2 + 1
        end.leave_if(left >= size)
        right = minimum(left + 1, size - 1)
        child = where(precedes(entries[left], entries[right]), right, left)
        end.leave_if(~precedes(entry, entries[child]))
        entries[place.get()] = entries[child]
        place.set(child)
    entries[place.get()] = entry


class Heap:
    """It needs 16 bytes of scratch an entry."""

    def __init__(self, scratch: Address, k: Lanes, bar: Variable) -> None:
        self._entries, self._k, self._bar = _Entries(scratch, k, bar.get().kind), k, bar
        with loop(0, k) as place:
            self._entries[place] = bar.get(), constant(-1, I64)

    def offer(self, entry: Entry) -> None:
        with when(entry[0] > self._bar.get()):
            replace_root(self._entries, entry, self._k)
            self._bar.set(self._entries[0][0])

    def make_room(self) -> None:
        pass

    def sorted(self) -> tuple[_Entries, Lanes]:
        """With how many of them there are."""
        with loop(1, self._k) as done:
            last = self._entries[self._k - done]
            self._entries[self._k - done] = self._entries[0]
            replace_root(self._entries, last, self._k - done)
        return self._entries, self._k


class Counting:
    """It gathers entries, and ranks each by counting those before it, which takes no branch."""

    _LENGTH = 2 * MOST_COUNTED + 256  # The rest is for a vector's entries, and for reading past.

    def __init__(self, _: Address, k: Lanes, bar: Variable) -> None:
        self._k, self._bar, self._real = k, bar, bar.get().kind
        self._gathered, self._ranked = (
            _Entries(Address.on_stack(16 * self._LENGTH), self._LENGTH, self._real)
            for _ in range(2)
        )
        self._count = Variable.of(constant(0, I64))

    def offer(self, entry: Entry) -> None:
        self._gathered[self._count.get()] = entry[0] + 0.0, entry[1]  # -0.0 must tie with 0.0.
        self._count.set(self._count.get() + 1)

    def make_room(self) -> None:
        """For the entries of one more vector."""
        with when(self._count.get() > self._k * 2 + 32, likely=False):
            ranked, _ = self.sorted()
            with loop(0, self._k) as place:
                self._gathered[place] = ranked[place]
            self._count.set(self._k)
            self._bar.set(ranked[self._k - 1][0])

    def sorted(self) -> tuple[_Entries, Lanes]:
        count, size, gathered = self._count.get(), size_of(self._real), self._gathered
        width, ranks = 2 * target.register_bytes() // size, Address.on_stack(128)
        with loop(0, count, width) as first:
            keys = ordered((gathered.values + first * size).load(self._real, width).bits())
            places, rank = iota(keys.kind, width) + first, Variable.of(keys.like(0))
            with loop(0, count) as other:
                wins_ties = (places > other).to(keys.kind)
                before = keys - wins_ties < ordered(gathered[other][0].bits())
                rank.set(rank.get() + before.to(keys.kind))
            ranks.store(rank.get())
            with loop(0, minimum(count - first, width)) as lane:
                self._ranked[(ranks + lane * size).load(keys.kind).to(I64)] = gathered[first + lane]
        return self._ranked, count
