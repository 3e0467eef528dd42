"""Losses whose samples are single elements. A term is NaN exactly where its input is invalid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from .._simd.elementary import exp, log, log1p, log_quotient, series_remainder
from .._simd.lanes import Lanes, Number, fma, is_nan, limits, maximum, minimum, where
from .forms import Logits, divisor_lift
from .interface import Formula, Outcome, Rows, Step, Visit, spread

WEIGHT, SHARE = "element_weight", "share"


class Term(NamedTuple):
    value: Lanes
    slope: Lanes | None = None  # By the last operand.
    lift: Number = 1.0  # What the slope was divided by, to stay in range until it is scaled.


def _sign(x: Lanes) -> Lanes:
    return where(x > 0, 1, where(x < 0, -1, x.like(0)))


def _times(weight: Lanes, value: Lanes) -> Lanes:
    """A product in which 0·inf is 0."""
    return where(weight.equals(0), 0, weight * value)


def _is_probability(x: Lanes) -> Lanes:
    return (x >= 0) & (x <= 1)


def _error(at: Step, residues: bool) -> Lanes:
    error = at["prediction"] - at["target"]
    return error + (at["prediction residue"] - at["target residue"]) if residues else error


def l1(rows: Rows, at: Step, residues: bool = False) -> Term:
    error = _error(at, residues)
    return Term(abs(error), _sign(error))


def l2(rows: Rows, at: Step, residues: bool = False) -> Term:
    error = _error(at, residues)
    return Term(error * error, error, 2.0)


def binary(rows: Rows, at: Step, clipped: bool = False) -> Term:
    t, y = at["target"], at["prediction"]
    hit, miss = where(y > 0, log(y), -math.inf), where(y < 1, log1p(-y), -math.inf)
    lift = divisor_lift(y)
    up, down = _times(1 - t, 1 / ((1 - y) * lift)), where(t > 0, t / (abs(y) * lift), 0)
    if clipped:
        least, floor = rows.setting("clip"), -rows.setting("clipped loss")
        hit, miss = maximum(hit, floor), maximum(miss, floor)
        up, down = where(1 - y < least, 0, up), where(y < least, 0, down)
    value = 0 - (_times(t, hit) + _times(1 - t, miss))
    return Term(where(_is_probability(t) & _is_probability(y), value, math.nan), up - down, lift)


def binary_logits(rows: Rows, at: Step, tempered: bool = False) -> Term:
    t, z, form = at["target"], at["prediction"], Logits(rows, "prediction", tempered)
    odds = exp(*form.exponent(-abs(z)))
    # The target's share on the side that the logit argues against.
    against = where(z > 0, 1 - t, t)
    value = form.cooled(_times(against, abs(z))) + log1p(odds)
    slope = against - odds / (odds + 1)
    slope = form.cooled(where(z > 0, slope, -slope))
    return Term(where(_is_probability(t) & ~is_nan(z), value, math.nan), slope)


def self_information(rows: Rows, at: Step) -> Term:
    p = at["p"]
    value = where(p > 0, 0 - log(p), math.inf)
    return Term(where(_is_probability(p), value, math.nan))


def penalty(rows: Rows, at: Step) -> Term:
    theta = at["theta"]
    lasso, ridge = theta.like(rows.setting("l1")), theta.like(rows.setting("l2"))
    # An infinite θ is cut to size wherever it meets a strength of 0.
    largest, size = float(limits(theta.kind).max), abs(theta)
    cut = where(lasso + ridge > 0, theta.like(math.inf), largest)
    value = fma(ridge, minimum(largest, size), lasso) * minimum(cut, size)
    return Term(value, fma(lasso, _sign(theta), _times(ridge, theta) * 2))


def gaussian_kl(rows: Rows, at: Step) -> Term:
    """With r the ratio of the deviations: (r - 1 - log r) + (r - 1)²/2 + (Δmean / std_q)²/2."""
    std_p, std_q, mean_p, mean_q = at["std_p"], at["std_q"], at["mean_p"], at["mean_q"]
    x, stretch = log_quotient(std_p, std_q), (std_p - std_q) / std_q
    remainder = where(abs(x) < 0.34, series_remainder(x), stretch - x)
    # Halved first, where the difference would overflow.
    apart = mean_p - mean_q
    fits = abs(apart) < math.inf
    shift = where(fits, apart, mean_p * 0.5 - mean_q * 0.5) / std_q
    shift = where(fits, shift, shift + shift)
    value = fma(shift * 0.5, shift, fma(stretch * 0.5, stretch, remainder))
    # Times 0, anything but a finite number is NaN.
    value = fma(mean_p, 0, fma(mean_q, 0, fma(std_p, 0, fma(std_q, 0, value))))
    return Term(where(minimum(std_p, std_q) > 0, value, math.nan))


_PAIR = {"target": 0.0, "prediction": 0.0}
_CERTAIN = {"target": 0.0, "prediction": -math.inf}
_WIDE_PAIR = _PAIR | {"target residue": 0.0, "prediction residue": 0.0}
# name: (term, the padding of each operand, at which the term is 0)
TERMS: dict[str, tuple[Callable[[Rows, Step], Term], dict[str, float]]] = {
    "l1": (l1, _PAIR),
    "l2": (l2, _PAIR),
    "l1 of wide integers": (partial(l1, residues=True), _WIDE_PAIR),
    "l2 of wide integers": (partial(l2, residues=True), _WIDE_PAIR),
    "binary": (binary, _PAIR),
    "binary clipped": (partial(binary, clipped=True), _PAIR),
    "binary logits": (binary_logits, _CERTAIN),
    "binary tempered": (partial(binary_logits, tempered=True), _CERTAIN),
    "self information": (self_information, {"p": 1.0}),
    "penalty": (penalty, {"theta": 0.0}),
    "gaussian kl": (gaussian_kl, {"mean_p": 0.0, "std_p": 1.0, "mean_q": 0.0, "std_q": 1.0}),
}


@dataclass(frozen=True)
class Pointwise(Formula):
    """The sum of a term along each row, with the terms and their slopes written out on the way."""

    term: str
    weighted: bool = False
    writes_terms: bool = False
    writes_slopes: bool = False
    shared: bool = False  # Each slope is also divided by SHARE, the weight of its own mean.
    moments: bool = False  # Also what an Accumulator needs. This implies `weighted`.
    # Weighs in float32. Where that leaves its range, the precise trace writes the row again.
    narrow: bool = False

    def __call__(self, rows: Rows) -> Outcome:
        compute, padding = TERMS[self.term]
        factor, checks_range = rows.setting("factor"), self.narrow and not rows.precise

        def visit(at: Step) -> None:
            value, slope, lift = compute(rows, at)
            weight = None
            if self.weighted:
                weight = at[WEIGHT]
                weight = where(weight >= 0, fma(weight, 0, weight), math.nan)  # inf·0 is NaN.
                value = _times(weight, value)
                at.add("weight", weight, only=~is_nan(weight))
            at.add("sum", value)
            if self.moments:
                assert weight is not None
                at.add("count", weight.like(1), only=(weight > 0) & ~is_nan(value))
                for key, term in spread(value * factor, weight, rows.setting("centre")).items():
                    at.add(key, term)
            if checks_range:
                assert weight is not None
                at.least("-largest weight", -weight)
            if rows.precise and not self.narrow:
                return
            if self.writes_terms:
                at.write("terms", value * factor)
            if self.writes_slopes:
                assert slope is not None
                scale = slope.like(factor * rows.setting("scale"))
                if self.shared:
                    assert weight is not None
                    weight = where(at[SHARE] > 0, weight / at[SHARE], 0)
                if weight is None:
                    slope = slope * (scale * lift)
                else:
                    slope = _times(weight * scale * lift, slope)
                at.write("slopes", where(is_nan(value), math.nan, slope))

        operands = padding | ({WEIGHT: 0.0} if self.weighted else {})
        operands |= {SHARE: 1.0} if self.shared else {}
        sums = dict(rows.sweep(Visit(operands, visit), wide=True))
        value, weight = sums.pop("sum"), sums.pop("weight", None)
        if weight is None:
            weight = value.like(rows.classes)
        if rows.precise or (self.writes_terms and not self.narrow):
            good = ~is_nan(value)
        else:
            good = abs(value) + weight < math.inf
        if checks_range:
            largest = -sums.pop("-largest weight")
            good &= (largest <= 1e6) & ((largest >= 1e-6) | largest.equals(0))
        return Outcome(value, good, weight, tally=sums)
