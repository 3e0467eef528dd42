"""A sweep's sums in float64, and how those of blocks and segments are merged."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from .._formulas.interface import Named, Part, peak_key
from .._simd.control import loop, when
from .._simd.lanes import F64, Lanes, constant, minimum, where
from .._simd.memory import Address
from .frame import MOST_SUMS

_SLICE = 8  # Lanes that are rebased at a time, which keeps that seldom-run code short.


class Ledger:
    """Which sums, minima and peaks a sweep keeps."""

    def __init__(self, parts: Sequence[Part], width: int) -> None:
        self.parts, self.width = parts, width
        self.peaks = {name: floor for part in parts for name, floor in part.peaks.items()}
        self.sums: list[str] = []
        self.minima: list[str] = []

    @property
    def initial(self) -> dict[str, float]:
        peaks = {peak_key(name): floor for name, floor in self.peaks.items()}
        return dict.fromkeys(self.sums, 0.0) | dict.fromkeys(self.minima, math.inf) | peaks

    def combine(self, key: str, a: Lanes, b: Lanes) -> Lanes:
        return a + b if key in self.sums else minimum(a, b)


def record_bytes(width: int) -> int:
    return MOST_SUMS * width * 8


class Record:
    """A ledger's values in memory, each a vector of float64."""

    def __init__(self, ledger: Ledger, address: Address) -> None:
        self._ledger, self._address = ledger, address
        self._offsets = {key: n * ledger.width * 8 for n, key in enumerate(ledger.initial)}
        assert len(self._offsets) <= MOST_SUMS

    @classmethod
    def on_stack(cls, ledger: Ledger) -> "Record":
        return cls(ledger, Address.on_stack(len(ledger.initial) * ledger.width * 8))

    def load(self, first: Lanes | int = 0, width: int | None = None) -> dict[str, Lanes]:
        return {
            key: (self._address + (first * 8 + offset)).load(F64, width or self._ledger.width)
            for key, offset in self._offsets.items()
        }

    def store(self, values: Mapping[str, Lanes], first: Lanes | int = 0) -> None:
        for key, value in values.items():
            (self._address + (first * 8 + self._offsets[key])).store(value.to(F64))

    def clear(self) -> None:
        initial = self._ledger.initial
        self.store({key: constant(initial[key], F64, self._ledger.width) for key in initial})

    def peaks(self, values: Named) -> dict[str, Lanes]:
        return {name: values[peak_key(name)] for name in self._ledger.peaks}

    def rebase(self, onto: "Record", lost: "Record | None" = None) -> None:
        """Restate the sums for the peaks of another record, which are no lower."""
        if not self._ledger.peaks:
            return
        with loop(0, self._ledger.width, _SLICE) as first:
            sums = self.load(first, _SLICE)
            old, new = self.peaks(sums), self.peaks(onto.load(first, _SLICE))
            with when(reduce(or_, (new[name] > old[name] for name in old)).any()):
                for part in self._ledger.parts:
                    self.store(part.rebase(sums, old, new), first)
                self.store({peak_key(name): peak for name, peak in new.items()}, first)
                if lost:
                    lost.store(dict.fromkeys(self._ledger.sums, constant(0, F64, _SLICE)), first)

    def add(self, other: "Record", lost: "Record | None" = None) -> None:
        """Take in a record that has the same peaks. `lost` carries rounding errors (Kahan)."""
        ledger = self._ledger
        with loop(0, ledger.width, _SLICE) as first:
            mine, theirs = self.load(first, _SLICE), other.load(first, _SLICE)
            if lost:
                errors = lost.load(first, _SLICE)
                for key in ledger.sums:
                    theirs[key] += errors[key]
                    error = theirs[key] - ((mine[key] + theirs[key]) - mine[key])
                    lost.store({key: where(abs(error) < math.inf, error, 0)}, first)
            keys = ledger.sums + ledger.minima
            self.store({key: ledger.combine(key, mine[key], theirs[key]) for key in keys}, first)
