"""A row as a few listed classes and one bucket for its *tail*, and a gradient's way back.

The tail is summed with the listed classes struck out, so it keeps its digits however small it is.
A coarse row has the listed classes, then the tail, and is padded to `padded` numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import auto
from operator import add

from ..abi import Index
from ..simd.control import Variable, loop, when
from ..simd.elementary import exp, exp_and_expm1, exp_floor, log
from ..simd.lanes import F64, Kind, Lanes, constant, limits, maximum, minimum, where
from ..simd.memory import Address
from . import listing
from .listing import Listing
from .scan import Routine, Row, width_of

_WIDTH = 8  # Of a coarse row's vectors.
_RUN = 16  # Terms that are added before they go into float64.
_TAIL_ERROR = 2e-6  # In float32: 20 roundings of exp and its argument, and those of a run.
# A leftover that servers' float32 log-probabilities give a row without a tail, in any dtype.
_SERVED_ROUNDING = 1e-5
_LEAST_MASS = 1e-12  # Of the listed classes. Raw logits far below 0 have less, but no true top.


class Parameter(Index):
    INVERSE_TEMPERATURE = auto()
    TOLERANCE = auto()  # How far from 1 a row of masses may sum.
    ROUNDING = auto()  # Of the reference's listed mass,
    EXCESS = auto()  # and how far above 1 that may be.
    KEEPS_TAIL = auto()


def padded[N: (int, Lanes)](listed: N) -> N:
    return (listed // _WIDTH + 1) * _WIDTH


def record_length[N: (int, Lanes)](listed: N) -> N:
    """The model's coarse row, the reference's, and the peak and the sum of the model's tail."""
    return padded(listed) * 2 + 2


def _log(x: Lanes) -> Lanes:
    return where(x > 0, log(x), -math.inf)


class _Coarse:
    def __init__(self, row: Row, table: int, side: int = 0) -> None:
        self._length = padded(row.listed)
        self._start = row.table(table, record_length(row.listed)) + self._length * (side * 8)
        self.tail = self[row.listed]

    def __getitem__(self, place: Lanes | int) -> Address:
        return self._start + place * 8

    def fill(self, value: float) -> None:
        with loop(0, self._length, _WIDTH) as place:
            self[place].store(constant(value, F64, _WIDTH))

    def update(self, change: Callable[[Lanes], Lanes]) -> None:
        with loop(0, self._length, _WIDTH) as place:
            self[place].store(change(self[place].load(F64, _WIDTH)))

    def reduce(
        self,
        term: Callable[..., Lanes],
        *others: _Coarse,
        combine: Callable[[Lanes, Lanes], Lanes] = add,
        initial: float = 0,
    ) -> Lanes:
        found = Variable.of(constant(initial, F64, _WIDTH))
        with loop(0, self._length, _WIDTH) as place:
            values = (side[place].load(F64, _WIDTH) for side in (self, *others))
            found.set(combine(term(*values), found.get()))
        return found.get().fold(combine)


@dataclass(frozen=True)
class _Coarsening(Routine):
    logits: bool

    def scratch_bytes(self, classes: int, listed: int) -> int:
        return listing.scratch_bytes(classes, listed)


