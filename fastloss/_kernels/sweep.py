"""The hot loop: one pass over the classes of a group of rows.

Lanes run either along a row or across rows. The choice is made at run time, and both ways share one
copy of the formula. A block is read for its peak, then summed from the cache while the next block
is prefetched.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from .._formulas.interface import CAREFUL_RUN, Named, Part, peak_key
from .._simd.control import Variable, block, each_bit, loop, when
from .._simd.lanes import (
    BOOL,
    F64,
    I64,
    Kind,
    Lanes,
    constant,
    fma,
    iota,
    maximum,
    minimum,
    now,
    rebinding,
    where,
)
from .frame import Plan
from .operands import Directions, Port, Window
from .sums import Ledger, Record

_RUN = 16  # Terms that one accumulator adds before it is emptied, which bounds its rounding error.


class _Step:
    """The formula's view of one vector."""

    def __init__(self, ledger: Ledger, values: Named, peaks: Named, index: Lanes) -> None:
        self._ledger, self._values, self._peaks, self.index = ledger, values, peaks, index
        self.terms: dict[str, tuple[Lanes, Lanes | None, Lanes | None]] = {}
        self.lows: dict[str, tuple[Lanes, Lanes | None]] = {}
        self.writes: dict[str, Lanes] = {}

    def __getitem__(self, operand: str) -> Lanes:
        return self._values[operand]

    def peak(self, operand: str) -> Lanes:
        return self._peaks[operand]

    # Parts that keep one key compute the same thing, so it is counted once.
    def add(self, key: str, a: Lanes, b: Lanes | None = None, only: Lanes | None = None) -> None:
        self.terms[key] = a, b, only

    def least(self, key: str, value: Lanes, only: Lanes | None = None) -> None:
        self.lows[key] = value, only

    def write(self, operand: str, value: Lanes) -> None:
        self.writes[operand] = value

    def visit(self) -> "_Step":
        for part in self._ledger.parts:
            part.visit(self)
        return self

    def accumulate(self, into: Mapping[str, Variable]) -> None:
        for key, (a, b, only) in self.terms.items():
            old = into[key].get()
            new = old + a if b is None else fma(a, b, old)
            into[key].set(new if only is None else where(only, new, old))
        for key, (value, only) in self.lows.items():
            old = into[key].get()
            new = minimum(value, old)
            into[key].set(new if only is None else where(only, new, old))


