"""Decide, from paired samples, whether the head is slower than the base or gives other numbers."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from .sides import Timing

_MEMORY_SLACK = 2**16


class Ratio(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, ratios: Sequence[float]) -> Ratio:
        """The median, and its 90% interval, which assumes no distribution."""
        ratios, count, cut = sorted(ratios), len(ratios), 0
        while sum(math.comb(count, k) for k in range(cut + 2)) <= 0.05 * 2**count:
            cut += 1
        return cls(statistics.median(ratios), ratios[cut], ratios[-1 - cut])

    @classmethod
    def between(cls, base: Sequence[Timing], other: Sequence[Timing]) -> Ratio:
        """Each pair of processes gives one ratio: the median over its turns."""
        turns = [zip(b.turns, o.turns, strict=True) for b, o in zip(base, other, strict=True)]
        return cls.of([statistics.median(new / old for old, new in pairs) for pairs in turns])


class Rounds(NamedTuple):
    """One benchmark's timing in each round. The twin is the base again, as a control."""

    base: list[Timing]
    head: list[Timing]
    twin: list[Timing]

    @property
    def ratio(self) -> Ratio:
        return Ratio.between(self.base, self.head)

    @property
    def control(self) -> Ratio:
        return Ratio.between(self.base, self.twin)

    @property
    def seconds(self) -> list[float]:
        return [min(min(timing.turns) for timing in side) for side in self[:2]]

    @property
    def peaks(self) -> list[int]:
        return [min(timing.peak for timing in side) for side in self[:2]]

    def drifts(self, threshold: float) -> bool:
        return not 1 / (1 + threshold) < self.control.median < 1 + threshold

    def is_doubtful(self, threshold: float) -> bool:
        return self.ratio.median > 1 + 0.6 * threshold or self.ratio.high > 1 + 1.8 * threshold

    def needs_more_memory(self, threshold: float) -> bool:
        old, new = self.peaks
        return new > old * (1 + threshold) + _MEMORY_SLACK


def of_speed(first: Rounds, rerun: Rounds, threshold: float) -> str:
    if (ratio := rerun.ratio).median <= 1 + threshold:
        return "ok" if ratio.high <= 1 + 2.5 * threshold else "inconclusive"
    confirmed = first.ratio.median > 1 and ratio.low > max(1, rerun.control.median)
    return "slower" if confirmed and not rerun.drifts(threshold) else "inconclusive"


def of_result(rounds: Rounds, tolerance: float) -> tuple[str, str]:
    """A word, and the worst difference. What differs from run to run has not been changed."""

    def beyond(timing: Timing) -> set[str]:
        return {
            place for place, (size, _) in (timing.differences or {}).items() if size > tolerance
        }

    if rounds.base[0].differences is None:
        return "no numbers", ""
    unsteady = set().union(*map(beyond, rounds.base + rounds.twin))
    found = [beyond(timing) - unsteady for timing in rounds.head]
    if all(found):
        differences = rounds.head[0].differences or {}
        return "changed", max(differences[place] for place in found[0])[1]
    if unsteady := unsteady.union(*found):
        return "unrepeatable", f"{min(unsteady)} differs from run to run"
    return "same", ""
