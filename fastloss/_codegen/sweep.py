"""The hot loop: one pass over the classes of a group of rows.

What a vector holds is chosen at run time (see `Header`), and all ways share one copy of the
formula. A block is read for its peak, then summed from the cache while the next block is
prefetched.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from . import bundles
from .abi import Header
from .args import KernelArgs
from .formula import CAREFUL_RUN, Named, Reducer, peak_key
from .refs import Block, Ref, Tile
from .simd import masked
from .simd.control import Variable, block, each_bit, loop, repeat, when
from .simd.lanes import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Kind,
    Lanes,
    constant,
    iota,
    maximum,
    minimum,
    now,
    rebinding,
    where,
)
from .simd.storage import Largest
from .state import Record, State

_RUN = 16  # Terms that one accumulator adds before it is emptied, which bounds its rounding error.


class _Step:
    """The formula's view of one vector."""

    def __init__(self, state: State, values: Named, peaks: Named, index: Lanes) -> None:
        self._state, self._values, self._peaks, self.index = state, values, peaks, index
        self.terms: dict[str, tuple[Lanes, Lanes | None, Lanes | None]] = {}
        self.lows: dict[str, tuple[Lanes, Lanes | None]] = {}
        self.writes: dict[str, Lanes] = {}

    def __getitem__(self, operand: str) -> Lanes:
        return self._values[operand]

    def peak(self, operand: str) -> Lanes:
        return self._peaks[operand]

    def add(self, key: str, a: Lanes, b: Lanes | None = None, only: Lanes | None = None) -> None:
        self.terms[self._new(key)] = a, b, only

    def least(self, key: str, value: Lanes, only: Lanes | None = None) -> None:
        self.lows[self._new(key)] = value, only

    def write(self, operand: str, value: Lanes) -> None:
        self.writes[self._new(operand)] = value

    def _new(self, key: str) -> str:
        if key in self.terms or key in self.lows or key in self.writes:
            raise ValueError(f"{key!r} gets two values in one step: give each a key of its own")
        return key

    def visit(self) -> _Step:
        for reducer in self._state.reducers:
            reducer.visit(self)
        return self

    def accumulate(self, into: Mapping[str, Variable]) -> None:
        for key, (a, b, only) in self.terms.items():
            into[key].set(masked.add(into[key].get(), a, b, only))
        for key, (value, only) in self.lows.items():
            into[key].set(masked.least(into[key].get(), value, only))


