"""All pairs in one job, where p is small enough for each thread to prepare on its own.

A task takes one panel of q from its stored rows to its entries, without leaving the cache.
"""

from dataclasses import dataclass
from typing import Any

from ..args import ceil_quotient
from ..simd.control import loop, when
from ..simd.lanes import F64, I64, constant, maximum, minimum, where
from ..simd.memory import CACHE_LINE, Address
from .job import Job, Region, Table, Task
from .packing import Pack, Panels
from .shortcut import Shortcut
from .tabulating import tabulate
from .tiles import DIAGONAL, Tiles

_P_HOW, _Q_HOW = DIAGONAL + 1, DIAGONAL + 5  # The parameters of `tabulate` follow those of tiles.


def regions(shortcut: Shortcut, rows: Any, classes: Any) -> list[tuple[tuple[Any, ...], int]]:
    """The shapes and item sizes of a thread's tables of p and q, its centre, and both `Panels`."""
    panels, width = ceil_quotient(rows, shortcut.height), shortcut.panel(False)[0]
    return [
        *((shape, 8) for shape in ((rows, classes), (width, classes), (classes,))),
        *Pack(shortcut, True).shapes(panels, classes),
        *Pack(shortcut, False).shapes(1, classes),
    ]


@dataclass(frozen=True)
class Strips(Job):
    """It flags a doubt or an invalid row. `room` has a row of bytes for each thread."""

    tiles: Tiles

    def __call__(
        self,
        task: Task,
        out: Table,
        doubts: Table,
        p: Table,
        p_invalid: Table,
        q: Table,
        q_invalid: Table,
        room: Table,
    ) -> None:
        shortcut, count, classes = self.tiles.shortcut, p.length(), p.length(1)
        start, found = room[task.seat], []
        for shape, size in regions(shortcut, count, classes):
            found.append(Region(start + (-start.number() & CACHE_LINE - 1), shape, size))
            start = found[-1].end
        p_table, q_table, centre = found[:3]
        ours, theirs = Panels[Table](*found[3:6]), Panels[Table](*found[6:])
        with when(task.scratch.load(I64).equals(0), likely=False):  # This thread's first task.
            task.scratch.store(constant(1, I64))
            tabulate(task, _P_HOW, p, p_invalid, count.like(0), count, p_table[0])
            self._centre(p_table, centre[0])
            with loop(0, ours.features.length()) as panel:
                pack = Pack(shortcut, True)
                pack.fill(lambda n: p_table[minimum(n, count - 1)], centre, ours, panel)
        first, zero = task.number * q_table.length(), count.like(0)
        tabulate(task, _Q_HOW, q, q_invalid, first, q_table.length(), q_table[0])
        last, pack = q.length() - first - 1, Pack(shortcut, False)
        marked = pack.fill(lambda n: q_table[minimum(n, last)], centre, theirs, zero)
        with loop(0, ours.features.length()) as i:
            self.tiles.tile(task, out, doubts, ours, i, theirs, zero, task.number, marked)

    def _centre(self, table: Table, centre: Address) -> None:
        """The rows' mean, in which a faint probability counts as 0."""
        count, classes = table.length(), table.length(1)
        with loop(0, count) as row:
            source = table[row]
            with loop(0, classes, optimise=True) as index:
                place, x = centre + index * 8, maximum((source + index * 8).load(F64), 0)
                place.store(where(row > 0, place.load(F64), 0) + x)
        with loop(0, classes, optimise=True) as index:
            place, roots = centre + index * 8, self.tiles.shortcut.roots
            mean = place.load(F64) / count.to(F64)
            place.store(mean.intrinsic("sqrt") if roots else mean)
