"""Exact order statistics and counts of columns. Only short ones are sorted whole.

Of a long one, a pass counts the numbers in fine buckets. A second collects those in the few buckets
that hold a wanted rank or an edge, and only they are sorted.
"""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .._codegen.jobs.buckets import MISSING, PLUS_INFINITY, ROWS, WIDTH, Sift, Source
from .._codegen.simd.storage import Storage
from .._codegen.transfer import transfer
from .._inputs.arrays import Array, as_float64, storage_of
from .._runtime import jobs

_MOST_BUCKETS, _PER_BUCKET = 2**13, 32
_SHORT = 2**14  # Rows that are sorted sooner than the buckets are set up.
_ENDS = np.array([-sys.float_info.max, np.inf, np.nan])  # Of -inf, the finite numbers, and inf.
_SAMPLE, _TRIMMED = 1024, 128  # The buckets span a sample, less one in so many at each end.


class Column:
    """It is told what will be asked, before its numbers are collected. Ranks count finite ones."""

    def __init__(self, collected: Array, lows: int, finite: int, highs: int, missing: int) -> None:
        """`lows` and `highs` count -inf and inf."""
        self.collected, self.lows, self.finite, self.missing = collected, lows, finite, missing
        self.present = lows + finite + highs

    def want_ranks(self, ranks: Array) -> None:
        """For `at`."""

    def want_edges(self, edges: Array) -> None:
        """For `below`."""

    def want_distinct(self, most: int) -> None:
        """For `distinct`."""

    def at(self, ranks: Array) -> Array:
        return self.collected[ranks]

    def below(self, edges: Array) -> Array:
        """How many numbers are less than each finite edge."""
        return self.collected.searchsorted(edges) + self.lows

    def distinct(self, most: int) -> list[float] | None:
        """Its numbers, the infinite ones too, if no more than so many are finite."""
        if len(numbers := self.collected) < self.finite:
            return None
        (rises,) = (numbers[1:] > numbers[:-1]).nonzero()
        if len(rises) >= most:
            return None
        low, high = self.lows > 0, self.present > self.lows + self.finite
        return [-np.inf] * low + numbers[rises].tolist() + numbers[-1:].tolist() + [np.inf] * high


def _sorted(array: Array) -> Column:
    (numbers := as_float64(array)).sort()
    first, stop, present = numbers.searchsorted(_ENDS).tolist()
    return Column(numbers[first:stop], first, stop - first, present - stop, len(numbers) - present)


class _Bucketed(Column):
    def __init__(self, counts: Array, grid: Array) -> None:
        self.counts, self._grid, self.wanted = counts, grid, np.zeros(len(counts), bool)
        self._ends = counts.cumsum() - counts[0]
        tallies = counts[0], self._ends[PLUS_INFINITY - 1], counts[PLUS_INFINITY], counts[MISSING]
        super().__init__(np.empty(0), *map(int, tallies))

    def _of_values(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            places = (values - self._grid[0]) * self._grid[1]
        return places.clip(1, len(self.counts) + PLUS_INFINITY - 1).astype(int)

    def want_ranks(self, ranks: Array) -> None:
        self.wanted[self._ends.searchsorted(ranks, "right")] = True

    def want_edges(self, edges: Array) -> None:
        self.wanted[self._of_values(edges)] = True

    def want_distinct(self, most: int) -> None:
        """If there can be so few, collect every finite number."""
        if np.count_nonzero(self.counts[1:PLUS_INFINITY]) <= most:
            self.wanted[1:PLUS_INFINITY] = True

    def take(self, collected: Array) -> None:
        self.collected = collected
        self._skipped = self._ends - (self.counts * self.wanted).cumsum()  # Up to each bucket.

    def at(self, ranks: Array) -> Array:
        return self.collected[ranks - self._skipped[self._ends.searchsorted(ranks, "right")]]

    def below(self, edges: Array) -> Array:
        return super().below(edges) + self._skipped[self._of_values(edges) - 1]


def _grid(column: Array, buckets: int) -> tuple[float, float]:
    sample = as_float64(column[:: len(column) // min(_SAMPLE, 4 * buckets) | 1])
    sample = np.sort(sample[np.isfinite(sample)])
    ends = [len(sample) // _TRIMMED, -1 - len(sample) // _TRIMMED]
    low, high = sample[ends].tolist() if len(sample) else (0, 0)
    scale = (buckets - 6) / min(max(high - low, 1e-290), 1e300)
    return low - min(2 / scale, 1e290) if low > -1e308 else low, scale


class _Sieve:
    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays, self._rows = arrays, len(arrays[0])
        self._tasks, self._effort = -(-self._rows // ROWS), 2 * ROWS * len(arrays)
        buckets = min(_MOST_BUCKETS, self._rows // _PER_BUCKET + 8)
        self._grids = np.array([_grid(array, buckets) for array in arrays])
        self._sources = np.zeros((len(arrays), len(Source)), np.int64)
        for source, array in zip(self._sources, arrays, strict=True):
            storage = storage_of(array.dtype)
            assert storage
            source[Source.ADDRESS], source[Source.STRIDE] = array.ctypes.data, array.strides[0]
            source[Source.READER] = transfer(storage, Storage("float", 8), WIDTH, False, False)
        threads = jobs.thread_count(self._tasks, self._effort)
        self._sift(False, counts := np.zeros((len(arrays), threads, buckets), np.int64), threads)
        self.columns = list(map(_Bucketed, counts.sum(1), self._grids, strict=True))

    def _sift(self, collects: bool, buckets: Array, threads: int = 0) -> None:
        tables, job = (self._sources, self._grids, buckets), Sift(collects)
        jobs.run(
            job, self._tasks, self._effort, *tables, parameters=[self._rows], most_threads=threads
        )

    def collect(self) -> None:
        targets = [np.empty(column.counts[column.wanted].sum()) for column in self.columns]
        self._sources[:, Source.TARGET] = [target.ctypes.data for target in targets]
        self._sources[:, Source.CAPACITY] = list(map(len, targets))
        self._sift(True, np.array([column.wanted for column in self.columns]))
        if (self._sources[:, Source.COLLECTED] != self._sources[:, Source.CAPACITY]).any():
            raise RuntimeError("a sample was changed while it was being read")
        for column, target in zip(self.columns, targets, strict=True):
            target.sort()
            column.take(target)


class Census(NamedTuple):
    columns: Sequence[Column]
    collect: Callable[[], None]  # What the columns want.


def census(arrays: Sequence[Array]) -> Census:
    """Of columns with one length."""
    if len(arrays[0]) <= _SHORT:
        return Census(list(map(_sorted, arrays)), lambda: None)
    return Census((sieve := _Sieve(arrays)).columns, sieve.collect)
