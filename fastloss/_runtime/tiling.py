"""Decide how to walk the operands' memory, and cut the work into tasks.

Nothing here depends on the number of threads.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._codegen.abi import BLOCK, Header

_ALONG_FROM = 192  # Classes from which a contiguous row fills vectors better than many rows do.
_ALONG_BLOCK = 64  # Vectors. Two operands' blocks stay in the first-level cache.
_CACHED = 2**16  # Elements of a group, which a second sweep should find in the second-level cache.
_PREFETCH_BYTES = 8192  # What one core takes in about 400 ns, which outlasts a trip to memory.
_ACROSS_AHEAD = 2048  # Classes up to which a whole group can be fetched ahead.
# A task of 2^16 elements hides the cost of claiming it, and one of 2^22 ends in milliseconds. 128
# tasks even out 16 threads to an eighth, and the tallies of 4,096 take 230 KB.
_LEAST_TASK, _MOST_TASK, _WANTED_TASKS, _MOST_TASKS = 2**16, 2**22, 128, 4096
_FEW_GROUPS = 16  # Too few to even out the threads, unless their rows are split.


class Axis(NamedTuple):
    length: int
    # In bytes. The first leads the choice of order. In a Tiling, the last is the row number's.
    strides: tuple[int, ...]
    merged: tuple[int, ...] = ()


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _pace(axis: Axis) -> float:
    return next((abs(stride) for stride in axis.strides if stride), math.inf)


def merge_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]], among: Iterable[int]
) -> list[Axis]:
    """Join the axes that every operand walks as one. The fastest in memory comes first."""
    axes = [Axis(shape[a], tuple(s[a] for s in strides), (a,)) for a in among if shape[a] > 1]
    axes.reverse()  # Among equals, the last axis leads.
    merged: list[Axis] = []
    for axis in sorted(axes, key=_pace):
        last = merged[-1] if merged else None
        if last and axis.strides == tuple(stride * last.length for stride in last.strides):
            merged[-1] = Axis(last.length * axis.length, last.strides, last.merged + axis.merged)
        else:
            merged.append(axis)
    return merged or [Axis(1, (0,) * len(strides))]


def best_axis(axes: list[Axis], enough: int) -> Axis:
    """The fastest axis that is long enough to fill vectors, or else the longest."""
    return next((a for a in axes if a.length >= enough), max(axes, key=lambda a: a.length))


class Tiling:
    """The order of work for one class axis and a list of batch axes."""

    def __init__(self, classes: Axis, batch: list[Axis], width: int, divisible: bool) -> None:
        self.classes, self.width = classes, width
        long_rows = classes.length >= _ALONG_FROM and _pace(classes) <= _pace(batch[0])
        self.run = best_axis(batch, 1 if long_rows else width // 2)
        self.outer = [axis for axis in batch if axis is not self.run]
        rows, length = self.run.length, classes.length
        if _pace(classes) <= _pace(self.run):
            self.along = long_rows or length > 4 * rows
        else:
            self.along = rows < 4 <= length

        group = max(1, min(width, _CACHED // length)) if self.along else width
        groups_per_run = _ceil(rows, group)
        self.groups = groups_per_run * math.prod(axis.length for axis in self.outer)
        self.block = _ALONG_BLOCK * min(width, 32) if self.along else BLOCK
        group_size = min(group, rows) * length
        self.size = length * math.prod(axis.length for axis in batch)
        self.task_size = min(max(_LEAST_TASK, self.size // _WANTED_TASKS), _MOST_TASK)
        segment = length
        if divisible and self.groups <= _FEW_GROUPS and group_size >= 4 * _LEAST_TASK:
            pieces = min(group_size // _LEAST_TASK, _WANTED_TASKS // self.groups)
            segment = _ceil(_ceil(length, pieces), self.block) * self.block
        self.segments = _ceil(length, segment)
        share = max(self.task_size // group_size, _ceil(self.groups, _MOST_TASKS))
        share = 1 if self.segments > 1 else share
        self.batches = _ceil(self.groups, share)
        self.words = {
            Header.ALONG: self.along,
            Header.CLASSES: length,
            Header.BLOCK_CLASSES: self.block,
            Header.RUN: rows,
            Header.GROUP: group,
            Header.GROUPS_PER_RUN: groups_per_run,
            Header.GROUPS: self.groups,
            Header.GROUPS_PER_TASK: share,
            Header.SEGMENTS: self.segments,
            Header.SEGMENT_CLASSES: segment,
            Header.OUTER_AXES: len(self.outer),
            Header.ROW_NUMBER_STRIDE: self.run.strides[-1],
        }

    def prefetch(self, operand: int) -> tuple[int, int]:
        """How far ahead of a block to prefetch, and how far to move on with each vector."""
        length, width = self.classes.length, self.width
        class_stride, row_stride = self.classes.strides[operand], self.run.strides[operand]
        step = class_stride * (width if self.along else 1)
        if length > (self.block if self.along else _ACROSS_AHEAD):
            return self.block * class_stride * (1 + self.along), step
        if self.along:
            return _ceil(_PREFETCH_BYTES, abs(length * class_stride) or 1) * row_stride, step
        tile = abs(width * length * min(row_stride, class_stride, key=abs))
        distance = max(2, _ceil(_PREFETCH_BYTES, tile or 1)) * width * row_stride
        # Short rows lie one after another, so the lines of a later group are taken in order.
        return distance, _ceil(width * row_stride, length) if abs(step) < abs(row_stride) else step
