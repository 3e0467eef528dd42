"""Share a huge row among threads, whatever its formula.

The formula is replayed in stages. At stage k, the sweeps before k are looked up, and sweep k sums
one segment and ends the task. One more replay merges the segments, and runs on to the next sweep.
"""

from .._formulas.interface import Named, peak_key
from .._simd.control import Exit, Variable, block, loop, when
from .._simd.lanes import I64, Kind, Lanes, constant, maximum, minimum
from .frame import MOST_SWEEPS, Board, Plan, Status
from .operands import Directions
from .sums import Record, record_bytes
from .sweep import Sweep


def records_needed(groups: int, segments: int) -> int:
    return groups * (MOST_SWEEPS + segments)


class Replay:
    def __init__(
        self, directions: Directions, group: Lanes, segment: Lanes, end: Exit, status: Variable
    ) -> None:
        self._directions, self._group, self._segment = directions, group, segment
        self._end, self._status = end, status
        self._sweeps = Variable.of(constant(0, I64))
        self._split = directions[Plan.SEGMENTS] > 1
        self._merging = directions.posted(Board.MERGING) > 0

    def finish(self) -> None:
        """Go on only if this task is the one that reports the group's results."""
        self._end.leave_if(self._split & ~self._merging)

    def _record(self, sweep: Sweep, number: Lanes) -> Record:
        directions = self._directions
        place = self._group * (directions[Plan.SEGMENTS] + MOST_SWEEPS) + number
        offset = directions[Plan.PARTIALS] + place * record_bytes(sweep.ledger.width)
        return Record(sweep.ledger, directions.board + offset)

    def run(self, sweep: Sweep, rows: Lanes, kind: Kind) -> Named:
        directions, number = self._directions, self._sweeps.get()
        self._sweeps.set(number + 1)
        stage = directions.posted(Board.STAGE).to(I64)
        results = {key: Variable(kind, rows.width) for key in sweep.ledger.initial}
        with block() as done:
            with when(self._split & (self._merging | (number < stage)), likely=False):
                with when(number > stage):
                    self._status.set(self._status.get() | Status.SWEEPS_LEFT)
                    self._end.leave()
                merged = self._record(sweep, number)
                with when(number.equals(stage)):
                    self._merge(sweep, merged)
                for key, value in merged.load().items():
                    results[key].set(value.to(kind))
                done.leave()
            size = directions[Plan.SEGMENT_CLASSES]
            first = self._segment * size
            found = sweep.run(rows, first, minimum(first + size, directions[Plan.CLASSES]), kind)
            with when(self._split, likely=False):
                self._record(sweep, self._segment + MOST_SWEEPS).store(found)
                self._end.leave()
            for key, value in found.items():
                results[key].set(value)
        return {key: result.get() for key, result in results.items()}

    def _merge(self, sweep: Sweep, merged: Record) -> None:
        stop = self._directions[Plan.SEGMENTS] + MOST_SWEEPS
        merged.clear()
        with loop(MOST_SWEEPS, stop) as number:
            mine, theirs = merged.load(), self._record(sweep, number).load()
            keys = map(peak_key, sweep.ledger.peaks)
            merged.store({key: maximum(theirs[key], mine[key]) for key in keys})
        with loop(MOST_SWEEPS, stop) as number:
            part = self._record(sweep, number)
            part.rebase(merged)
            merged.add(part)
