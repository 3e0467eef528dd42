"""Turn a table of probabilities into a shortcut's features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..args import ceil_quotient
from ..simd import target
from ..simd.control import Variable, block, loop, when
from ..simd.lanes import BOOL, F64, I32, I64, Lanes, constant, iota, minimum, size_of, where
from ..simd.memory import Address
from .job import Job, Table, Task
from .shortcut import FAINT, Prepared, Shortcut

_FLUSHED = 2.0**-120  # Some CPUs are slow on subnormals.
PIECE = 2**12  # Stored entries in one task.


def _narrowed(shortcut: Shortcut, x: Lanes) -> Lanes:
    return where(abs(x) < _FLUSHED, 0, x).to(shortcut.real) if shortcut.single else x


class _Sum:
    """Kahan's, where the result needs the last digits."""

    def __init__(self, width: int, careful: bool) -> None:
        self._careful = careful
        self.total, self._lost = (Variable.of(constant(0, F64, width)) for _ in range(2))

    def add(self, term: Lanes | None) -> None:
        if term is not None:
            old, term = self.total.get(), term + self._lost.get() if self._careful else term
            self.total.set(old + term)
            self._lost.set(term - (self.total.get() - old))


class Panels[T](NamedTuple):
    """Each *panel* has some rows side by side, class after class."""

    features: T
    sums: T  # The rows' offsets, and their sizes.
    marks: T  # A bit a class.


@dataclass(frozen=True)
class Pack(Job):
    """A task fills one panel with picked rows. It flags a marked class."""

    shortcut: Shortcut
    of_p: bool

    def shapes(self, panels: Any, classes: Any) -> Panels[tuple[tuple[Any, ...], int]]:
        """With the size of their items."""
        lanes, size = self.shortcut.panel(self.of_p)[1], 4 if self.shortcut.single else 8
        return Panels(
            ((panels, classes, self.shortcut.features, lanes), size),
            ((panels, 2, lanes), size),
            ((panels, ceil_quotient(classes, 8 * size), lanes), size),
        )

    def __call__(
        self,
        task: Task,
        table: Table,
        picked: Table,
        centre: Table,
        features: Table,
        sums: Table,
        marks: Table,
    ) -> None:
        def row(number: Lanes) -> Address:
            return table[picked[minimum(number, picked.length() - 1)].load(I64)]

        task.flag(self.fill(row, centre, Panels(features, sums, marks), task.number))

    def fill(
        self, row: Callable[[Lanes], Address], centre: Table, into: Panels[Table], panel: Lanes
    ) -> Lanes:
        """Whether a class is marked. `row` must give the last one for any number beyond."""
        shortcut, classes, (features, sums, marks) = self.shortcut, centre.length(), into
        (count, pitch), size = shortcut.panel(self.of_p), size_of(shortcut.real)
        width = min(target.register_bytes() // 8, pitch)
        word, bits = I32 if shortcut.single else I64, 8 * size
        any_marked = Variable.of(constant(0, BOOL))
        with loop(0, pitch, width) as lane:
            rows = [row(panel * count + lane + min(n, count - 1)) for n in range(width)]
            offset, extent = _Sum(width, not shortcut.single), _Sum(width, False)
            start, middle = features[panel] + lane * size, centre[0]
            with loop(0, classes, bits) as first:
                marked = Variable.of(constant(0, I64, width))

                def keep(index: Lanes, found: Prepared) -> None:
                    for number, feature in enumerate(found.features):
                        place = (index * shortcut.features + number) * (pitch * size)
                        (start + place).store(_narrowed(shortcut, feature))
                    offset.add(found.offset)
                    extent.add(found.size)
                    if found.marked is not None:
                        marked.set(marked.get() << 1 | found.marked.to(I64))

                with loop(first, minimum(first + bits, classes)) as index, block() as end:
                    x = Address.collect([own + index * 8 for own in rows], F64)
                    centre_x = x.like((middle + index * 8).load(F64))
                    if shortcut.prepare_usual and not self.of_p:
                        with when((minimum(x, centre_x) > FAINT).all(), likely=True):
                            keep(index, shortcut.prepare_usual(x, centre_x))
                            end.leave()
                    keep(index, shortcut.prepare(self.of_p, x, centre_x))
                (marks[panel, first // bits] + lane * size).store(marked.get().to(word))
                any_marked.set(any_marked.get() | (~marked.get().equals(0)).any())
            for number, found_sum in enumerate((offset, extent)):
                (sums[panel, number] + lane * size).store(found_sum.total.get().to(shortcut.real))
        return any_marked.get()


@dataclass(frozen=True)
class PackStored(Job):
    """The same for the stored probabilities of sparse rows, about a centre of 0.

    `excess` is an entry's offset, less what it would add if the other row lacked its class.
    """

    shortcut: Shortcut
    of_p: bool

    def __call__(self, task: Task, stored: Table, features: Table, excess: Table) -> None:
        """Both results are padded by a vector."""
        shortcut, first, width = self.shortcut, task.number * PIECE, 8
        with loop(first, minimum(first + PIECE, stored.length()), width) as index:
            x = stored[index].load_masked(F64, iota(I64, width) < stored.length() - index)
            found = shortcut.prepare(self.of_p, x, x.like(0))
            for number, feature in enumerate(found.features):
                features[number, index].store(_narrowed(shortcut, feature))
            alone = x * (shortcut.apart / -2)
            excess[index].store(alone if found.offset is None else alone + found.offset)
