"""Cut the matrix into blocks, and pick the method that fills them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._inputs.arrays import Array
from ..lang.pairs import can_lump
from . import doubts as bits
from .indexed import Indexed
from .measure import Measure
from .tiled import MOST_CLASSES, Tiled

# The most in a block: rows of p, their values, those of q's rows, and entries in a buffer.
MOST_ROWS, _P_VALUES, _Q_VALUES, _ENTRIES = 4096, 2**23, 2**21, 2**22
# From these shares of stored entries, dense rows are faster: beside sparse ones, and beside dense.
_FULL, _FULL_BESIDE_DENSE = 1 / 8, 1 / 64
# What repays a shortcut's preparation, in bytes of the result's type: a class of the fewer rows,
# and all classes of all pairs. Finishing a pair costs as much as a few classes.
_FEWEST_ROW_BYTES, _FEWEST_BYTES, _PAIR = 20, 10**4, 4
_STRIPS = 16


class Filler(Protocol):
    """It is made of the measure, and a block of p."""

    def fill(self, q: Any, out: Array, diagonal: float) -> bool:
        """Whether an entry is NaN. Those left of a diagonal, from this column, may be left out."""


class _Broadcast:
    """By the loss's usual kernel."""

    def __init__(self, measure: Measure, p: Any) -> None:
        self._measure, self._p = measure, np.asarray(p)[:, None]

    def fill(self, q: Any, out: Array, diagonal: float) -> bool:
        measure, q, spoilt = self._measure, np.asarray(q)[None], False
        height = len(out) if diagonal == bits.NO_DIAGONAL else max(64, len(out) // _STRIPS)
        for rows in cut(len(out), height):
            first = int(max(0, rows.start + diagonal))
            part = out[rows, first:]
            measure.broadcast(measure.sides(self._p[rows], q[:, first:]), part)
            spoilt |= bool(np.isnan(part).any())
        return spoilt


class _OneByOne:
    """By the loss's formula, on the stored entries of each pair."""

    def __init__(self, measure: Measure, p: Any) -> None:
        self._measure, self._p = measure, p

    def fill(self, q: Any, out: Array, diagonal: float) -> bool:
        measure = self._measure
        sides = zip((self._p, q), measure.fullness, strict=True)
        rows = [x if full < _FULL else np.asarray(x) for x, full in sides]
        return measure.fill(
            measure.sides(*rows), measure.classes, out, bits.every(out.shape, diagonal)
        )


def cut(length: int, most: float, first: int = 0) -> list[slice]:
    """Pieces of nearly equal lengths, so that one kernel walks them all in one way."""
    if 0 < length - first <= most:
        return [slice(first, length)]
    count = -(-(length - first) // max(1, int(most)))
    ends = [first + (length - first) * number // count for number in range(1, count + 1)]
    return [slice(*pair) for pair in itertools.pairwise([first, *ends])]


class Block(NamedTuple):
    rows: slice
    columns: slice
    entries: Array


class Blocks:
    def __init__(self, measure: Measure, p: Any, q: Any, origin: tuple[int, int] = (0, 0)) -> None:
        """p and q may be parts of the measure's, whose first rows have the numbers `origin`."""
        self._measure, self._p, self._q = measure, p, q
        self.origin, self.shape = origin, (p.shape[0], q.shape[0])
        self._method, classes = _method(measure), measure.classes
        stored = self._method in (Indexed, _OneByOne)
        p_length, q_length = (
            full * classes + 1 if stored and full < _FULL else classes for full in measure.fullness
        )
        self.bands = cut(p.shape[0], min(MOST_ROWS, _P_VALUES / p_length))
        self._width = max(_Q_VALUES / q_length, 16 * (self._method is Tiled))

    def of_band(
        self, rows: slice, into: Array | None = None, upper: bool = False
    ) -> Iterator[Block]:
        """Each lies `into` the whole matrix, or in a buffer that the next one takes over."""
        p, height = self._p[rows], rows.stop - rows.start
        width = min(self._width, _ENTRIES * (1 if into is None else 4) / height)
        pieces = cut(self._q.shape[0], width, rows.start * upper)
        filler, widest = self._method(self._measure, p), min(int(width) + 1, self.shape[1])
        band = np.empty((height, widest), self._measure.dtype) if into is None else into[rows]
        for columns in pieces:
            entries = band[:, : columns.stop - columns.start] if into is None else band[:, columns]
            diagonal = rows.start - columns.start if upper else bits.NO_DIAGONAL
            block = Block(rows, columns, entries)
            if filler.fill(self._q[columns], entries, diagonal) and self._measure.raises:
                self._raise(block, diagonal)
            yield block

    def _raise(self, block: Block, diagonal: float) -> None:
        spoilt = np.triu(np.isnan(block.entries), int(max(diagonal, -len(block.entries))))
        row, column = np.unravel_index(spoilt.argmax(), spoilt.shape)
        i, j = block.rows.start + int(row), block.columns.start + int(column)
        numbers = i + self.origin[0], j + self.origin[1]
        self._measure.check(self._p[i : i + 1], self._q[j : j + 1], numbers)
        raise ValueError(f"{self._measure.loss.name} is NaN for the rows {numbers}")


def _method(measure: Measure) -> Callable[[Measure, Any], Filler]:
    """It follows from the whole problem, so that no entry depends on its block."""
    least, most = sorted(measure.fullness) if measure.is_plain else (1, 1)
    if most < _FULL:
        return Indexed if measure.shortcut else _OneByOne
    if least < _FULL_BESIDE_DENSE and can_lump(measure.loss, measure.options["normalize"]):
        return _OneByOne
    (n, m), classes = measure.shape, measure.classes
    size = measure.dtype.itemsize
    repays = min(n, m) * size >= _FEWEST_ROW_BYTES
    repays &= n * m * (classes + _PAIR) * size >= _FEWEST_BYTES
    return Tiled if measure.shortcut and repays and classes <= MOST_CLASSES else _Broadcast
