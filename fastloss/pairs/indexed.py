"""Sparse rows by a measure's shortcut, through an inverted index of q."""

import math
import sys
from typing import NamedTuple

import numpy as np

from .._codegen.abi import FACTOR
from .._codegen.jobs.overlaps import WIDTH, Overlaps
from .._codegen.jobs.packing import PIECE, PackStored
from .._codegen.jobs.shortcut import FAINT, Prepared, Shortcut
from .._codegen.simd.lanes import Lanes, where
from .._inputs.arrays import Array
from .._inputs.sparse import Sparse
from .._runtime import jobs
from ..lang.rows import SUM_TOLERANCE
from . import doubts as bits
from .measure import Measure

_LOOKED_UP = 2**22  # Classes.


class _Lacking(Shortcut):
    """Counts the classes of p that q lacks, for a measure that any such class makes inf."""

    apart = 0

    def prepare(self, of_p: bool, x: Lanes, centre: Lanes) -> Prepared:
        return Prepared((where(x > 0, x.like(-1 if of_p else 1), 0),))

    def finish(self, total: Lanes) -> Lanes:
        return total.like(math.inf)


class _Entries(NamedTuple):
    features: Array
    excess: Array
    alone: Array  # Of each row. It is NaN for one that is invalid, or too hard for the shortcut.


class Indexed:
    def __init__(self, measure: Measure, p: Sparse) -> None:
        assert measure.shortcut
        self._measure, self._p, self._shortcut = measure, p, measure.shortcut
        if self._shortcut.apart == math.inf:
            self._shortcut = _Lacking(measure.shortcut.single)
        totals, alone = self._totals(p)
        shares = p.data[p.stored] / np.repeat(totals, p.lengths)
        if not self._shortcut.apart:
            alone += p.reduced(np.add, shares > 0)
        self._entries = self._packed(True, shares, alone)
        # Only p's classes are indexed, and numbered anew. An array looks them up, if it is small.
        self._known, self._classes = np.unique_inverse(p.indices[p.stored])
        self._numbers = None
        if p.classes <= _LOOKED_UP:
            self._numbers = np.full(p.classes, -1, np.int32)
            self._numbers[self._known] = np.arange(len(self._known))

    def _totals(self, rows: Sparse) -> tuple[Array, Array]:
        """And what each row adds if it shares no class."""
        totals, stored = rows.sum(-1), rows.data[rows.stored]
        usual = (totals > 1e-100) & (totals < 1e100)
        if self._measure.options["normalize"] is None and rows.dtype.kind not in "biu":
            usual &= abs(totals - 1) < SUM_TOLERANCE - 1e-9
        least = np.float64(FAINT * 1e100)
        if not stored.min(initial=1) >= least:
            usual &= rows.reduced(np.maximum, (stored < least) & (stored != 0)) == 0
        return np.where(usual, totals, np.nan), np.where(usual, self._shortcut.apart / 2, np.nan)

    def _packed(self, of_p: bool, shares: Array, alone: Array) -> _Entries:
        shortcut, count = self._shortcut, len(shares) + WIDTH
        features = np.zeros((shortcut.features, count), self._measure.dtype)
        found = _Entries(features, np.zeros(count), np.pad(alone, (0, WIDTH)))
        jobs.run(PackStored(shortcut, of_p), -(-len(shares) // PIECE), PIECE, shares, *found[:2])
        return found

    def _postings(self, q: Sparse) -> tuple[Array, Array, Array]:
        """Its numbers by class, where each class starts, and their rows."""
        indices, known = q.indices[q.stored], self._known
        places: Array
        if self._numbers is None:
            places = np.searchsorted(known, indices)
            places = np.where(np.append(known, -1)[places] == indices, places, -1)
        else:
            places = self._numbers.take(indices)
        shared = np.flatnonzero(places >= 0)
        starts = shared.searchsorted(q.starts - q.starts[0])
        parts = q.data[q.stored].take(shared), places.take(shared), starts
        found = sys.modules["scipy.sparse"].csr_array(parts, (q.shape[0], len(known))).tocsc()
        return found.data, found.indptr.astype(np.int64), found.indices.astype(np.int32, copy=False)

    def fill(self, q: Sparse, out: Array, diagonal: float) -> bool:
        measure, shortcut, p = self._measure, self._shortcut, self._p
        (totals, alone), (stored, starts, rows) = self._totals(q), self._postings(q)
        doubts, meetings = bits.none(out.shape), int(np.diff(starts)[self._classes].sum())
        # A sum's rounding, over what the bound leaves of the relative error.
        rounding = 2.0**-53 / (7e-6 if shortcut.single else 6e-13)
        least = shortcut.apart * (0.03 if shortcut.single and shortcut.cancels else 32 * rounding)
        unsure = jobs.run(
            Overlaps(shortcut),
            len(out),
            out.shape[1] + 2 * meetings / len(out),
            out,
            doubts,
            *self._entries,
            p.starts - p.starts[0],
            self._classes,
            *self._packed(False, stored / totals.take(rows), alone),
            starts,
            rows,
            parameters=[measure.settings.parameters[FACTOR], least or 0.5, rounding, diagonal],
            scratch_bytes=8 * (out.shape[1] + WIDTH),
        )
        return unsure and measure.fill(measure.sides(p, q), p.classes, out, doubts)
