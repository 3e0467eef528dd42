"""Share a huge row among threads, whatever its formula.

The formula is replayed in stages. At stage k, the sweeps before k are looked up, and sweep k sums
one segment and leaves. One more replay merges the segments, and runs on to the next sweep.
"""

from .abi import Header, Status, Workspace
from .args import KernelArgs
from .formula import Named, peak_key
from .simd.control import Exit, Variable, block, loop, when
from .simd.lanes import I64, Kind, Lanes, constant, maximum, minimum, where
from .simd.memory import Address
from .state import Record
from .sweep import Sweep


class SplitReduction:
    def __init__(
        self, args: KernelArgs, group: Lanes, segment: Lanes, end: Exit, status: Variable
    ) -> None:
        self._args, self._group, self._segment = args, group, segment
        self._end, self._status = end, status
        self._sweeps = Variable.of(constant(0, I64))
        self._split = args[Header.SPLIT] > 0
        self._merging = args.posted(Workspace.MERGING) > 0
        self._first = segment * args[Header.SEGMENT_CLASSES]
        self._stop = minimum(self._first + args[Header.SEGMENT_CLASSES], args.classes)

    @property
    def row_length(self) -> Lanes:
        """The elements that one result stands for."""
        args = self._args
        classes = where(self._split, args.classes, self._stop - self._first)
        return classes * where(args.along, args[Header.BUNDLE], 1)

    def finish(self) -> None:
        """Go on only if this task is the one that reports the group's results."""
        self._end.leave_if(self._split & ~self._merging)

    def _record(self, sweep: Sweep, number: Lanes) -> Record:
        args = self._args
        place = number * args.groups + self._group
        start = Address.at(args.posted(Workspace.RECORDS))
        return Record(sweep.state, start + place * args.posted(Workspace.RECORD_BYTES))

    def run(self, sweep: Sweep, rows: Lanes, kind: Kind) -> Named:
        args, number = self._args, self._sweeps.get()
        self._sweeps.set(number + 1)
        stage = args.posted(Workspace.STAGE)
        args.record_bytes = max(args.record_bytes, sweep.state.bytes)
        results = {key: Variable(kind, rows.width) for key in sweep.state.initial}
        with block() as done:
            with when(self._split & (self._merging | (number < stage)), likely=False):
                with when(number > stage):
                    self._status.set(self._status.get() | Status.SWEEPS_LEFT)
                    self._end.leave()
                merged = self._record(sweep, args.segments + number)
                with when(number.equals(stage)):
                    self._merge(sweep, merged)
                for key, value in merged.load().items():
                    results[key].set(value.to(kind))
                done.leave()
            found = sweep.run(rows, self._first, self._stop, kind)
            with when(self._split, likely=False):
                self._record(sweep, self._segment).store(found)
                self._end.leave()
            for key, value in found.items():
                results[key].set(value)
        return {key: result.get() for key, result in results.items()}

    def _merge(self, sweep: Sweep, merged: Record) -> None:
        stop = self._args.segments
        merged.clear()
        with loop(0, stop) as number:
            mine, theirs = merged.load(), self._record(sweep, number).load()
            keys = map(peak_key, sweep.state.peaks)
            merged.store({key: maximum(theirs[key], mine[key]) for key in keys})
        with loop(0, stop) as number:
            part = self._record(sweep, number)
            part.rebase(merged)
            merged.add(part)
