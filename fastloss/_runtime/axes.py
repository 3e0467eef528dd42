"""Axes as the operands lie along them in memory."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    length: int
    # In bytes. The first leads the choice of order. In a Tiling, the last is the row number's.
    strides: tuple[int, ...]
    merged: tuple[int, ...] = ()

    @property
    def pace(self) -> float:
        return next((abs(stride) for stride in self.strides if stride), math.inf)


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many distinct elements an operand has."""
    return math.prod(length for length, stride in zip(shape, strides, strict=True) if stride)


def largest_first(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[int]:
    """The operands' numbers. Those with the most distinct elements decide the order of a walk."""
    return sorted(range(len(strides)), key=lambda number: -extent(shape, strides[number]))


def merge_axes(
    shape: Sequence[int], strides: Sequence[Sequence[int]], among: Iterable[int]
) -> list[Axis]:
    """Join the axes that every operand walks as one. The fastest in memory comes first."""
    axes = [Axis(shape[a], tuple(s[a] for s in strides), (a,)) for a in among if shape[a] > 1]
    axes.reverse()  # Among equals, the last axis leads.
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: axis.pace):
        last = merged[-1] if merged else None
        if last and axis.strides == tuple(stride * last.length for stride in last.strides):
            merged[-1] = Axis(last.length * axis.length, last.strides, last.merged + axis.merged)
        else:
            merged.append(axis)
    return merged or [Axis(1, (0,) * len(strides))]


def best_axis(axes: list[Axis], enough: float) -> Axis:
    """The fastest axis that is long enough to fill vectors, or else the longest."""
    return next((a for a in axes if a.length >= enough), max(axes, key=lambda a: a.length))
