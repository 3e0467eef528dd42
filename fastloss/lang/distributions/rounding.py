"""Bounds on rounding errors, by which a divergence decides whether its fast result will do.

They count in roundings: half the spacing of floats above 1. None assumes that errors cancel. In a
row with a flat tail they are all alike, and add up.
"""

import math

from ..._codegen.formula import CAREFUL_RUN, Rows
from ..._codegen.simd.lanes import F32, Kind, Lanes, Number, fma, minimum


def allowed_error(value: Lanes, spent: float = 0) -> Lanes:
    """A little under the promised rtol·value + atol, without `spent` roundings of the value."""
    if value.kind == F32:
        return fma(value, 160 - spent, 1.5e-7)  # Of 167 and 1.7e-7.
    return fma(value, 7000 - spent, 8e-3)  # Of 9007 and 9e-3. Plain exp takes up to 450.


def allowed_drift(kind: Kind) -> float:
    """What a pair's drift may cost, relative to the value: a fifth of the promised error."""
    return 2e-6 if kind == F32 else 2e-13


def error_of_sum(rows: Rows, careful: bool) -> Lanes:
    """Over the sum of the terms' magnitudes, with the division by the row's total.

    Each addition in a run may round, and so may each of two steps that merge careful runs. Plain
    runs have 16 terms, and a block has up to 16 of them.
    """
    most = CAREFUL_RUN + 2 if careful and rows.real == F32 else 32
    return minimum(rows.classes, most).to(rows.real)


def error_of_masses(value: Lanes, more: Number) -> Lanes:
    """Of a KL in which each class's p/q is off by ε: ε·Σ|p - q| ≤ ε·√(2·KL), by Pinsker.

    ε is 1.5 roundings for each side, and `more`.
    """
    return value.intrinsic("sqrt") * ((more + 3) * math.sqrt(2))


def error_of_plain_mass(rows: Rows, tempered: bool) -> Lanes:
    """Of exp(x - peak), on average over the row's mass.

    That is exp's own, and the argument's, whose average size is at most log(classes).
    """
    size = minimum(rows.classes.to(rows.real) * 0.4, 20)
    return fma(size, 3 if tempered else 1, 4 if rows.real == F32 else 200)
