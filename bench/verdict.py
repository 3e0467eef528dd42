"""Decide, from paired timings, whether the head is slower than the base."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .sides import Sample

_SLOWER, _SUSPECT, _WIDE, _UNSAFE = 1.10, 1.06, 1.18, 1.25
_MEMORY_SLACK, _DRIFTING_SHARE = 2**16, 0.25
_ROUNDS, _RERUN_ROUNDS, _LEAST_ROUNDS = 5, 11, 5
_FIRST_SECONDS, _ALL_SECONDS = 130, 230

Runner = Callable[[Sequence[Any], Sequence[str]], list[Sample]]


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
    def between(cls, base: Sequence[Sample], other: Sequence[Sample], name: str) -> Ratio:
        """Each pair of processes gives one ratio: the median over its turns."""
        turns = [
            zip(b[name].turns, o[name].turns, strict=True) for b, o in zip(base, other, strict=True)
        ]
        return cls.of([statistics.median(new / old for old, new in pairs) for pairs in turns])

    @property
    def drifts(self) -> bool:
        return not 1 / _SLOWER < self.median < _SLOWER


def _judge(first: Ratio, rerun: Ratio, control: Ratio) -> str:
    """`control` is the base against itself, during the rerun."""
    if rerun.median <= _SLOWER:
        return "ok" if rerun.high <= _UNSAFE else "inconclusive"
    confirmed = first.median > 1 and rerun.low > max(1, control.median)
    return "slower" if confirmed and not control.drifts else "inconclusive"


def compare(base: Any, head: Any, run: Runner) -> dict[str, Any]:
    began = time.monotonic()

    def measure(names: Sequence[str], rounds: int, seconds: float) -> list[list[Sample]]:
        """The samples of the base, the head, and the base again. Their order turns each round."""
        print(f"Timing {len(names)} benchmarks…", file=sys.stderr)
        sides, samples = (base, head, base), [[], [], []]
        for turn in range(rounds):
            if turn >= _LEAST_ROUNDS and time.monotonic() > began + seconds:
                break
            order = [(turn + place * (-1) ** turn) % 3 for place in range(3)]
            for number, sample in zip(order, run([sides[n] for n in order], names), strict=True):
                samples[number].append(sample)
        return samples

    print("Compiling…", file=sys.stderr)
    expected, offered = run([base, head], [])
    names = [name for name in expected if name in offered]
    verdicts = dict.fromkeys(expected, "missing") | dict.fromkeys(names, "ok")
    before, after, twin = measure(names, _ROUNDS, _FIRST_SECONDS)
    ratios = {name: Ratio.between(before, after, name) for name in names}
    share = sum(Ratio.between(before, twin, name).drifts for name in names) / len(expected)
    if doubtful := [
        n for n, ratio in ratios.items() if ratio.median > _SUSPECT or ratio.high > _WIDE
    ]:
        old, new, twin = measure(doubtful, _RERUN_ROUNDS, _ALL_SECONDS)
        for name in doubtful:
            first, ratios[name] = ratios[name], Ratio.between(old, new, name)
            verdicts[name] = _judge(first, ratios[name], Ratio.between(old, twin, name))

    rows: dict[str, dict[str, Any]] = {name: {"verdict": found} for name, found in verdicts.items()}
    for name in names:
        seconds = [min(min(sample[name].turns) for sample in side) for side in (before, after)]
        peaks = [min(sample[name].peak for sample in side) for side in (before, after)]
        rows[name] |= {"ratio": ratios[name]._asdict(), "seconds": seconds, "bytes": peaks}
        if peaks[1] > peaks[0] * _SLOWER + _MEMORY_SLACK:
            rows[name]["verdict"] = "more memory"
    found, steady = {row["verdict"] for row in rows.values()}, share <= _DRIFTING_SHARE
    regressed = found & {"missing", "more memory"} or ("slower" in found and steady)
    status = 1 if regressed else 0 if steady and found == {"ok"} else 2
    return {"status": status, "drifting_share": share, "benchmarks": rows}
