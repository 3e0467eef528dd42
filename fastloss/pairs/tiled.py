"""Dense rows by a measure's shortcut, with every entry that it cannot vouch for taken again.

A product about a centre is sure of pairs that are not much nearer to each other than to it. Rows of
p that are near each other form a *cluster* with a centre of its own, and the loss's formula settles
what is left. A *cloud* of near rows, with no gaps between clusters, is multiplied in float64.
All this follows from p alone, so equal rows of q get equal values, in any block.
"""

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._codegen.abi import FACTOR
from .._codegen.jobs.entries import Merge
from .._codegen.jobs.packing import Pack, Panels
from .._codegen.jobs.shortcut import RUN, RUNS, Shortcut
from .._codegen.jobs.strips import Strips, regions
from .._codegen.jobs.tiles import Tiles
from .._codegen.simd.memory import CACHE_LINE
from .._inputs.arrays import Array, as_floats
from .._runtime import jobs
from ..lang.tables import recipe, table
from . import doubts as bits
from .measure import Measure

MOST_CLASSES = 2**18
_CACHED_BYTES, _BAND = 3 * 2**16, 96  # Of q, in the second-level cache; and rows of p in a task.
_PACKING, _ENTRY = 3, 2  # In effort: to pack a class of a row, and to write an entry.
_PART = 2**20  # Entries of a cluster that are taken again at once. They stay in the cache.
_DEPTH, _PIVOTS, _LEAST_CLUSTER = 3, 256, 4
_SEARCH = 3  # Clusters that there must be room for, since looking costs as much as one does.
_LEAST_CLOUD, _SAMPLE, _SAMPLE_PIVOTS = 2 * 10**6, 96, 48  # Pairs, and rows, to look for one in.
# Shares of all pairs from which float64 is faster: those that clusters would take again in vain,
# and in rows so short that writing the result takes most of the time, those in doubt.
_SPILL, _DOUBTS, _SHORT = 0.02, 0.004, 64
_CLUSTER, _PAIR = 3e5, 30  # In classes of the loss's own formula: what each costs before any.
_MOST_ROOM = 2**20  # Bytes that each thread may fill with its own preparation of p.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, and follow no period of the rows.


