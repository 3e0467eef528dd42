"""Write dense rows into a float64 table, by a formula that has a value for each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..cache import c_function
from ..formula import Formula
from ..inline.row import OneRow, Vector, first_lane
from ..simd.control import Variable, block, loop, when
from ..simd.lanes import BOOL, F64, I8, I64, Kind, Lanes, constant, minimum, size_of
from ..simd.memory import Address
from .job import Job, Table, Task


def tabulator(formula: Formula, kind: Kind, parameters: Sequence[str]) -> int:
    """A function for rows of one type. Jobs call it by address, and so serve every form."""
    name = f"tabulate {formula} {kind} {parameters}"
    return c_function(name, partial(_trace, formula, kind, parameters), *[I64] * 6)


def _trace(formula: Formula, kind: Kind, parameters: Sequence[str], *arguments: Lanes) -> Lanes:
    source, into, invalid, given = map(Address.at, arguments[:4])
    count, classes = arguments[4:]
    stand_in, *numbers = ((given + 8 * n).load(F64) for n in range(len(parameters) + 1))
    named, found = dict(zip(parameters, numbers, strict=True)), Variable.of(constant(0, I64))
    with loop(0, count) as number, block() as end:
        vector = Vector(source + number * classes * size_of(kind), kind, classes, None)
        fast, place = OneRow({"p": vector}, named, classes, F64), into + number * classes * 8
        for row in fast, replace(fast, precise=True):
            outcome = formula(row)
            with when(first_lane(outcome.good), likely=True):
                row.write(outcome, place, (count - number) * classes)
                end.leave()
        with loop(0, classes) as index:
            (place + index * 8).store(stand_in)
        (invalid + number).store(constant(1, I8))
        found.set(1)
    return found.get()


def tabulate(
    task: Task, how: int, rows: Table, invalid: Table, first: Lanes, most: Lanes, into: Address
) -> None:
    """Some rows, which lie without gaps. It flags those that are invalid, and marks them.

    From number `how` on, the parameters are a `tabulator`, what fills an invalid row, and its own.
    """
    places = rows[first], into, invalid[first], task.parameters + (how + 1) * 8
    lengths = minimum(most, rows.length() - first), rows.length(1)
    found = Address.at(task.count(how)).call(*(place.number() for place in places), *lengths)
    task.flag(found.to(BOOL))


@dataclass(frozen=True)
class Tabulate(Job):
    """Parameter 0 is the number of rows in a task."""

    def __call__(self, task: Task, rows: Table, invalid: Table, table: Table) -> None:
        first = task.number * task.count(0)
        tabulate(task, 1, rows, invalid, first, task.count(0), table[first])