@dataclass(frozen=True)
class Coarsen(_Coarsening):
    """Table 1 receives the records. Table 2 has the reference's listed log-probabilities.

    Logits stay logits, and masses stay masses. An invalid side gets a tail of NaN.
    """

    def __call__(self, row: Row) -> None:
        listed, q, p = Listing(row), _Coarse(row, 1), _Coarse(row, 1, 1)
        share = Variable.of(self._model(row, listed, q, self.real, checks=True))
        leftover, sound = self._reference(row, listed, p)
        keeps = row.parameter(Parameter.KEEPS_TAIL) > 0
        sound &= ~keeps | (leftover <= 1 - _LEAST_MASS)
        if self.single and self.logits:
            p.tail.store(_log(leftover))
            with when(keeps & self._needs_float64(p, q, leftover, share.get()), likely=False):
                share.set(self._model(row, listed, q, F64, checks=False))
        # A leftover that may be all rounding is no evidence of mass where the model has less.
        rounding = row.parameter(Parameter.ROUNDING)
        rounding = where(share.get() > 0, rounding, maximum(rounding, _SERVED_ROUNDING))
        has_tail = listed.count.get() < row.classes
        rounding = where(has_tail, rounding, row.parameter(Parameter.EXCESS))
        leftover = where(leftover <= rounding, minimum(leftover, share.get()), leftover)
        p.tail.store(where(sound, _log(where(keeps, leftover, 0)), math.nan))
        with when(~keeps & (share.get() >= 0)):
            q.tail.store(constant(-math.inf if self.logits else 0, F64))

    def _model(self, row: Row, listed: Listing, q: _Coarse, real: Kind, checks: bool) -> Lanes:
        """Write its coarse row, and return the tail's probability."""
        q.fill(-math.inf if self.logits else 0)
        peak, total = self._tail(row, listed, q, real, checks)
        for place, value in enumerate((peak, total)):
            q[padded(row.listed) * 2 + place].store(value)
        if self.logits:
            scale = row.parameter(Parameter.INVERSE_TEMPERATURE)
            top = maximum(q.reduce(lambda z: z, combine=maximum, initial=-math.inf), peak)
            q.update(lambda z: (z - top) * scale)
            tail = where(total.equals(0), -math.inf, (peak - top) * scale + log(total) + total * 0)
            q.tail.store(tail)
            whole, total = q.reduce(exp), exp(tail)
            sound = whole > 0
        else:
            q.tail.store(total)
            whole = q.reduce(lambda x: where(x >= 0, x, math.nan))
            sound = (whole > 0) & (whole < math.inf)
            sound &= abs(whole - 1) <= row.parameter(Parameter.TOLERANCE)
        with when(~sound, likely=False):
            q.tail.store(constant(math.nan, F64))
        return where(sound, total / whole, math.nan)

    def _tail(
        self, row: Row, listed: Listing, q: _Coarse, real: Kind, checks: bool
    ) -> tuple[Lanes, Lanes]:
        """Its peak, and its mass, which for logits is relative to the peak's."""
        absent, width = -math.inf if self.logits else 0, width_of(real)
        scale = row.parameter(Parameter.INVERSE_TEMPERATURE)
        peak = Variable.of(constant(float(limits(real).min), real))
        total = Variable.of(constant(0, F64, width)).evict()
        with row.blocks(real, absent) as piece:
            with listed.within(piece, checks) as (place, element):
                q[place].store(element.load(real).to(F64))
                element.store(constant(absent, real))
            if self.logits:
                highest = Variable.of(peak.get().spread(width))
                with loop(0, piece.steps) as step:
                    highest.set(maximum(piece.load(step), highest.get()))
                old, new = peak.get().to(F64), highest.get().fold(maximum)
                with when(new > peak.get()):
                    total.set(total.get() * exp((old - new.to(F64)) * scale))
                    peak.set(new)
            with loop(0, piece.steps, _RUN) as first:
                run = Variable.of(constant(0, real, width))
                with loop(first, minimum(first + _RUN, piece.steps)) as step:
                    piece.prefetch(step)
                    x = piece.load(step)
                    mass = (
                        exp((x - peak.get()) * scale) if self.logits else where(x >= 0, x, math.nan)
                    )
                    run.set(run.get() + mass)
                total.set(total.get() + run.get().to(F64))
        return peak.get().to(F64), total.get().fold(add)

    def _reference(self, row: Row, listed: Listing, p: _Coarse) -> tuple[Lanes, Lanes]:
        """Write its listed classes. Return the mass that they leave, and whether they are valid."""
        p.fill(-math.inf)
        given = row.table(2, row.listed)
        with loop(0, row.listed) as place, when(listed.index(place) >= 0):
            p[place].store((given + place * 8).load(F64))

        def term(logarithm: Lanes) -> Lanes:
            """A dominant class gives its mass minus 1, which keeps the digits of a tiny tail."""
            mass, less = exp_and_expm1(minimum(1, maximum(exp_floor(F64), logarithm)), tight=True)
            return where(logarithm > -0.5, less, mass)

        leftover = (1 - p.reduce(lambda x: (x > -0.5).to(F64))) - p.reduce(term)
        sound = p.reduce(lambda x: (x > -math.inf).to(F64)) > 0
        sound &= listed.sound.get() & (leftover >= -row.parameter(Parameter.EXCESS))
        return maximum(leftover, 0), sound

    def _needs_float64(self, p: _Coarse, q: _Coarse, leftover: Lanes, share: Lanes) -> Lanes:
        """Whether the tail's error may be half of what a divergence is allowed."""
        gap = p.reduce(lambda a, b: where(a > -math.inf, exp(minimum(a, 1)) * (a - b), 0), q)
        mass = p.reduce(lambda a: exp(minimum(a, 1)))
        divergence = gap / mass + log(q.reduce(exp) / mass)
        error = (abs(share - leftover) + share * _TAIL_ERROR) * _TAIL_ERROR
        return error > divergence * 5e-6 + 5e-15


@dataclass(frozen=True)
class Spread(_Coarsening):
    """Table 1 has the records, and table 2 the gradient by the model's coarse row."""

    def __call__(self, row: Row) -> None:
        real, listed = self.real, Listing(row)
        slopes, ends = row.table(2, row.listed + 1), _Coarse(row, 1, 2)
        peak, total = (ends[place].load(F64) for place in (0, 1))
        scale = row.parameter(Parameter.INVERSE_TEMPERATURE)
        pull = (slopes + row.listed * 8).load(F64)
        pull = where(pull.equals(0), 0, pull * scale / total) if self.logits else pull
        with row.blocks(real, 0, copied=False) as piece:
            with loop(0, piece.steps) as step:
                piece.prefetch(step)
                x = piece.load(step)
                # A row that does not count may hold anything, and listed classes pass the peak.
                mass = exp(minimum((x - peak) * scale, 0)) if self.logits else x.like(1)
                piece.store(step, mass * pull)
            with listed.within(piece) as (place, element):
                element.store(((slopes + place * 8).load(F64) * scale).to(real))
            piece.write()
