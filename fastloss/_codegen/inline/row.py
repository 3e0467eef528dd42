"""The `Rows` of a single row, which needs no plan: outside a sweep, all lanes hold its value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ..formula import CAREFUL_RUN, EACH_ELEMENT, RUN, Formula, Named, Outcome, Reducer, peak_key
from ..simd import target
from ..simd.control import Variable, block, loop, when
from ..simd.lanes import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Kind,
    Lanes,
    constant,
    iota,
    is_float,
    maximum,
    minimum,
    size_of,
    where,
)
from ..simd.memory import Address
from ..simd.stages import BUFFER_BYTES, Stages
from ..state import State
from ..step import StagedStep, VisitedStep


class Vector(NamedTuple):
    """A 1-D array."""

    start: Address
    kind: Kind
    length: Lanes
    stride: Lanes | None  # None if it is contiguous.

    def at(self, index: Lanes) -> Address:
        return self.start + index * (size_of(self.kind) if self.stride is None else self.stride)


class _Steps:
    """A vector's elements, a step at a time. The last step is padded."""

    def __init__(self, vector: Vector, width: int, padding: float) -> None:
        self._vector, self._width, self._whole = vector, width, vector.length // width
        kind, size, first = vector.kind, size_of(vector.kind), self._whole * width
        padding = padding if is_float(kind) else 0  # Integers are counts.
        self._tail = Address.on_stack(width * size)
        if vector.stride is None and target.has_masked_moves():
            inside = _inside(vector.length - first, kind, width)
            self._tail.store(where(inside, vector.at(first).load_masked(kind, inside), padding))
            return
        self._tail.store(constant(padding, kind, width))
        with loop(first, vector.length) as index:
            (self._tail + (index - first) * size).store(vector.at(index).load(kind))

    def load_whole(self, step: Lanes, real: Kind) -> Lanes:
        return self._load(step, real, constant(1, BOOL))

    def load(self, step: Lanes, real: Kind) -> Lanes:
        return self._load(step, real, step < self._whole)

    def _load(self, step: Lanes, real: Kind, whole: Lanes) -> Lanes:
        vector = self._vector
        place = self._tail.unless(whole, vector.at(step * self._width))
        if vector.stride is None:
            return place.load(vector.kind, self._width).to(real)
        stride = where(whole, vector.stride, size_of(vector.kind))
        return place.gather(vector.kind, stride, self._width).to(real)


def _inside(left: Lanes, real: Kind, width: int) -> Lanes:
    return iota(I32 if real == F32 else I64, width) < minimum(left, width)