def _packed(
    shortcut: Shortcut, of_p: bool, rows: Array, picked: Array, centre: Array
) -> Panels[Array]:
    (count, lanes), job = shortcut.panel(of_p), Pack(shortcut, of_p)
    panels, effort = -(-len(picked) // count), _PACKING * len(centre) * lanes
    found = Panels(*(jobs.aligned(*each) for each in job.shapes(panels, len(centre))))
    marked = jobs.run(job, panels, effort, rows, picked, centre, *found)
    return found if marked or of_p else found._replace(marks=found.marks[:, :0])


@lru_cache(256)
def _tiles(shortcut: Shortcut, classes: int, single: bool) -> tuple[Tiles, float]:
    """For a result that is `single`; and the share of its rows' sizes that a sure total has."""
    runs = -(-classes // RUN)
    # The worst case of each rounding adds up to a little under the bound.
    roundings = min(classes, RUN) + 2 * min(runs, RUNS) + 8
    job = Tiles(shortcut, runs > RUNS, single)
    if shortcut.single:
        return job, roundings / 160
    return job, (roundings + runs / RUNS + 80) / (7e10 if single else 7000)


class _Strips(NamedTuple):
    job: Strips
    share: float
    width: int  # Of a task, in rows of q.
    effort: float
    room: int  # Bytes for each thread.


@lru_cache(256)
def _strips(shortcut: Shortcut, rows: int, classes: int) -> _Strips | None:
    """If p is small enough for them."""
    sizes = [math.prod(shape) * size for shape, size in regions(shortcut, rows, classes)]
    if rows >= 2 * _SAMPLE or sum(sizes) > _MOST_ROOM:
        return None
    (tiles, share), width = _tiles(shortcut, classes, shortcut.single), shortcut.panel(False)[0]
    effort = width * (classes * (rows * shortcut.effort + 2 * _PACKING) + rows * _ENTRY)
    return _Strips(Strips(tiles), share, width, effort, sum(sizes) + CACHE_LINE * (len(sizes) + 2))


def _spread_over(count: int, wanted: int) -> Array:
    return (np.arange(wanted) * _GOLDEN % 1 * count).astype(int)


def _least_cluster(measure: Measure, rows: int) -> float:
    """Among so many rows of p."""
    each = measure.shape[1] / rows * (measure.classes + _PAIR)
    return max(_LEAST_CLUSTER, math.sqrt(_CLUSTER / each))


class _Cluster:
    """Some rows of p, about their mean."""

    def __init__(
        self, measure: Measure, shortcut: Shortcut, rows: Array, picked: Array, depth: int = 0
    ) -> None:
        self._measure, self._shortcut, self._depth = measure, shortcut, depth
        self._rows, self._picked = rows, picked

    @cached_property
    def _prepared(self) -> tuple[Array, Panels[Array]]:
        """The centre, and the rows about it."""
        own = self._rows[self._picked] if self._depth else self._rows
        own = np.maximum(own, 0) if own.min() < 0 else own
        mean = np.add.reduce(own) / len(own)
        # The second step makes the centre of equal rows equal to them.
        centre = np.maximum(mean + (own - mean).mean(0), 0) if self._depth else mean
        centre = np.sqrt(centre) if self._shortcut.roots else centre
        return centre, _packed(self._shortcut, True, self._rows, self._picked, centre)

    def tiles(self, rows: Array, picked: Array, out: Array, diagonal: float) -> Array | None:
        """Against the picked rows of q's table. It returns any doubts."""
        shortcut, (centre, p), classes = self._shortcut, self._prepared, rows.shape[1]
        q, doubts = _packed(shortcut, False, rows, picked, centre), bits.none(out.shape)
        down, cached = _BAND // shortcut.height, max(1, _CACHED_BYTES // q.features[0].nbytes)
        bands, panels = -(-len(p.features) // down), len(q.features)
        # Long tasks write whole rows, but there must be enough of them, and none too long.
        each = _BAND * q.features.shape[-1] * (classes * shortcut.effort + _ENTRY)
        across = max(1, min(panels * bands // 64, panels, int(2**25 / each)))
        job, share = _tiles(shortcut, classes, out.itemsize == 4)
        numbers = self._measure.settings.parameters[FACTOR], share, diagonal, down, across, cached
        tasks, tables = bands * -(-panels // across), (out, doubts, *p, *q)
        return doubts if jobs.run(job, tasks, each * across, *tables, parameters=numbers) else None

    def doubts_against(self, pivots: Array) -> Array | None:
        probe = np.empty((len(self._picked), len(pivots)), self._measure.dtype)
        return self.tiles(self._rows, pivots, probe, bits.NO_DIAGONAL)

    @cached_property
    def clusters(self) -> list[tuple[Array, _Cluster]]:
        """A row joins the first of some *pivots* that it is in doubt against."""
        count, least = len(self._picked), _least_cluster(self._measure, len(self._rows))
        others = self._measure.shape[1] / len(self._rows)  # Rows of q, for each of p.
        fewest = least * max(_SEARCH, 2**self._depth)
        if count < fewest or self._depth == _DEPTH or not self._shortcut.cancels:
            return []
        wanted = int(min(_PIVOTS, 2 * count / least + 8, count * others / 16 + 8))
        pivots = self._picked[_spread_over(count, wanted)]
        if (near := self.doubts_against(pivots)) is None:
            return []
        labels = bits.first(near)
        sizes = np.bincount(labels)[:wanted]
        members = (np.flatnonzero(labels == label) for label in np.flatnonzero(sizes >= least))
        shared = self._measure, self._shortcut, self._rows
        return [(own, _Cluster(*shared, self._picked[own], self._depth + 1)) for own in members]

    def settle(self, rows: Array, picked: Array, out: Array, doubts: Array) -> None:
        """Take the doubts again, about the centres of the clusters within."""
        for members, cluster in self.clusters:
            cluster._again(rows, picked, out, doubts, members)

    def _again(self, rows: Array, picked: Array, out: Array, doubts: Array, own: Array) -> None:
        """The doubts in its `own` rows of a larger block, a part of their columns at a time."""
        every, job = bits.columns(doubts[own]), Merge(out.itemsize == 4)
        places, most = np.empty_like(picked), max(64, _PART // len(own))
        while len(every):
            # A part ends with a word of the doubts.
            first, stop = every[0] // 64, every[:most][-1] // 64 + 1
            count = int(every.searchsorted(64 * stop))
            columns = every[:count]
            every = every[count:]
            part = np.empty((len(own), count), out.dtype)
            places[columns] = np.arange(count)
            if (left := self.tiles(rows, picked[columns], part, bits.NO_DIAGONAL)) is not None:
                self.settle(rows, picked[columns], part, left)
            tables = out[:, 64 * first :], doubts[:, first:stop], part, own, places[64 * first :]
            jobs.run(job, len(own), count * _ENTRY, *tables)


def _is_cloud(measure: Measure, shortcut: Shortcut, rows: Array) -> bool:
    """Whether many pairs are near, but not in clusters, whose rows are near the same pivots."""
    if len(rows) * measure.shape[1] < _LEAST_CLOUD or len(rows) < 2 * _SAMPLE:
        return False
    sample, pivots = np.split(_spread_over(len(rows), _SAMPLE + _SAMPLE_PIVOTS), [_SAMPLE])
    if (near := _Cluster(measure, shortcut, rows, sample, 1).doubts_against(pivots)) is None:
        return False
    if measure.classes <= _SHORT:
        return float(np.bitwise_count(near).mean()) > _DOUBTS * _SAMPLE_PIVOTS
    labels, unions = bits.first(near), np.zeros(65, np.uint64)
    np.bitwise_or.at(unions, labels, near[:, 0])
    return float(np.bitwise_count(unions[labels] ^ near[:, 0]).mean()) > _SPILL * _SAMPLE_PIVOTS


class Tiled:
    def __init__(self, measure: Measure, p: Any) -> None:
        assert measure.shortcut
        self._measure, self._shortcut = measure, measure.shortcut
        self._p, self._invalid = np.asarray(p), np.zeros(p.shape[0], bool)

    def _recipe(self, side: int, rows: Array) -> tuple[float, ...]:
        """An even row stands in for an invalid one."""
        measure, logarithms = self._measure, side == 1 and self._shortcut.logarithms
        even = -math.log(measure.classes) if logarithms else 1 / measure.classes
        temperature, normalize = measure.origins[side].temperature, measure.options["normalize"]
        return recipe(rows.dtype, temperature, normalize, logarithms, even)

    @cached_property
    def _whole(self) -> _Cluster:
        measure, shortcut = self._measure, self._shortcut
        rows = table(self._p, self._recipe(0, self._p), self._invalid)
        if shortcut.single and shortcut.widens and _is_cloud(measure, shortcut, rows):
            shortcut = replace(shortcut, single=False)
        return _Cluster(measure, shortcut, rows, np.arange(len(rows)))

    def _by_tables(self, q: Array, invalid: Array, out: Array, diagonal: float) -> Array | None:
        rows, picked = table(q, self._recipe(1, q), invalid), np.arange(len(q))
        if (doubts := self._whole.tiles(rows, picked, out, diagonal)) is None:
            return bits.none(out.shape) if invalid.any() or self._invalid.any() else None
        self._whole.settle(rows, picked, out, doubts)
        return doubts

    def _by_strips(
        self, how: _Strips, q: Array, invalid: Array, out: Array, diagonal: float
    ) -> Array | None:
        p, doubts, tasks = self._p, bits.none(out.shape), -(-len(q) // how.width)
        count, job = jobs.thread_count(tasks, how.effort), how.job
        factor = self._measure.settings.parameters[FACTOR]
        room = np.empty((count, how.room), np.uint8)
        tables = out, doubts, as_floats(p), self._invalid, as_floats(q), invalid, room
        numbers = factor, how.share, diagonal, *self._recipe(0, p), *self._recipe(1, q)
        if not jobs.run(job, tasks, how.effort, *tables, parameters=numbers, most_threads=count):
            return None
        if len(p) >= _SEARCH * _least_cluster(self._measure, len(p)) and self._whole.clusters:
            columns, picked = bits.columns(doubts), np.empty(len(q), int)
            picked[columns] = np.arange(len(columns))
            rows = table(q[columns], self._recipe(1, q), invalid[columns])
            self._whole.settle(rows, picked, out, doubts)
        return doubts

    def fill(self, q: Any, out: Array, diagonal: float) -> bool:
        measure, q, invalid = self._measure, np.asarray(q), np.zeros(q.shape[0], bool)
        given = q, invalid, out, diagonal
        strips = _strips(self._shortcut, *self._p.shape)
        # Each gives None if all is well, or else the doubts that are left.
        doubts = self._by_strips(strips, *given) if strips else self._by_tables(*given)
        if doubts is None:
            return False
        sides = measure.sides(self._p, q)
        spoilt = bool(doubts.any()) and measure.fill(sides, measure.classes, out, doubts)
        if invalid.any() or self._invalid.any():
            out[self._invalid] = out[:, invalid] = np.nan
            return True
        return spoilt
