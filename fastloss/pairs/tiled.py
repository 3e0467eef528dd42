"""Dense rows by a measure's shortcut, with every entry that it cannot vouch for taken again.

A product about a centre is sure of pairs that are not much nearer to each other than to it. Rows of
p that are near each other form a *cluster* with a centre of its own, and the loss's formula settles
what is left. A *cloud* of near rows, with no gaps between clusters, is multiplied in float64.
All this follows from p alone, so equal rows of q get equal values, in any block.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._codegen.abi import FACTOR
from .._codegen.jobs.entries import Merge
from .._codegen.jobs.packing import Pack
from .._codegen.jobs.shortcut import RUN, RUNS, Shortcut
from .._codegen.jobs.tiles import Tiles
from .._inputs.arrays import Array
from .._runtime import jobs
from ..lang.tables import table
from . import doubts as bits
from .measure import Measure

MOST_CLASSES = 2**18
_CACHED_BYTES, _BAND = 3 * 2**16, 96  # Of q, in the second-level cache; and rows of p in a task.
_PACKING, _ENTRY = 3, 2  # In effort: to pack a class of a row, and to write an entry.
_PART = 2**20  # Entries of a cluster that are taken again at once. They stay in the cache.
_DEPTH, _PIVOTS, _LEAST_CLUSTER = 3, 256, 4
_LEAST_CLOUD, _SAMPLE, _SAMPLE_PIVOTS = 2 * 10**6, 96, 48  # Pairs, and rows, to look for one in.
# Shares of all pairs from which float64 is faster: those that clusters would take again in vain,
# and in rows so short that writing the result takes most of the time, those in doubt.
_SPILL, _DOUBTS, _SHORT = 0.02, 0.004, 64
_CLUSTER, _PAIR = 3e5, 30  # In classes of the loss's own formula: what each costs before any.
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(float)
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly, and follow no period of the rows.


class _Panels(NamedTuple):
    features: Array
    sums: Array
    marks: Array


def _packed(shortcut: Shortcut, of_p: bool, rows: Array, picked: Array, centre: Array) -> _Panels:
    (count, lanes), classes = shortcut.panel(of_p), len(centre)
    panels, real = -(-len(picked) // count), _SINGLE if shortcut.single else _DOUBLE
    features = jobs.aligned((panels, classes, shortcut.features, lanes), real)
    sums = np.empty((panels, 2, lanes), real)
    marks = np.empty((panels, -(-classes // (8 * real.itemsize)), lanes), f"i{real.itemsize}")
    effort, found = _PACKING * classes * lanes, (features, sums, marks)
    marked = jobs.run(Pack(shortcut, of_p), panels, effort, rows, picked, centre, *found)
    return _Panels(features, sums, marks if marked or of_p else marks[:, :0])


def _sure_share(classes: int, single_totals: bool, single_result: bool) -> float:
    """Of the rows' sizes. The worst case of each rounding adds up to a little under the bound."""
    runs = -(-classes // RUN)
    roundings = min(classes, RUN) + 2 * min(runs, RUNS) + 8
    if single_totals:
        return roundings / 160
    return (roundings + runs / RUNS + 80) / (7e10 if single_result else 7000)


def _spread_over(count: int, wanted: int) -> Array:
    return (np.arange(wanted) * _GOLDEN % 1 * count).astype(int)


class _Cluster:
    """Some rows of p, about their mean."""

    def __init__(
        self, measure: Measure, shortcut: Shortcut, rows: Array, picked: Array, depth: int = 0
    ) -> None:
        self._measure, self._shortcut, self._depth = measure, shortcut, depth
        self._rows, self._picked = rows, picked
        own = rows[picked] if depth else rows
        own = np.maximum(own, 0) if own.min() < 0 else own
        mean = np.add.reduce(own) / len(own)
        # The second step makes the centre of equal rows equal to them.
        self._centre = np.maximum(mean + (own - mean).mean(0), 0) if depth else mean
        self._panels = _packed(self._shortcut, True, rows, picked, self._centre)

    def _tiles(self, rows: Array, picked: Array, out: Array, diagonal: float) -> Array | None:
        shortcut, p, classes = self._shortcut, self._panels, len(self._centre)
        q, doubts = _packed(shortcut, False, rows, picked, self._centre), bits.none(out.shape)
        down, cached = _BAND // shortcut.height, max(1, _CACHED_BYTES // q.features[0].nbytes)
        bands, panels = -(-len(p.features) // down), len(q.features)
        # Long tasks write whole rows, but there must be enough of them, and none too long.
        each = _BAND * q.features.shape[-1] * (classes * shortcut.effort + _ENTRY)
        across = max(1, min(panels * bands // 64, panels, int(2**25 / each)))
        factor, single = self._measure.settings.parameters[FACTOR], out.itemsize == 4
        numbers = factor, _sure_share(classes, shortcut.single, single)
        unsure = jobs.run(
            Tiles(shortcut, classes > RUN * RUNS, single),
            bands * -(-panels // across),
            each * across,
            out,
            doubts,
            *p,
            *q,
            parameters=[*numbers, down, across, cached, diagonal],
        )
        return doubts if unsure else None

    def doubts_against(self, pivots: Array) -> Array | None:
        probe = np.empty((len(self._picked), len(pivots)), self._measure.dtype)
        return self._tiles(self._rows, pivots, probe, bits.NO_DIAGONAL)

    @cached_property
    def _clusters(self) -> list[tuple[Array, _Cluster]]:
        """A row joins the first of some *pivots* that it is in doubt against."""
        count, classes = len(self._picked), len(self._centre)
        others = self._measure.shape[1] / len(self._rows)  # Rows of q, for each of p.
        least = max(_LEAST_CLUSTER, math.sqrt(_CLUSTER / (others * (classes + _PAIR))))
        fewest = least * max(3, 2**self._depth)  # Looking for clusters costs as much as one does.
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

    def fill(self, rows: Array, picked: Array, out: Array, diagonal: float) -> Array | None:
        """Against the picked rows of q's table. It returns any doubts that are left."""
        if (doubts := self._tiles(rows, picked, out, diagonal)) is None:
            return None
        for members, cluster in self._clusters:
            cluster._settle(rows, picked, out, doubts, members)
        return doubts

    def _settle(self, rows: Array, picked: Array, out: Array, doubts: Array, own: Array) -> None:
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
            self.fill(rows, picked[columns], part, bits.NO_DIAGONAL)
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
        self._measure, self._p = measure, np.asarray(p)
        rows, self._invalid = self._table(0, self._p, False)
        shortcut = measure.shortcut
        assert shortcut
        if shortcut.single and shortcut.widens and _is_cloud(measure, shortcut, rows):
            shortcut = replace(shortcut, single=False)
        self._whole = _Cluster(measure, shortcut, rows, np.arange(len(rows)))

    def _table(self, side: int, rows: Array, logarithms: bool) -> tuple[Array, Array]:
        """With a stand-in for each invalid row, and their numbers."""
        measure = self._measure
        found = table(measure.given(side, rows), measure.options["normalize"], logarithms)
        (invalid,) = np.isnan(found[:, 0]).nonzero()
        if len(invalid):
            found[invalid] = -math.log(measure.classes) if logarithms else 1 / measure.classes
        return found, invalid

    def fill(self, q: Any, out: Array, diagonal: float) -> bool:
        measure, q = self._measure, np.asarray(q)
        assert measure.shortcut
        rows, invalid = self._table(1, q, measure.shortcut.logarithms)
        doubts = self._whole.fill(rows, np.arange(len(rows)), out, diagonal)
        spoilt = False
        if doubts is not None and doubts.any():
            spoilt = measure.fill(measure.sides(self._p, q), measure.classes, out, doubts)
        if len(invalid) or len(self._invalid):
            out[self._invalid] = out[:, invalid] = np.nan
            return True
        return spoilt
