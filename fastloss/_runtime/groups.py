"""Sums over the samples that share a group number. One thread adds them, in their own order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._inputs import cures
from .._inputs.arrays import Array, as_float64
from .._inputs.errors import InvalidValueError
from .call import GROUPS

MOST = 10**8  # A result has a place for every number up to the largest.
_FEW, _LONG_RUN = 2**11, 8  # Samples that are not worth a search for runs, and a run that is.


def is_number(groups: Any) -> Any:
    return (groups >= 0) & (groups < MOST) & (np.floor(groups) == groups)


def _numbers(groups: Array) -> Array:
    """With -1 for what is no number of a group."""
    given = as_float64(groups)
    return np.where(is_number(given), given, -1).astype(np.intp)


def _checked(groups: Array, counts: Callable[[], Any]) -> tuple[Array, Array | None]:
    """The flat numbers and, if in doubt, which are valid. A sample that counts needs one."""
    if groups.dtype.kind in "iu":
        flat = groups.astype(np.intp, copy=False).ravel()
        if flat.view(np.uintp).max(initial=0) < MOST:  # So seen, a negative number is huge.
            return flat, None
    flat = _numbers(groups).ravel()
    if (bad := (flat < 0) & np.ravel(counts())).any():
        index = list(map(int, np.unravel_index(bad.argmax(), groups.shape)))
        number = as_float64(groups)[*index]
        complaint = f"is {number:.17g}, but a group must be a whole number from 0 to {MOST - 1:,}"
        raise InvalidValueError(GROUPS, index, complaint, [cures.RENUMBER] * bool(number >= MOST))
    return flat, flat >= 0


def summed(numbers: Array, columns: Sequence[Array | None]) -> list[Array]:
    """Each flat column's sum for each group. None stands for a column of ones."""
    if len(numbers) > _FEW:
        changes = numbers[1:] != numbers[:-1]
        if np.count_nonzero(changes) * _LONG_RUN < len(numbers):
            # NumPy adds neighbours pairwise, and far faster than it scatters.
            starts = np.append(0, np.flatnonzero(changes) + 1)
            lengths, numbers = np.diff(starts, append=len(numbers)), numbers[starts]
            with np.errstate(all="ignore"):
                columns = [lengths if x is None else np.add.reduceat(x, starts) for x in columns]
    return [np.bincount(numbers, column).astype(float, copy=False) for column in columns]


def totals(groups: Array, cells: Sequence[Any]) -> list[Array]:
    """From the total and the weight, or the one weight, of each element of `groups`."""
    values, weights = np.ravel(cells[0]), cells[1]
    numbers, valid = _checked(groups, lambda: (values != 0) | np.ravel(weights != 0))
    columns = [values, None if type(weights) is float else np.ravel(weights)]
    if valid is not None:
        numbers, columns = numbers[valid], [None if x is None else x[valid] for x in columns]
    total, weight = summed(numbers, columns)
    return [total, weight * weights if type(weights) is float else weight]


def of_each_row(groups: Array, counted: Array) -> Array:
    """The numbers in the rows' shape, with -1 for a row that has none."""
    padded = (1,) * (counted.ndim - groups.ndim) + groups.shape
    repeats = tuple(axis for axis, length in enumerate(padded) if length == 1)
    numbers, _ = _checked(groups, lambda: counted.any(repeats))
    return np.broadcast_to(numbers.astype(np.int32).reshape(padded), counted.shape)


def of_each_sample(groups: Array, by_group: Array) -> Array:
    """Its group's value, or 0 for a sample that has no group."""
    return np.append(by_group, 0)[_numbers(np.asarray(groups))]
