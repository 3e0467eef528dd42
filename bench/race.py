"""Time the contenders on one case, in turns, so that noise hits them alike."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cases import Case, Inputs, make_inputs, ours
from .limit import limit
from .peers import PEERS, leaves, relative_error, serves, tolerance

OURS, LIMIT = "fastloss", "limit"


def contender(name: str, case: Case, inputs: Inputs) -> Callable[[], Any]:
    if name == OURS:
        return ours(case, inputs)
    if name != LIMIT:
        return PEERS[name](case, inputs)
    read = [*inputs.arrays, *([] if inputs.weights is None else [inputs.weights])]
    return limit(read, leaves(ours(case, inputs)()))


def best_times(
    calls: Mapping[str, Callable[[], Any]], rounds: int = 3, rest: float = 0.01
) -> dict[str, float]:
    """The least time of each call, in seconds. All get the same warming and the same turns."""
    best, names = dict.fromkeys(calls, math.inf), list(calls)
    for call in calls.values():
        call()  # In a virtual machine, memory that is new to the process can be ten times slower.
    for turn in range(rounds):
        for name in names[:: (-1) ** turn]:
            time.sleep(rest)  # Let the last contender's threads stop spinning.
            call, repeats, until = calls[name], 1, time.perf_counter() + 0.06
            while (start := time.perf_counter()) < until:
                for _ in range(repeats):
                    call()
                each = (time.perf_counter() - start) / repeats
                best[name], repeats = min(best[name], each), max(1, int(2e-4 / each))
    return best


def meets_target(gain: float, over_limit: float) -> bool:
    """That for large inputs."""
    return gain >= 2 or over_limit <= 1.25


@dataclass
class Race:
    case: Case
    seconds: dict[str, float]
    errors: dict[str, float]  # Each peer's, relative to our result.

    @property
    def wrong(self) -> list[str]:
        """They are timed, and count for the gain, all the same."""
        return [name for name, error in self.errors.items() if not error <= tolerance(self.case)]

    @property
    def fastest_peer(self) -> str:
        return min((name for name in self.seconds if name in PEERS), key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[OURS]

    @property
    def over_limit(self) -> float:
        return self.seconds[OURS] / self.seconds[LIMIT]

    @property
    def on_target(self) -> bool:
        return meets_target(self.speedup, self.over_limit)


def race(case: Case, peers: Sequence[str], inputs: Inputs | None = None) -> Race:
    inputs, peers = inputs or make_inputs(case), [name for name in peers if serves(name, case)]
    with np.errstate(all="ignore"):
        calls = {name: contender(name, case, inputs) for name in (OURS, LIMIT, *peers)}
        expected = calls[OURS]()
        calls[LIMIT]()
        errors = {name: relative_error(case, calls[name](), expected) for name in peers}
        del expected
        return Race(case, best_times(calls), errors)


def ratio(first: Callable[[], Any], second: Callable[[], Any], rounds: int = 8) -> float:
    seconds = best_times({"first": first, "second": second}, rounds)
    return seconds["first"] / seconds["second"]
