"""The hot loop: one pass over the classes of a group of rows.

What a vector holds is chosen at run time (see `Header`), and all ways share one copy of the
formula. A block is read for its peak, then summed from the cache while the next block is
prefetched.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial

from . import bundles
from .abi import Header
from .args import KernelArgs
from .formula import CAREFUL_RUN, RUN, Named, Reducer, peak_key
from .refs import Block, Ref, Tile
from .simd.control import Variable, block, each_bit, loop, repeat, retrying, when
from .simd.lanes import (
    F32,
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
from .simd.stages import Stages
from .simd.storage import Largest
from .state import Record, State
from .step import StagedStep, VisitedStep


class Sweep:
    def __init__(
        self,
        args: KernelArgs,
        refs: Mapping[str, Ref],
        reducers: Sequence[Reducer],
        real: Kind,
        present: Lanes,
        again: bool,
        fission: bool,
    ) -> None:
        self._again, self._fission = again, fission
        self._args, self._refs, self._real, self._present = args, refs, real, present
        self._width, self._began = args.spec.width, now()
        self.state = state = State(reducers, real, self._width)
        self._careful, self._masked = state.careful, state.masked
        self._reads, self._writes = state.paddings, state.writes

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
                        result.set(where(this_row, state.fold(key, found[key]), result.get()))
                    end.leave()
                for key, result in results.items():
                    result.set(found[key])
        return {key: result.get() for key, result in results.items()}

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
        state, width = self.state, self._width
        # Reading idle rows too is faster than skipping them, but they must not be written.
        masks = dict.fromkeys(self._reads, self._present) | dict.fromkeys(self._writes, rows)
        tiles = {
            name: Tile(self._refs[name], row, part, lanes, self._masked)
            for name, lanes in masks.items()
        }
        for name, padding in self._reads.items():
            tiles[name].move(padding)
        steps = part.steps
        self._raise_peaks(peaks, tiles, steps)
        settled = {name: peak.get() for name, peak in peaks.items()}

        sums = {key: Variable.of(self._full(0)) for key in state.sums}
        kept = {key: Variable.of(self._full(state.initial[key])) for key in state.summed}
        length = CAREFUL_RUN if self._careful else RUN
        step = self._step(row, part, tiles, settled, length)
        # A vector that must be masked is a run by itself, which keeps the mask out of the loop.
        whole = part.whole if self._masked else steps
        position = Variable.of(constant(0, I64))
        with repeat(lambda: position.get() < steps):
            run, before = position.get(), {key: value.get() for key, value in kept.items()}
            stop = minimum(run + length, whole)
            stop = where(run < whole, stop, steps) if self._masked else stop
            position.set(stop if self._masked else run + length)
            if self._masked or step.is_one_loop:
                self._in_turns(step, run, stop, part, tiles, kept)
            else:  # A last vector on its own would wait for every stage.
                step.run(run, stop, tiles, kept, self._again)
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

    def _in_turns(
        self,
        step: StagedStep,
        first: Lanes,
        stop: Lanes,
        part: Block,
        tiles: Mapping[str, Tile],
        into: Mapping[str, Variable],
    ) -> None:
        """The vectors that may lie in place, and then any others."""
        position = Variable.of(first)
        with retrying() as again:
            start = position.get()
            position.set(end := where(start < part.inside, minimum(part.inside, stop), stop))
            for tile in tiles.values():
                tile.settle(start)
            step.run(start, end, tiles, into, self._again)
            again(end < stop)

    def _step(
        self, row: Lanes, part: Block, tiles: Mapping[str, Tile], peaks: Named, length: int
    ) -> StagedStep:
        args, real, width = self._args, self._real, self._width

        def for_this_row(value: Lanes) -> Lanes:
            return where(args.along, value.lane(row).spread(width), value)

        # Half a lane keeps the quotient clear of whole numbers, however it rounds.
        bundle, lanes = args[Header.BUNDLE].to(F32), iota(I32, width).to(F32) + 0.5
        first = (lanes * (1 / bundle)).to(I32).to(real) + part.start
        stride = args[Header.PITCH] // args[Header.BUNDLE]
        stages = Stages(I32 if real == F32 else I64, args.carried, length)
        index = stages.input(real, width, lambda step: first + step * stride)
        values = {
            name: stages.input(real, width, partial(tiles[name].load, real=real))
            for name in self._reads
        }
        with stages.recording(), rebinding(self._began, for_this_row):
            at = VisitedStep(self.state.reducers, values, peaks, index)
        return StagedStep(at, stages, self._fission)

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
