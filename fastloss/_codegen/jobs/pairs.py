"""A measure's own formula on one pair of rows at a time. Either row may be sparse."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from operator import add
from typing import Literal, NamedTuple

from ..abi import FACTOR
from ..formula import Formula
from ..inline.row import OneRow, Vector, evaluate
from ..simd.control import Variable, loop, repeat, when
from ..simd.lanes import (
    BOOL,
    F32,
    F64,
    I64,
    Kind,
    Lanes,
    constant,
    integer,
    iota,
    is_nan,
    minimum,
    where,
)
from ..simd.memory import Address
from ..simd.storage import Storage
from .entries import each_doubt
from .job import Job, Table, Task

# The lumped class is 1 minus a sum, with an error of some 1e-16. Every value is of its order or
# above, so from this size on that stays within the bound.
_LEAST_LUMP = 1 / 32
_FAINTEST = 1e-30  # Of the probabilities that are left to float32.
_WIDTH = 4  # Of the lookups. The scratch has room for as many more numbers than both rows.


class Side(NamedTuple):
    """A *table* has the float64 probabilities of dense rows, beside sparse ones."""

    name: str
    layout: Literal["dense", "sparse", "table"]
    storage: Storage
    index_bits: int = 64


class _Row:
    def __init__(self, side: Side, row: Lanes, data: Table, classes: Table, starts: Table) -> None:
        self.side, kind = side, side.storage.kind
        if side.layout == "sparse":
            row = minimum(row, starts.length() - 2)  # A single row serves for all.
            first, stop = (starts[row + n].load(I64) for n in range(2))
            self.vector = Vector(data[first], kind, stop - first, None)
            self._classes = Vector(classes[first], integer(side.index_bits), stop - first, None)
        else:
            self.vector = Vector(data[minimum(row, data.length() - 1)], kind, data.length(1), None)

    def value(self, place: Lanes, real: Kind) -> Lanes:
        return self.vector.at(place).load(self.vector.kind).to(real)

    def index(self, place: Lanes) -> Lanes:
        return self._classes.at(place).load(self._classes.kind).to(I64)


def _merged(p: _Row, q: _Row, a: Vector, b: Vector) -> Lanes:
    """Write both rows over the union of their classes, and return its size."""
    i, j, count = (Variable.of(constant(0, I64)) for _ in range(3))
    with repeat(lambda: (i.get() < p.vector.length) & (j.get() < q.vector.length)):
        ours, theirs = p.index(i.get()), q.index(j.get())
        # The 0 lands on the value, or else just after it. LLVM would make a branch of a choice.
        for row, place, into, has in (p, i, a, ours <= theirs), (q, j, b, theirs <= ours):
            into.at(count.get()).store(row.value(place.get(), into.kind))
            into.at(count.get() + has.to(I64)).store(constant(0, into.kind))
            place.set(place.get() + has.to(I64))
        count.set(count.get() + 1)
    for row, place, into, other in (p, i, a, b), (q, j, b, a):
        with loop(place.get(), row.vector.length) as left:
            into.at(count.get()).store(row.value(left, into.kind))
            other.at(count.get()).store(constant(0, other.kind))
            count.set(count.get() + 1)
    return count.get()


def _lumped(sparse: _Row, table: _Row, a: Vector, b: Vector) -> tuple[Lanes, Lanes]:
    """Write both over the sparse row's classes and one for the rest. Is that accurate?"""
    count, real = sparse.vector.length, a.kind
    rest, lost = (Variable.of(constant(0, F64, _WIDTH)) for _ in range(2))
    least = Variable.of(constant(1, F64, _WIDTH))
    with loop(0, count, _WIDTH) as first:
        places = (minimum(first + lane, count - 1) for lane in range(_WIDTH))
        x = Address.collect([table.vector.at(sparse.index(place)) for place in places], F64)
        b.at(first).store(x.to(real))
        least.set(minimum(where(x.equals(0), 1, x), least.get()))
        term = where(iota(I64, _WIDTH) < count - first, x, 0) + lost.get()
        old = rest.get()
        rest.set(old + term)
        lost.set(term - (rest.get() - old))
    with loop(0, count, optimise=True) as place:
        a.at(place).store(sparse.value(place, real))
    lump = 1 - rest.get().fold(add)
    a.at(count).store(constant(0, real))
    b.at(count).store(lump.to(real))
    return count + 1, (lump >= _LEAST_LUMP) & (least.get() > _FAINTEST * (real == F32)).all()


@dataclass(frozen=True)
class Pairs(Job):
    """A task is a row of `out`. It flags a NaN, which stands for an invalid pair.

    Beside a table, NaN may also ask for the dense rows. A dense side uses only the first of its
    three arrays. Parameter 0 is the number of classes, 1 the bytes of half the scratch, and the
    formula's follow.
    """

    formula: Formula
    single: bool  # Whether the fast trace computes in float32.
    sides: tuple[Side, ...]
    parameters: tuple[str, ...]
    # If set, `out` is a matrix of floats of this size, whose `doubts` are settled. Otherwise it has
    # a float64 for each pair of equally numbered rows.
    matrix: int = 0

    def __call__(
        self,
        task: Task,
        out: Table,
        doubts: Table,
        p: Table,
        p_classes: Table,
        p_starts: Table,
        q: Table,
        q_classes: Table,
        q_starts: Table,
    ) -> None:
        i, tables = task.number, ((p, p_classes, p_starts), (q, q_classes, q_starts))
        with each_doubt(doubts, i) if self.matrix else nullcontext(i) as j:
            parts = zip(self.sides, (i, j), tables, strict=False)
            value = self._value(task, [_Row(side, row, *arrays) for side, row, arrays in parts])
            (out[i, j] if self.matrix else out[i]).store(value.to(F32 if self.matrix == 4 else F64))
            task.flag(is_nan(value))

    def _value(self, task: Task, rows: list[_Row]) -> Lanes:
        real, classes, usual = F32 if self.single else F64, task.count(0), constant(1, BOOL)
        layouts, vectors = [side.layout for side in self.sides], [row.vector for row in rows]
        if len(rows) == 2 and "sparse" in layouts:
            starts: list[Address] = [task.scratch, task.scratch + task.count(1)]
            vectors = [Vector(start, real, classes, None) for start in starts]
            if "table" in layouts:
                own = layouts.index("sparse")
                count, usual = _lumped(rows[own], rows[1 - own], vectors[own], vectors[1 - own])
                classes = count
            else:
                count = _merged(rows[0], rows[1], vectors[0], vectors[1])
            vectors = [vector._replace(length=count) for vector in vectors]
        numbers = {name: task.parameter(2 + n) for n, name in enumerate(self.parameters)}
        named = {side.name: vector for side, vector in zip(self.sides, vectors, strict=True)}
        row = OneRow(named, numbers, classes, real, sparse="sparse" in layouts)
        result = Variable.of(constant(math.nan, F64))
        with when(usual):
            result.set(evaluate(self.formula, row, constant(1, BOOL)) * numbers[FACTOR])
        return result.get()
