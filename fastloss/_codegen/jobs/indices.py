"""Check the indices of compressed sparse rows."""

from dataclasses import dataclass

from ..simd.control import Variable, loop, when
from ..simd.lanes import I64, constant, integer, minimum, size_of
from .job import Job, Table, Task


@dataclass(frozen=True)
class CheckIndices(Job):
    """Flags a row whose indices do not rise from 0 to below the `bound`. The starts are sound.

    Parameter 0 is the number of rows in a task.
    """

    bits: int

    def __call__(self, task: Task, indices: Table, starts: Table, bound: Table) -> None:
        kind, top = integer(self.bits), task.number * task.count(0)
        bottom, size = minimum(top + task.count(0), starts.length() - 1), size_of(kind)
        first, stop, data = starts[top].load(I64), starts[bottom].load(I64), indices[0]
        # All falls are counted in one long loop, and those between two rows are taken off again.
        falls = Variable.of(constant(0, I64))
        with loop(first + 1, stop, optimise=True) as place:
            before, here = ((data + (place + n) * size).load(kind) for n in (-1, 0))
            falls.set(falls.get() + (here <= before).to(I64))
        with loop(top, bottom) as row:
            start, end = (starts[row + n].load(I64) for n in range(2))
            with when(start < end):
                least, most = ((data + place * size).load(kind) for place in (start, end - 1))
                task.flag((least < 0) | (most.to(I64) >= bound[0].load(I64)))
                with when(start > first):
                    before = (data + (start - 1) * size).load(kind)
                    falls.set(falls.get() - (least <= before).to(I64))
        task.flag(falls.get() > 0)
