"""Rows of log-probabilities that are stored as scale·code + least.

Code 0, the *floor*, means "at most the least". Taken at its word it makes a row sum to more than 1,
so the classes on the floor share the mass that the others leave.
"""

import math
from dataclasses import dataclass
from operator import add

from ..simd.control import Variable, loop
from ..simd.elementary import exp, log
from ..simd.lanes import F32, F64, constant, fma, maximum, minimum, where
from .scan import Routine, Row, width_of

# How far below the least a class on the floor may be put. The others' rounding can use up the mass.
_DEEPEST = 8
_TOLERANCE = 0.01  # Of a row's mass. Rounding to 16 bits moves it by under 2e-4.


@dataclass(frozen=True)
class Dequantise(Routine):
    """Table 0 has each row's scale and least. A row that no distribution gives becomes NaN."""

    def __call__(self, row: Row) -> None:
        width, numbers = width_of(F32), row.table(0, 2)
        scale, least = numbers.load(F64), (numbers + 8).load(F64)
        mass, floored = (Variable.of(constant(0, F64)) for _ in range(2))
        with row.blocks(F32, -1) as piece:
            masses, count = (Variable.of(constant(0, F32, width)) for _ in range(2))
            with loop(0, piece.steps) as step:
                piece.prefetch(step)
                code = piece.load(step)
                masses.set(
                    masses.get() + where(code > 0, exp(minimum(1, fma(code, scale, least))), 0)
                )
                count.set(count.get() + code.equals(0).to(F32))
            mass.set(mass.get() + masses.get().to(F64).fold(add))
            floored.set(floored.get() + count.get().fold(add).to(F64))
        each = maximum((1 - mass.get()) / maximum(floored.get(), 1), 1e-300)
        floor = minimum(maximum(log(each), least - _DEEPEST), least)
        sound = (scale >= 0) & (least < 0) & (mass.get() <= 1 + _TOLERANCE)
        sound &= fma(floored.get(), exp(minimum(least, 0)), mass.get()) >= 1 - _TOLERANCE
        least, floor = (where(sound, x, math.nan) for x in (least, floor))
        with row.blocks(F32, 0) as piece:
            with loop(0, piece.steps) as step:
                code = piece.load(step)
                piece.store(step, where(code > 0, fma(code, scale, least), floor))
            piece.write()
