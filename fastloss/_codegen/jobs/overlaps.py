"""All pairs of sparse rows, through an inverted index: only a class that both hold costs work."""

from dataclasses import dataclass

from ..simd.control import Variable, loop, repeat, when
from ..simd.lanes import F64, I32, I64, Lanes, constant, fma, minimum, size_of, where
from ..simd.memory import Address
from .job import Job, Table, Task
from .shortcut import Shortcut
from .tiles import write

# Parameters: the unit's factor; a sure total is at least LEAST, and PER_ENTRY of what was taken off
# it for each entry of p's row; and the column of the diagonal in row 0.
FACTOR, LEAST, PER_ENTRY, DIAGONAL = range(4)
WIDTH = 8


@dataclass(frozen=True)
class Overlaps(Job):
    """A task is a row of p, and flags a doubt. Its scratch has a float64 for each column.

    Each side has the two results of `PackStored`, and what each row adds if it shares no class.
    Those of q are *postings*: its entries, in the order of their classes, with their rows.
    """

    shortcut: Shortcut

    def __call__(
        self,
        task: Task,
        out: Table,
        doubts: Table,
        p: Table,
        p_excess: Table,
        p_alone: Table,
        p_starts: Table,
        p_classes: Table,
        q: Table,
        q_excess: Table,
        q_alone: Table,
        q_starts: Table,
        q_rows: Table,
    ) -> None:
        shortcut, real, row, sums = self.shortcut, self.shortcut.real, task.number, task.scratch
        first, stop = (p_starts[row + n].load(I64) for n in range(2))
        diagonal, terms = row + task.count(DIAGONAL), Address.on_stack(WIDTH * 8)
        with loop(first, stop) as entry:
            features = range(shortcut.features)
            ours = [p[f, entry].load(real).spread(WIDTH) for f in features]
            index, excess = p_classes[entry].load(I64), p_excess[entry].load(F64)
            start, end = (q_starts[index + n].load(I64) for n in range(2))
            with loop(_first_from(q_rows, start, end, diagonal), end, WIDTH) as posting:
                theirs = [(q[f] + posting * size_of(real)).load(real, WIDTH) for f in features]
                term = shortcut.add(constant(0, real, WIDTH), ours, theirs).to(F64)
                terms.store(term + ((q_excess[0] + posting * 8).load(F64, WIDTH) + excess))
                with loop(0, minimum(end - posting, WIDTH)) as lane:
                    place = sums + (q_rows[0] + (posting + lane) * 4).load(I32).to(I64) * 8
                    place.store(place.load(F64) + (terms + lane * 8).load(F64))
        share = (stop - first).to(F64) * task.parameter(PER_ENTRY)
        with loop(0, out.length(1), WIDTH) as column, when(column + WIDTH > diagonal):
            shared = (sums + column * 8).load(F64, WIDTH)
            (sums + column * 8).store(shared.like(0))
            total = (q_alone[column].load(F64, WIDTH) + p_alone[row].load(F64)) + shared
            sure = total >= fma(shared, -share, task.parameter(LEAST))
            value = shortcut.finish(total) * task.parameter(FACTOR)
            task.flag(write(value.to(real), ~sure, out, doubts, row, column))


def _first_from(rows: Table, start: Lanes, end: Lanes, least: Lanes) -> Lanes:
    """The first of these postings whose row is at least that, by bisection."""
    low, high = Variable.of(start), Variable.of(end)
    with when(least > 0), repeat(lambda: low.get() < high.get()):
        middle = (low.get() + high.get()) >> 1
        before = rows[middle].load(I32).to(I64) < least
        low.set(where(before, middle + 1, low.get()))
        high.set(where(before, high.get(), middle))
    return low.get()
