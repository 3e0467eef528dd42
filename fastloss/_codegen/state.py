"""A sweep's sums in float64, and how those of blocks and segments are merged."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import or_

from . import bundles
from .formula import Named, Reducer, peak_key
from .simd.control import loop, when
from .simd.lanes import BOOL, F64, I64, Kind, Lanes, constant, minimum, where
from .simd.memory import Address
from .step import VisitedStep

_SLICE = 8  # Lanes that are rebased at a time, which keeps that seldom-run code short.


class State:
    """Which sums, minima and peaks a sweep keeps."""

    def __init__(self, reducers: Sequence[Reducer], real: Kind, width: int) -> None:
        self.reducers, self.width = reducers, width
        self.peaks = {name: floor for reducer in reducers for name, floor in reducer.peaks.items()}
        self.careful = {key for reducer in reducers for key in reducer.cancelling if real != F64}
        reads = [entry for reducer in reducers for entry in reducer.reads.items()]
        self.masked = any(padding is None for _, padding in reads)
        self.paddings = {name: math.nan for name, _ in reads}
        self.paddings |= {name: padding for name, padding in reads if padding is not None}
        with when(constant(0, BOOL)):  # A rehearsal, to learn the keys. LLVM deletes it.
            blank = dict.fromkeys(self.paddings, zeros := constant(0, real, width))
            seen = VisitedStep(reducers, blank, blank, zeros)
        self.sums = [*seen.terms, *(key for reducer in reducers for key in reducer.carries)]
        self.minima, self.writes = list(seen.lows), list(seen.writes)
        self.summed = self.sums + self.minima

    @property
    def initial(self) -> dict[str, float]:
        peaks = {peak_key(name): floor for name, floor in self.peaks.items()}
        return dict.fromkeys(self.sums, 0.0) | dict.fromkeys(self.minima, math.inf) | peaks

    @property
    def bytes(self) -> int:
        return len(self.initial) * self.width * 8

    def combine(self, key: str, a: Lanes, b: Lanes) -> Lanes:
        return a + b if key in self.sums else minimum(a, b)

    def fold(self, key: str, lanes: Lanes) -> Lanes:
        """One row's value, from all its lanes. They have one peak already."""
        if key not in self.summed:
            return lanes.lane(constant(0, I64))
        return (lanes.to(F64) if key in self.careful else lanes).fold(partial(self.combine, key))


class Record:
    """A state's values in memory, each a vector of float64."""

    def __init__(self, state: State, address: Address) -> None:
        self._state, self._address = state, address
        self._offsets = {key: n * state.width * 8 for n, key in enumerate(state.initial)}

    @classmethod
    def on_stack(cls, state: State) -> Record:
        return cls(state, Address.on_stack(state.bytes))

    def load(self, first: Lanes | int = 0, width: int | None = None) -> dict[str, Lanes]:
        return {
            key: (self._address + (first * 8 + offset)).load(F64, width or self._state.width)
            for key, offset in self._offsets.items()
        }

    def store(self, values: Mapping[str, Lanes], first: Lanes | int = 0) -> None:
        for key, value in values.items():
            (self._address + (first * 8 + self._offsets[key])).store(value.to(F64))

    def clear(self) -> None:
        initial = self._state.initial
        self.store({key: constant(initial[key], F64, self._state.width) for key in initial})

    def peaks(self, values: Named) -> dict[str, Lanes]:
        return {name: values[peak_key(name)] for name in self._state.peaks}

    def unpack(self, bundle: Lanes, pitch: Lanes) -> None:
        """Combine the lanes that each row has in a packed vector. They have one peak already."""
        state, size = self._state, self._state.width * 8
        for keys in filter(None, (state.sums, state.minima)):
            with loop(0, len(keys)) as number:
                place = self._address + (number * size + self._offsets[keys[0]])
                lanes, combine = place.load(F64, state.width), partial(state.combine, keys[0])
                place.store(bundles.combined(lanes, bundle, pitch, combine))

    def rebase(self, onto: Record, lost: Record | None = None) -> None:
        """Restate the sums for the peaks of another record, which are no lower."""
        if not self._state.peaks:
            return
        with loop(0, self._state.width, _SLICE) as first:
            sums = self.load(first, _SLICE)
            old, new = self.peaks(sums), self.peaks(onto.load(first, _SLICE))
            with when(reduce(or_, (new[name] > old[name] for name in old)).any()):
                for reducer in self._state.reducers:
                    self.store(reducer.rebase(sums, old, new), first)
                self.store({peak_key(name): peak for name, peak in new.items()}, first)
                if lost:
                    lost.store(dict.fromkeys(self._state.sums, constant(0, F64, _SLICE)), first)

    def add(self, other: Record, lost: Record | None = None) -> None:
        """Take in a record that has the same peaks. `lost` carries rounding errors (Kahan)."""
        state = self._state
        with loop(0, state.width, _SLICE) as first:
            mine, theirs = self.load(first, _SLICE), other.load(first, _SLICE)
            if lost:
                errors = lost.load(first, _SLICE)
                for key in state.sums:
                    theirs[key] += errors[key]
                    error = theirs[key] - ((mine[key] + theirs[key]) - mine[key])
                    lost.store({key: where(abs(error) < math.inf, error, 0)}, first)
            keys = state.summed
            self.store({key: state.combine(key, mine[key], theirs[key]) for key in keys}, first)
