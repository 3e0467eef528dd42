"""Cut a tiling into tasks. Nothing here depends on the number of threads.

*Effort* counts in float32 elements of entropy, of which a core takes 2 to 5 a nanosecond.
"""

from typing import Literal

from .._codegen.args import ceil_quotient
from .tiling import TILE_ROWS, Tiling, roughly

# What the pieces of a long row are: rows of their own, parts of one result, or not allowed.
type Pieces = Literal["rows", "merged", "none"]

_CACHED = 2**17  # Elements that a second reading should find in the second-level cache.
_ROW_EFFORT = 16  # Of finishing a row.
_THREAD_EFFORT = 2**15  # What repays calling a helper.
# The least task hides the cost of claiming it, an ample one that of starting cold, and the most
# ends in milliseconds.
_LEAST_TASK, _AMPLE_TASK, _MOST_TASK = 2**14, 2**18, 2**23
# Enough to feed 16 threads; to even them out; and as many as have 230 KB of tallies.
_FEW_TASKS, _WANTED_TASKS, _MOST_TASKS = 32, 256, 4096
_FEW_GROUPS = 64  # Too few to even out the threads, unless their rows are split.
_SPLIT_EFFORT, _LEAST_PIECE = 2**18, 2**16  # Of a group and of each piece, to repay merging them.
_MOST_RECORDS = 256  # Of pieces that wait to be merged. Each takes up to 10 KB.


class Tasks:
    """Each is one segment of some groups. Counts are upper bounds: a kernel finds the true ones."""

    def __init__(self, tiling: Tiling, effort: int, pieces: Pieces) -> None:
        """`effort` is that of one element."""
        length, width = roughly(tiling.classes.length), tiling.width
        rows = tiling.bundle if tiling.packed else roughly(tiling.run.length)
        elements = length * (tiling.bundle if tiling.along else 1)
        row_effort = elements * effort + _ROW_EFFORT
        self.effort = total = row_effort * rows * tiling.runs
        # On average, each of the two lengths is three quarters of its bound.
        worth = total // (2 * _THREAD_EFFORT if rows > 1 else 3 * _THREAD_EFFORT // 2)
        task = max(_LEAST_TASK, min(total // _FEW_TASKS, _AMPLE_TASK), total // _WANTED_TASKS)
        task = total if worth < 2 else min(task, _MOST_TASK)

        self.group = width  # In rows.
        if tiling.along:
            self.group = max(1, min(width, _CACHED // elements, task // row_effort))
        self.groups = ceil_quotient(rows, self.group) * tiling.runs
        group_effort = min(self.group, rows) * row_effort
        # Groups that share cache lines take turns on a piece that is small enough to stay cached.
        together = 1
        if tiling.shares_lines and not tiling.along and worth >= 2:
            together = min(ceil_quotient(rows, self.group), TILE_ROWS // width)
            task = min(task, _CACHED * effort)

        wanted = min(together * group_effort // task, together * _MOST_TASKS // self.groups)
        if pieces == "merged":
            wanted = min(wanted, group_effort // _LEAST_PIECE, _MOST_RECORDS // self.groups)
            wanted *= self.groups <= _FEW_GROUPS and group_effort >= _SPLIT_EFFORT
        self.segment = length  # In classes.
        if wanted > 1 and pieces != "none":
            self.segment = ceil_quotient(ceil_quotient(length, wanted), tiling.block) * tiling.block
        self.segments = ceil_quotient(length, self.segment)
        self.split = pieces == "merged" and self.segments > 1

        if self.segments > 1:
            self.groups_each = together
        elif worth < 2:
            self.groups_each = self.groups
        else:
            self.groups_each = max(task // group_effort, ceil_quotient(self.groups, _MOST_TASKS))
        batches = ceil_quotient(self.groups, self.groups_each)
        self.count = batches * self.segments
        self.tallies = batches if self.split else self.count
        self.useful_threads = min(worth, self.count)
