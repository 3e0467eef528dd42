"""Sums over the samples that share a group number. One thread adds them, in their own order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._inputs import cures
from .._inputs.arrays import Array, as_float64
from .._inputs.errors import InvalidValueError
from .call import GROUPS

MOST = 10**8  # A result has a place for every number up to the largest.


class Runs:
    """Neighbours of one group, which NumPy adds pairwise and far faster than it scatters."""

    def __init__(self, groups: Array) -> None:
        flat, self._shape = groups.ravel(), groups.shape
        first = np.ones(flat.size, bool)
        np.not_equal(flat[1:], flat[:-1], out=first[1:])
        self.starts = np.flatnonzero(first)
        self._given = as_float64(flat[self.starts])
        self.valid = is_number(self._given)
        self.numbers = np.where(self.valid, self._given, 0).astype(np.intp)

    @property
    def count(self) -> int:
        return int(self.numbers.max(initial=-1, where=self.valid)) + 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts, append=math.prod(self._shape))

    def sums(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.add.reduceat(values.ravel(), self.starts, dtype=float)

    def check(self, counts: Callable[[], Any]) -> None:
        """`counts` tells of each sample whether it does. One that does not may hold anything."""
        if self.valid.all():
            return
        lengths = self.lengths
        bad = np.repeat(~self.valid, lengths) & np.ravel(counts())
        if bad.any():
            place = int(bad.argmax())
            number = self._given[np.searchsorted(self.starts, place, "right") - 1]
            raise InvalidValueError(
                GROUPS,
                list(map(int, np.unravel_index(place, self._shape))),
                f"is {number:.17g}, but a group must be a whole number from 0 to {MOST - 1:,}",
                [cures.RENUMBER] * bool(number >= MOST),
            )


def is_number(groups: Any) -> Any:
    return (groups >= 0) & (groups < MOST) & (np.floor(groups) == groups)


def totals(groups: Array, cells: Sequence[Any]) -> list[Array]:
    """From the total and the weight, or the one weight, of each element of `groups`."""
    runs, values, weights = Runs(groups), np.asarray(cells[0]), cells[1]
    runs.check(lambda: (values != 0) | (weights != 0))
    parts = runs.sums(values), runs.sums(weights) if np.ndim(weights) else runs.lengths * weights
    count = runs.count
    return [np.bincount(runs.numbers, part, count)[:count].astype(float) for part in parts]


def of_each_row(groups: Array, counted: Array) -> Array:
    """The numbers in the rows' shape, with -1 for a row that has none."""
    padded = (1,) * (counted.ndim - groups.ndim) + groups.shape
    repeats = tuple(axis for axis, length in enumerate(padded) if length == 1)
    (runs := Runs(groups)).check(lambda: counted.any(repeats))
    numbers = np.repeat(np.where(runs.valid, runs.numbers, -1).astype(np.int32), runs.lengths)
    return np.broadcast_to(numbers.reshape(padded), counted.shape)


def of_each_sample(groups: Array, by_group: Array) -> Array:
    """Its group's value, or 0 for a sample that has no group."""
    groups = as_float64(np.asarray(groups))
    return np.append(by_group, 0)[np.where(is_number(groups), groups, -1).astype(np.intp)]
