"""Decide, from paired timings, whether a benchmark became slower."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

SLOWER = 1.10
_SUSPECT, _WIDE, _UNSAFE = 1.06, 1.18, 1.25
_MEMORY_SLACK = 2**16


class Ratio(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, base: Sequence[float], head: Sequence[float]) -> "Ratio":
        """The median of the paired ratios, and its 90% interval, which assumes no distribution."""
        ratios = sorted(h / b for b, h in zip(base, head, strict=True))
        count, cut = len(ratios), 0
        while sum(math.comb(count, k) for k in range(cut + 2)) <= 0.05 * 2**count:
            cut += 1
        return cls(statistics.median(ratios), ratios[cut], ratios[-1 - cut])

    @property
    def needs_a_rerun(self) -> bool:
        return self.median > _SUSPECT or self.high > _WIDE

    @property
    def drifts(self) -> bool:
        """For the base against itself."""
        return not 1 / SLOWER < self.median < SLOWER


def judge(first: Ratio, rerun: Ratio, control: Ratio) -> str:
    """`control` is the base against itself, during the rerun."""
    if rerun.median <= SLOWER:
        return "ok" if rerun.high <= _UNSAFE else "inconclusive"
    confirmed = first.median > 1 and rerun.low > max(1, control.median)
    return "slower" if confirmed and not control.drifts else "inconclusive"


def memory_rose(base: int, head: int) -> bool:
    return head > base * SLOWER + _MEMORY_SLACK