class Sweep:
    def __init__(
        self,
        directions: Directions,
        ports: Mapping[str, Port],
        parts: Sequence[Part],
        real: Kind,
        present: Lanes,
        again: bool,
    ) -> None:
        self._again = again
        self._careful = {key for part in parts for key in part.cancelling if real != F64}
        self._directions, self._ports, self._real, self._present = directions, ports, real, present
        self._width, self._began = directions.spec.width, now()
        self._reads = {name: padding for part in parts for name, padding in part.reads.items()}
        self.ledger = ledger = Ledger(parts, self._width)
        with when(constant(0, BOOL)):  # A rehearsal, to learn the keys. LLVM deletes it.
            blank = dict.fromkeys(self._reads, self._full(0))
            seen = _Step(ledger, blank, blank, self._full(0)).visit()
        ledger.sums = [*seen.terms, *(key for part in parts for key in part.carries)]
        ledger.minima, self._writes = list(seen.lows), list(seen.writes)

    def _full(self, number: float) -> Lanes:
        return constant(number, self._real, self._width)

    def run(self, rows: Lanes, first: Lanes, stop: Lanes, kind: Kind) -> Named:
        """Sum classes `first` to `stop` of the `rows` that are set, into vectors of `kind`."""
        along, ledger = self._directions.along, self.ledger
        results = {
            key: Variable.of(constant(initial, kind, self._width))
            for key, initial in ledger.initial.items()
        }
        with each_bit(where(along, rows.packed(), rows.any().to(I64))) as row:
            found = self._blocks(row, rows, first, stop, kind)
            with block() as end:
                with when(along):
                    this_row = (1 << row).unpacked(self._width)
                    for key, result in results.items():
                        result.set(where(this_row, self._fold(key, found[key]), result.get()))
                    end.leave()
                for key, result in results.items():
                    result.set(found[key])
        return {key: result.get() for key, result in results.items()}

    def _fold(self, key: str, lanes: Lanes) -> Lanes:
        if key in self.ledger.sums + self.ledger.minima:
            lanes = lanes.to(F64) if key in self._careful else lanes
            return lanes.fold(lambda a, b: self.ledger.combine(key, a, b))
        return lanes.lane(constant(0, I64))

    def _blocks(self, row: Lanes, rows: Lanes, first: Lanes, stop: Lanes, kind: Kind) -> Named:
        ledger, size = self.ledger, self._directions[Plan.BLOCK_CLASSES]
        peaks = {name: Variable.of(self._full(floor)) for name, floor in ledger.peaks.items()}
        results = {key: Variable(kind, self._width) for key in ledger.initial}
        total, latest, lost = (Record.on_stack(ledger) for _ in range(3))
        with block() as end:
            with loop(first, stop, size) as start:
                found = self._block(row, rows, start, minimum(size, stop - start), peaks)
                with when(stop - first <= size):
                    for key, result in results.items():
                        result.set(found[key].to(kind))
                    end.leave()
                with when(start.equals(first)):
                    total.store(found)
                    lost.clear()
                with when(start > first):
                    latest.store(found)
                    total.rebase(latest, lost)
                    total.add(latest, lost)
            for key, value in total.load().items():
                results[key].set(value.to(kind))
        return {key: result.get() for key, result in results.items()}

    def _block(
        self, row: Lanes, rows: Lanes, start: Lanes, count: Lanes, peaks: Mapping[str, Variable]
    ) -> Named:
        along, ledger, width = self._directions.along, self.ledger, self._width
        # Reading idle rows too is faster than skipping them, but they must not be written.
        masks = dict.fromkeys(self._reads, self._present) | dict.fromkeys(self._writes, rows)
        windows = {
            name: Window(self._ports[name], row, start, count, masks[name]) for name in masks
        }
        for name, padding in self._reads.items():
            windows[name].move(padding)
        steps = where(along, (count + width - 1) // width, count)
        self._raise_peaks(peaks, windows, steps)
        settled = {name: peak.get() for name, peak in peaks.items()}

        def for_this_row(value: Lanes) -> Lanes:
            return where(along, value.lane(row).spread(width), value)

        sums = {key: Variable.of(self._full(0)) for key in ledger.sums}
        kept = {
            key: Variable.of(self._full(ledger.initial[key])) for key in ledger.sums + ledger.minima
        }
        index = Variable.of(where(along, iota(I64, width).to(self._real), 0) + start)
        length = CAREFUL_RUN if self._careful else _RUN
        with loop(0, steps, length) as run:
            with loop(run, minimum(run + length, steps)) as step:
                for window in windows.values():
                    window.prefetch(step, self._again)
                values = {name: windows[name].load(step).to(self._real) for name in self._reads}
                with rebinding(self._began, for_this_row):
                    at = _Step(ledger, values, settled, index.get()).visit()
                    at.accumulate(kept)
                    for name, value in at.writes.items():
                        windows[name].store(step, value)
                index.set(index.get() + where(along, width, 1))
            # A careful last run is added after the loop, which spares short rows the care.
            with when(run + length < steps) if self._careful else nullcontext():
                for key, total in sums.items():
                    old, part = total.get(), kept[key].get()
                    total.set(new := old + part)
                    # What this addition lost begins the next run (Kahan).
                    kept[key].set(part - (new - old) if key in self._careful else 0)
        for key, total in sums.items() if self._careful else ():
            total.set(total.get() + kept[key].get())
        for name in self._writes:
            windows[name].move()
        found = {key: variable.get() for key, variable in (kept | sums).items()}
        return found | {peak_key(name): peak for name, peak in settled.items()}

    def _raise_peaks(
        self, peaks: Mapping[str, Variable], windows: Mapping[str, Window], steps: Lanes
    ) -> None:
        if not peaks:
            return
        with loop(0, steps, 2) as step:
            for name, peak in peaks.items():
                pair = (windows[name].load(s) for s in (step, minimum(step + 1, steps - 1)))
                peak.set(maximum(maximum(*pair).to(self._real), peak.get()))
        with when(self._directions.along):
            for peak in peaks.values():
                peak.set(peak.get().fold(maximum))
