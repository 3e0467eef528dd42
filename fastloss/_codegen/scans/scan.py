"""What every scan shares: threads claim rows, and read each in blocks of plain floats."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import auto
from functools import partial

from ..abi import Header, Index
from ..jobs.job import SCRATCH, Task
from ..kernel import Kernel, entry_point, traced
from ..simd import target
from ..simd.control import block, loop, when
from ..simd.entry import Arrays
from ..simd.lanes import (
    F32,
    F64,
    I64,
    Kind,
    Lanes,
    constant,
    minimum,
    size_of,
    where,
)
from ..simd.memory import CACHE_LINE, Address

BLOCK = 2048  # Classes that stay in the first-level cache.
SKIPPED = -(2**63)  # As the offset of a row that is not wanted.
# Among a scan's arrays. Each of the first two is followed by its rows' offsets, and then come the
# tables, which have their rows in C order.
SOURCE, TARGET, FIRST_TABLE = (SCRATCH + n for n in (1, 3, 5))


class Word(Index):
    """These follow the `Header`, of which a scan reads CLASSES and GROUP."""

    LISTED = auto()  # Classes that the tables list for each row.
    SOURCE_STRIDE = auto()
    TARGET_STRIDE = auto()
    DIRECT = auto()  # The size of the source's floats, if whole vectors can be used where they lie.
    READ_FLOAT32 = auto()  # Each of these is a `transfer`.
    READ_FLOAT64 = auto()
    WRITE = auto()


def width_of(real: Kind) -> int:
    return 4 * target.register_bytes() // size_of(real)


@dataclass(frozen=True)
class Routine:
    """The work on one row. Its fields select the code, so its repr names a kernel."""

    single: bool  # Whether to compute in float32.

    @property
    def real(self) -> Kind:
        return F32 if self.single else F64

    def scratch_bytes(self, classes: int, listed: int) -> int:
        return 0

    def __call__(self, row: Row) -> None:
        raise NotImplementedError


class Row:
    """A routine's view of its row."""

    number: Lanes

    def __init__(self, arrays: Arrays, scratch: Address) -> None:
        self._arrays, self._header, self.scratch = arrays, arrays.data(0), scratch
        self.buffer = Address.on_stack(BLOCK * 8)
        self.classes, self.listed = self[Header.CLASSES], self[Word.LISTED]

    def __getitem__(self, word: Header | Word) -> Lanes:
        return (self._header + (word + len(Header) * isinstance(word, Word)) * 8).load_fixed(I64)

    def parameter(self, number: int) -> Lanes:
        return (self._arrays.data(1) + number * 8).load_fixed(F64)

    def table(self, number: int, length: Lanes | int) -> Address:
        """This row of a table, whose rows have `length` elements of 8 bytes."""
        return self._arrays.data(FIRST_TABLE + number) + self.number * length * 8

    def offset(self, array: int) -> Lanes:
        return (self._arrays.data(array + 1) + self.number * 8).load(I64)

    def start(self, array: int) -> Address:
        return self._arrays.data(array) + self.offset(array)

    @contextmanager
    def blocks(self, real: Kind, padding: float, copied: bool = True) -> Iterator[Piece]:
        """A block that is not `copied` may be the user's own memory, and must not be changed."""
        with loop(0, self.classes, BLOCK) as first:
            yield Piece(self, first, real, padding, copied)


class Piece:
    """One block of a row, as vectors. The last is padded."""

    def __init__(self, row: Row, first: Lanes, real: Kind, padding: float, copied: bool) -> None:
        self._row, self.first, self._real, self.width = row, first, real, width_of(real)
        count, self._bytes = minimum(row.classes - first, BLOCK), self.width * size_of(real)
        self._whole, left = count // self.width, count % self.width
        self._tail, self.steps = (1 << left) - 1, self._whole + (left > 0).to(I64)
        self._stride = row[Word.SOURCE_STRIDE]
        self._memory = row.start(SOURCE) + first * self._stride
        direct = row[Word.DIRECT].equals(size_of(real)) & (not copied)
        self._in_place = where(direct, self._whole, 0)
        reader = row[Word.READ_FLOAT32 if real == F32 else Word.READ_FLOAT64]
        with when(self._in_place < self.steps):
            self._move(reader, self._memory, self._stride, self._in_place, padding)

    def _move(
        self, mover: Lanes, memory: Address, stride: Lanes, skipped: Lanes, padding: float
    ) -> None:
        step, buffer = stride * self.width, self._row.buffer + skipped * self._bytes
        places = (memory + skipped * step).number(), buffer.number()
        lanes, zero = constant(2**self.width - 1, I64), constant(0, I64)
        how = stride, step, self._whole - skipped, lanes, self._tail, constant(padding, F64), zero
        Address.at(mover).call(*places, *how)

    def vector(self, step: Lanes) -> Address:
        return self._row.buffer.unless(step < self._in_place, self._memory) + step * self._bytes

    def load(self, step: Lanes) -> Lanes:
        return self.vector(step).load(self._real, self.width)

    def store(self, step: Lanes, values: Lanes) -> None:
        (self._row.buffer + step * self._bytes).store(values)

    def element(self, index: Lanes) -> Address:
        """Of a class, in a copied block."""
        return self._row.buffer + (index - self.first) * size_of(self._real)

    def prefetch(self, step: Lanes, classes: Lanes | int = BLOCK) -> None:
        """What lies so many classes beyond a step."""
        ahead = self._memory + (step * self.width + classes) * self._stride
        for offset in range(0, self._bytes, CACHE_LINE):
            (ahead + offset).prefetch()

    def write(self) -> None:
        """The stored vectors, into the target's row."""
        row, stride = self._row, self._row[Word.TARGET_STRIDE]
        memory = row.start(TARGET) + self.first * stride
        self._move(row[Word.WRITE], memory, stride, constant(0, I64), 0)


def _trace(routine: Routine, arrays: Arrays) -> Lanes:
    task = Task(arrays)
    row = Row(arrays, task.scratch)
    with task.each(), block() as skipped:
        row.number = task.number
        skipped.leave_if(row.offset(SOURCE).equals(SKIPPED))
        routine(row)
    return constant(0, I64)


def scanner(routine: Routine) -> Kernel:
    return entry_point(traced(repr(routine), partial(_trace, routine)))
