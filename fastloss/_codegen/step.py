"""One step of a sweep: what the reducers make of one vector of each operand."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from .formula import Named, Reducer
from .refs import Tile
from .simd import masked
from .simd.control import Variable, loop
from .simd.lanes import Lanes
from .simd.stages import Stages


class Update(NamedTuple):
    """Of a sum or a minimum: `apply` takes its old value, and then the `parts`."""

    apply: Callable[..., Lanes]
    parts: tuple[Lanes | None, ...]


def _fixed(*parts: Lanes | None) -> tuple[Lanes | None, ...]:
    """A row's own value is lined up with the step now, since it is used when the step is over."""
    return tuple(None if part is None else Lanes(part.ir) for part in parts)


class VisitedStep:
    """The `Step` that formulas see, with all that they have asked of it."""

    def __init__(
        self, reducers: Iterable[Reducer], values: Named, peaks: Named, index: Lanes
    ) -> None:
        self._values, self._peaks, self.index = values, peaks, index
        self.terms: dict[str, Update] = {}
        self.lows: dict[str, Update] = {}
        self.writes: dict[str, Lanes] = {}
        for reducer in reducers:
            reducer.visit(self)

    def __getitem__(self, operand: str) -> Lanes:
        return self._values[operand]

    def peak(self, operand: str) -> Lanes:
        return self._peaks[operand]

    def add(self, key: str, a: Lanes, b: Lanes | None = None, only: Lanes | None = None) -> None:
        self.terms[self._new(key)] = Update(masked.add, _fixed(a, b, only))

    def least(self, key: str, value: Lanes, only: Lanes | None = None) -> None:
        self.lows[self._new(key)] = Update(masked.least, _fixed(value, only))

    def write(self, operand: str, value: Lanes) -> None:
        self.writes[self._new(operand)] = Lanes(value.ir)

    def _new(self, key: str) -> str:
        if key in self.terms or key in self.lows or key in self.writes:
            raise ValueError(f"{key!r} gets two values in one step: give each a key of its own")
        return key


class StagedStep:
    """The same as code, which can be laid out in loops."""

    def __init__(self, at: VisitedStep, stages: Stages, fission: bool) -> None:
        self._stages, self._updates, self._writes = stages, at.terms | at.lows, at.writes
        used = [[x for x in update.parts if x is not None] for update in self._updates.values()]
        due, self._last = stages.cut(used, list(at.writes.values()), fission)
        self._due = dict(zip(self._updates, due, strict=True))

    @property
    def is_one_loop(self) -> bool:
        return not self._last

    def run(
        self,
        first: Lanes,
        stop: Lanes,
        tiles: Mapping[str, Tile],
        into: Mapping[str, Variable],
        again: bool,
    ) -> None:
        for stage in range(self._last + 1):
            own = list(tiles.values())[stage :: self._last + 1]
            prefetchers = [tile.prefetcher(first, again) for tile in own]
            with loop(first, stop) as step:
                for prefetch in prefetchers:
                    prefetch()
                get = self._stages.emit(stage, step, first)
                for key, (apply, parts) in self._updates.items():
                    if self._due[key] == stage:
                        found = (None if part is None else get(part) for part in parts)
                        into[key].set(apply(into[key].get(), *found))
                # Last, since an output may replace an input that a stage still reads.
                for name, value in self._writes.items() if stage == self._last else ():
                    tiles[name].store(step, get(value))