class Sweep:
    def __init__(
        self,
        args: KernelArgs,
        refs: Mapping[str, Ref],
        reducers: Sequence[Reducer],
        real: Kind,
        present: Lanes,
        again: bool,
    ) -> None:
        self._again = again
        self._careful = {key for reducer in reducers for key in reducer.cancelling if real != F64}
        self._args, self._refs, self._real, self._present = args, refs, real, present
        self._width, self._began = args.spec.width, now()
        reads = [entry for reducer in reducers for entry in reducer.reads.items()]
        self._masked = any(padding is None for _, padding in reads)
        self._reads = {name: math.nan for name, _ in reads}
        self._reads |= {name: padding for name, padding in reads if padding is not None}
        self.state = state = State(reducers, self._width)
        with when(constant(0, BOOL)):  # A rehearsal, to learn the keys. LLVM deletes it.
            blank = dict.fromkeys(self._reads, self._full(0))
            seen = _Step(state, blank, blank, self._full(0)).visit()
        state.sums = [*seen.terms, *(key for reducer in reducers for key in reducer.carries)]
        state.minima, self._writes = list(seen.lows), list(seen.writes)

    def _full(self, number: float) -> Lanes:
        return constant(number, self._real, self._width)

    def run(self, rows: Lanes, first: Lanes, stop: Lanes, kind: Kind) -> Named:
        """Sum classes `first` to `stop` of the `rows` that are set, into vectors of `kind`."""
        along, state = self._args.along, self.state
        results = {
            key: Variable.of(constant(initial, kind, self._width))
            for key, initial in state.initial.items()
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
        if key in self.state.sums + self.state.minima:
            lanes = lanes.to(F64) if key in self._careful else lanes
            return lanes.fold(lambda a, b: self.state.combine(key, a, b))
        return lanes.lane(constant(0, I64))

    def _blocks(self, row: Lanes, rows: Lanes, first: Lanes, stop: Lanes, kind: Kind) -> Named:
        args, state, size = self._args, self.state, self._args[Header.BLOCK_CLASSES]
        peaks = {name: Variable.of(self._full(floor)) for name, floor in state.peaks.items()}
        results = {key: Variable(kind, self._width) for key in state.initial}
        total, latest, lost = (Record.on_stack(state) for _ in range(3))
        with block() as end:
            with loop(first, stop, size) as start:
                found = self._block(
                    row, rows, Block(args, start, minimum(size, stop - start)), peaks
                )
                with when((stop - first <= size) & ~args.packed):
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
            with when(args.packed):
                total.unpack(args[Header.BUNDLE], args[Header.PITCH])
            for key, value in total.load().items():
                results[key].set(value.to(kind))
        return {key: result.get() for key, result in results.items()}

    def _block(self, row: Lanes, rows: Lanes, part: Block, peaks: Mapping[str, Variable]) -> Named:
        along, state, width = self._args.along, self.state, self._width
        # Reading idle rows too is faster than skipping them, but they must not be written.
        masks = dict.fromkeys(self._reads, self._present) | dict.fromkeys(self._writes, rows)
        tiles = {name: Tile(self._refs[name], row, part, masks[name]) for name in masks}
        for name, padding in self._reads.items():
            tiles[name].move(padding)
        steps = part.steps
        self._raise_peaks(peaks, tiles, steps)
        settled = {name: peak.get() for name, peak in peaks.items()}

        def for_this_row(value: Lanes) -> Lanes:
            return where(along, value.lane(row).spread(width), value)

        sums = {key: Variable.of(self._full(0)) for key in state.sums}
        kept = {
            key: Variable.of(self._full(state.initial[key])) for key in state.sums + state.minima
        }
        # Half a lane keeps the quotient clear of whole numbers, however it rounds.
        bundle, lanes = self._args[Header.BUNDLE].to(F32), iota(I32, width).to(F32) + 0.5
        index = Variable.of((lanes * (1 / bundle)).to(I32).to(self._real) + part.start)
        stride = (self._args[Header.PITCH].to(F32) / bundle).to(self._real)
        length = CAREFUL_RUN if self._careful else _RUN
        # A vector that must be masked is a run by itself, which keeps the mask out of the loop.
        whole = part.whole if self._masked else steps
        position = Variable.of(constant(0, I64))
        with repeat(lambda: position.get() < steps):
            run, before = position.get(), {key: value.get() for key, value in kept.items()}
            stop = minimum(run + length, whole)
            stop = where(run < whole, stop, steps) if self._masked else stop
            position.set(stop if self._masked else run + length)
            with loop(run, stop) as step:
                for tile in tiles.values():
                    tile.prefetch(step, self._again)
                values = {name: tiles[name].load(step, self._real) for name in self._reads}
                with rebinding(self._began, for_this_row):
                    at = _Step(state, values, settled, index.get()).visit()
                    at.accumulate(kept)
                    for name, value in at.writes.items():
                        tiles[name].store(step, value)
                index.set(index.get() + stride)
            if self._masked:
                with when(run >= whole):
                    inside = part.tail.unpacked(width)
                    for key, variable in kept.items():
                        variable.set(where(inside, variable.get(), before[key]))
            # A careful last run is added after the loop, which spares short rows the care.
            # The hint has LLVM spill the totals, and not the run's sums.
            with when(position.get() < steps, likely=False) if self._careful else nullcontext():
                for key, total in sums.items():
                    old, latest = total.get(), kept[key].get()
                    total.set(new := old + latest)
                    # What this addition lost begins the next run (Kahan).
                    kept[key].set(latest - (new - old) if key in self._careful else 0)
        for key, total in sums.items() if self._careful else ():
            total.set(total.get() + kept[key].get())
        for name in self._writes:
            tiles[name].move()
        found = {key: variable.get() for key, variable in (kept | sums).items()}
        return found | {peak_key(name): peak for name, peak in settled.items()}

    def _raise_peaks(
        self, peaks: Mapping[str, Variable], tiles: Mapping[str, Tile], steps: Lanes
    ) -> None:
        if not peaks:
            return
        args, refs = self._args, self._refs
        found = {name: Largest(refs[name].held, peak.get()) for name, peak in peaks.items()}
        with loop(0, steps, 2) as step:
            for name, largest in found.items():
                largest.include(
                    *(tiles[name].held(s) for s in (step, minimum(step + 1, steps - 1)))
                )
        for name, peak in peaks.items():
            peak.set(found[name].get())
        with when(args.along):
            for peak in peaks.values():
                peak.set(peak.get().fold(maximum))
        with when(args.packed, likely=False):
            for peak in peaks.values():
                peak.set(
                    bundles.combined(peak.get(), args[Header.BUNDLE], args[Header.PITCH], maximum)
                )