@dataclass
class OneRow:
    vectors: Mapping[str, Vector]
    numbers: Named  # The parameters, and the operands that have one value a row.
    classes: Lanes
    real: Kind
    precise: bool = False
    sparse: bool = False  # Whether the vectors hold only some classes, and all others are 0.
    derivatives = ()

    def __post_init__(self) -> None:
        # A second register hides a short formula's latency, but pads a short row further.
        registers = 2 if len(self.vectors) == 1 else 1
        self._width = registers * target.register_bytes() // size_of(self.real)
        self.active = constant(1, BOOL, self._width)
        self._carried = Address.on_stack(BUFFER_BYTES)

    def parameter(self, name: str) -> Lanes:
        return self.numbers[name]

    def column(self, operand: str) -> Lanes:
        return self.numbers[operand].spread(self._width)

    def pick(self, operand: str, index: Lanes, only: Lanes) -> Lanes:
        vector, place = self.vectors[operand], first_lane(where(only, index, 0)).to(I64)
        return where(only, vector.at(place).load(vector.kind).to(self.real), 0)

    def sweep(self, *reducers: Reducer, wide: bool = False, only: Lanes | None = None) -> Named:
        """The peaks are found first, so no sum is ever rebased."""
        real, width = self.real, self._width
        state = State(reducers, real, width)
        sources = {n: _Steps(self.vectors[n], width, x) for n, x in state.paddings.items()}
        stored = next(iter(self.vectors.values())).length if self.sparse else self.classes
        steps = (stored + (width - 1)) // width
        peaks = self._peaks(state, sources, steps)
        totals = {key: Variable.of(constant(state.initial[key], F64)) for key in state.summed}
        lost = {key: Variable.of(constant(0, F64)) for key in state.sums if real == F64}
        length = CAREFUL_RUN if state.careful else RUN

        def take(kept: Mapping[str, Variable]) -> None:
            for key, total in totals.items():
                term, old = state.fold(key, kept[key].get()).to(F64), total.get()
                total.set(state.combine(key, old, term))
                if key in lost:  # What the addition rounded off, which is added at the end.
                    lost[key].set(lost[key].get() + (term - (total.get() - old)))

        staged = steps.like(0)
        if real == F64 and not self.precise:
            staged = stored // (RUN * width) * RUN
            with loop(0, staged, RUN * RUN) as first:
                take(
                    self._in_stages(
                        state, sources, peaks, first, minimum(first + RUN * RUN, staged)
                    )
                )
        with loop(staged, steps, length) as first:
            kept = self._fresh(state)
            with loop(first, minimum(first + length, steps)) as step:
                values = {name: source.load(step, real) for name, source in sources.items()}
                index = iota(I32, width).to(real) + step * width
                at = VisitedStep(reducers, values, peaks, index)
                inside = _inside(stored - step * width, real, width)
                for key, (apply, parts) in (at.terms | at.lows).items():
                    new = apply(old := kept[key].get(), *parts)
                    kept[key].set(where(inside, new, old) if state.masked else new)
            take(kept)
        found = {key: total.get() for key, total in totals.items()}
        with when(steps > length):
            for key, error in lost.items():
                totals[key].set(found[key] + where(abs(error.get()) < math.inf, error.get(), 0))
        if self.sparse and state.masked:  # Otherwise a 0 is padding, and adds nothing.
            with when(stored < self.classes):
                self._add_zeros(state, peaks, totals, (self.classes - stored).to(F64))
        found = {key: total.get() for key, total in totals.items()}
        found |= {peak_key(name): first_lane(peak) for name, peak in peaks.items()}
        return {key: x.to(F64 if wide else real).spread(width) for key, x in found.items()}

    def write(self, outcome: Outcome, into: Address, room: Lanes) -> None:
        """Each class's value. A last vector may pass the row's end, within `room` elements."""
        real, width = self.real, self._width
        sources = {n: _Steps(self.vectors[n], width, x or 0) for n, x in outcome.reads.items()}
        with loop(0, (self.classes + (width - 1)) // width) as step, block() as end:
            values = {name: source.load(step, real) for name, source in sources.items()}
            at = VisitedStep((), values, {}, iota(I32, width).to(real) + step * width)
            value, left = outcome.grads[EACH_ELEMENT](at, constant(1, real)), room - step * width
            place = into + step * (width * size_of(real))
            with when(left >= width, likely=True):
                place.store(value)
                end.leave()
            place.store_masked(value, _inside(left, real, width))

    def _fresh(self, state: State) -> dict[str, Variable]:
        full = partial(constant, kind=self.real, width=self._width)
        return {key: Variable.of(full(state.initial[key])) for key in state.summed}

    def _in_stages(
        self, state: State, sources: Mapping[str, _Steps], peaks: Named, start: Lanes, stop: Lanes
    ) -> dict[str, Variable]:
        """Some whole runs. Stages hide float64's long chains, but would slow a short row."""
        real, width, stages = self.real, self._width, Stages(I64, self._carried, RUN)
        index = stages.input(real, width, lambda step: iota(I32, width).to(real) + step * width)
        values = {
            name: stages.input(real, width, partial(source.load_whole, real=real))
            for name, source in sources.items()
        }
        with stages.recording():
            at = VisitedStep(state.reducers, values, peaks, index)
        step, sums = StagedStep(at, stages, fission=True), self._fresh(state)
        with loop(start, stop, RUN) as first:
            step.run(first, first + RUN, {}, kept := self._fresh(state), again=False)
            for key, total in sums.items():
                total.set(state.combine(key, total.get(), kept[key].get()))
        return sums

    def _add_zeros(
        self, state: State, peaks: Named, totals: Mapping[str, Variable], count: Lanes
    ) -> None:
        zeros = constant(0, self.real, self._width)
        at = VisitedStep(state.reducers, dict.fromkeys(state.paddings, zeros), peaks, zeros)
        for key, (apply, parts) in (at.terms | at.lows).items():
            term = first_lane(apply(zeros.like(state.initial[key]), *parts)).to(F64)
            term = term * count if key in at.terms else term
            totals[key].set(state.combine(key, totals[key].get(), term))

    def _peaks(self, state: State, sources: Mapping[str, _Steps], steps: Lanes) -> Named:
        full = partial(constant, kind=self.real, width=self._width)
        peaks = {name: Variable.of(full(floor)) for name, floor in state.peaks.items()}
        if peaks:
            with loop(0, steps) as step:
                for name, peak in peaks.items():
                    peak.set(maximum(sources[name].load(step, self.real), peak.get()))
        return {name: peak.get().fold(maximum).spread(self._width) for name, peak in peaks.items()}


def first_lane(value: Lanes) -> Lanes:
    return value if value.width == 1 else value.lane(constant(0, I32))


def evaluate(formula: Formula, row: OneRow, moderate: Lanes) -> Lanes:
    """The row's value in float64, or NaN if it is invalid. The fast trace needs `moderate`."""
    result = Variable(F64)
    with block() as end:
        with when(moderate, likely=True):
            outcome = formula(row)
            result.set(first_lane(outcome.value))
            with when(first_lane(outcome.good), likely=True):
                end.leave()
        outcome = formula(replace(row, real=F64, precise=True))
        result.set(first_lane(where(outcome.good, outcome.value, math.nan)))
    return result.get()
