"""Decide how to walk the operands' memory, and cut the work into tasks.

Nothing here depends on the number of threads. The lengths of the class axis and of the run count
only by their number of bits, so that an elastic plan walks a shape just as that shape's own would.
"""

import math
from typing import Literal

from .._codegen.abi import Header, Spec
from .axes import Axis, best_axis

# What the pieces of a long row are: rows of their own, parts of one result, or not allowed.
type Pieces = Literal["rows", "merged", "none"]

_ALONG_FROM = 256  # Classes from which a contiguous row fills vectors better than many rows do.
_PACKED_FROM = 64  # Classes that repay combining each row's lanes at the end.
_ALONG_BLOCK = 64  # Vectors. Two operands' blocks stay in the first-level cache.
_CACHED = 2**17  # Elements of a group, which a second sweep should find in the second-level cache.
_PREFETCH_BYTES = 8192  # What one core takes in about 400 ns, which outlasts a trip to memory.
_ACROSS_AHEAD = 2048  # Classes up to which a whole group can be fetched ahead.
_NEAR = 1024  # Bytes from one class to the next, up to which the CPU fetches ahead by itself.
_TILE_ROWS = 256  # Of a task whose groups share cache lines: a kilobyte or more of each class.
_FEW_CLASSES = 8  # Streams of memory that the CPU follows at any distance.
_FEW_GROUPS = 64  # Too few to even out the threads, unless their rows are split.
# Effort counts in float32 elements of entropy, of which a core takes 2 to 5 a nanosecond.
_ROW_EFFORT = 16  # Of finishing a row.
_THREAD_EFFORT = 2**15  # What repays calling a helper.
_SPLIT_EFFORT, _LEAST_PIECE = 2**18, 2**16  # Of a group and of each piece, to repay merging them.
# The least task hides the cost of claiming it, an ample one that of starting cold, and the most
# ends in milliseconds.
_LEAST_TASK, _AMPLE_TASK, _MOST_TASK = 2**14, 2**18, 2**23
# Enough to feed 16 threads; to even them out; and as many as have 230 KB of tallies.
_FEW_TASKS, _WANTED_TASKS, _MOST_TASKS = 32, 256, 4096


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _roughly(length: int) -> int:
    """The greatest length with as many bits."""
    return 2 ** length.bit_length() - 1


class Tiling:
    """The order of work for a class axis and a list of batch axes."""

    def __init__(
        self,
        summed: list[Axis],
        batch: list[Axis],
        effort: int,
        pieces: Pieces,
        pointwise: bool,
        spec: Spec,
    ) -> None:
        """Of two `summed` axes, the first is flattened into the second.

        `effort` is that of one element.
        """
        self.width = width = spec.width
        self.element, self.classes = summed[0], summed[-1]
        self._reads_once = pointwise
        self._choose_walk(batch, flattened=len(summed) > 1)
        self.outer = [axis for axis in batch if axis is not self.run]
        if self.along:
            self.block = max(1, _ALONG_BLOCK * min(width, 32) // self.bundle)
        elif self.bundled:
            self.block = _ALONG_BLOCK * min(width, 32) // width * (self.pitch // self.bundle)
        else:
            self.block = spec.block
        self._cut(effort, pieces)

    def _choose_walk(self, batch: list[Axis], flattened: bool) -> None:
        width, classes, first = self.width, self.classes, batch[0]
        length, rows_lead = _roughly(classes.length), first.pace < self.element.pace
        packed = rows_lead and first.length <= width and length >= _PACKED_FROM and not flattened
        paces = zip(first.strides[:-1], classes.strides[:-1], strict=True)
        self._orders = {abs(row) < abs(step) for row, step in paces if row and step}
        # An operand whose rows lie side by side would cost a cache line for each element of one.
        crossed = True in self._orders and _roughly(first.length) >= width
        self._shares_lines = rows_lead or crossed
        long_rows = length >= _ALONG_FROM and not self._shares_lines
        self.run = first if packed or flattened or long_rows else best_axis(batch, width // 2)
        rows = _roughly(self.run.length)
        if flattened or packed:
            self.along = flattened
        elif classes.pace <= self.run.pace:
            self.along = long_rows or (length > 4 * rows and not crossed)
        else:
            self.along = rows < 4 <= length
        self.bundled = flattened or packed
        if self.along:
            self.bundle, self.pitch = self.element.length if flattened else 1, width
        else:
            self.bundle = first.length if packed else width
            self.pitch = width // self.bundle * self.bundle

    def _cut(self, effort: int, pieces: Pieces) -> None:
        """The counts are upper bounds. The kernel finds the true ones."""
        length = _roughly(self.classes.length)
        rows = self.bundle if self.bundled and not self.along else _roughly(self.run.length)
        elements = length * (self.bundle if self.along else 1)
        self.runs = math.prod(axis.length for axis in self.outer)
        row_effort = elements * effort + _ROW_EFFORT
        total = row_effort * rows * self.runs
        # On average, each of the two lengths is three quarters of its bound.
        worth = total // (2 * _THREAD_EFFORT if rows > 1 else 3 * _THREAD_EFFORT // 2)
        task = max(_LEAST_TASK, min(total // _FEW_TASKS, _AMPLE_TASK), total // _WANTED_TASKS)
        task = total if worth < 2 else min(task, _MOST_TASK)

        self.group = self.width
        if self.along:
            self.group = max(1, min(self.width, _CACHED // elements, task // row_effort))
        self.groups = _ceil(rows, self.group) * self.runs
        group_effort = min(self.group, rows) * row_effort
        # Groups that share cache lines take turns on a piece that is small enough to stay cached.
        together = 1
        if self._shares_lines and not self.along and worth >= 2:
            together = min(_ceil(rows, self.group), _TILE_ROWS // self.width)
            task = min(task, _CACHED * effort)
        count = min(together * group_effort // task, together * _MOST_TASKS // self.groups)
        if pieces == "merged":
            few = self.groups <= _FEW_GROUPS and group_effort >= _SPLIT_EFFORT
            count = min(count, group_effort // _LEAST_PIECE) if few else 1
        self.segment = length
        if count > 1 and pieces != "none":
            self.segment = _ceil(_ceil(length, count), self.block) * self.block
        self.segments = _ceil(length, self.segment)
        self.split = pieces == "merged" and self.segments > 1
        self.share = max(task // group_effort, _ceil(self.groups, _MOST_TASKS))
        self.share = together if self.segments > 1 else self.groups if worth < 2 else self.share
        batches = _ceil(self.groups, self.share)
        self.tasks = batches * self.segments
        self.tallies = batches if self.split else self.tasks
        self.effort, self.useful_threads = total, min(worth, self.tasks)

    def wants_broad_vectors(self) -> bool:
        """They take more of each stretch of memory at once, but crowd the registers."""
        across = not (self.along or self.bundled) and self._orders == {True}
        large = self.useful_threads > 8 and self.classes.length > _FEW_CLASSES
        return across and large and (self._reads_once or self.run.length < _TILE_ROWS // 2)

    @property
    def words(self) -> dict[Header, int]:
        return {
            Header.ALONG: self.along,
            Header.BUNDLED: self.bundled,
            Header.BUNDLE: self.bundle,
            Header.PITCH: self.pitch,
            Header.INVERSE_PITCH: _ceil(2**32, self.pitch),
            Header.CLASSES: self.classes.length,
            Header.BLOCK_CLASSES: self.block,
            Header.SEGMENT_CLASSES: self.segment,
            Header.SPLIT: self.split,
            Header.RUN: self.run.length,
            Header.RUNS: self.runs,
            Header.GROUP: self.group,
            Header.GROUPS_PER_TASK: self.share,
            Header.OUTER_AXES: len(self.outer),
            Header.ROW_NUMBER_STRIDE: self.run.strides[-1],
            Header.TALLIES: self.tallies,
        }

    def lies_in_vectors(self, operand: int, size: int) -> bool:
        """Whether whole vectors can be read where they are."""
        lane_stride = (self.element if self.along else self.run).strides[operand]
        class_stride = self.classes.strides[operand]
        if self.along or self.bundled:
            return (lane_stride, class_stride) == (size, size * self.bundle)
        # Many lines that lie far apart arrive faster in a plain copy, and evict each other.
        near = class_stride < _NEAR or self.classes.length <= _FEW_CLASSES
        near |= self._reads_once and self._orders == {True}
        return near and lane_stride == size and class_stride >= size * self.width

    def prefetch(self, operand: int) -> tuple[int, int]:
        """How far ahead of a block to prefetch, and how far to move on with each vector."""
        length, width = self.classes.length, self.width
        class_stride, row_stride = self.classes.strides[operand], self.run.strides[operand]
        step = class_stride * self.pitch // self.bundle
        if not (self.along or (abs(class_stride) < _NEAR and abs(row_stride) < abs(class_stride))):
            length = min(length, self.segment)
        if self.bundled or length > (self.block if self.along else _ACROSS_AHEAD):
            return self.block * class_stride * (1 + (self.along or self.bundled)), step
        if self.along:
            return _ceil(_PREFETCH_BYTES, abs(length * class_stride) or 1) * row_stride, step
        tile = abs(width * length * min(row_stride, class_stride, key=abs))
        distance = max(2, _ceil(_PREFETCH_BYTES, tile or 1)) * width * row_stride
        # Short rows lie one after another, so the lines of a later group are taken in order.
        return distance, _ceil(width * row_stride, length) if abs(step) < abs(row_stride) else step
