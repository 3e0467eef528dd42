"""Time the contenders on one case, in turns, so that noise hits them alike."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cases import Case, Inputs, make_inputs, ours
from .limit import limit
from .peers import PEERS, agrees, leaves, serves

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
    """The least time of each call, in seconds."""
    best = dict.fromkeys(calls, math.inf)
    for turn in range(rounds):
        for name, call in calls.items():
            if turn and best[name] > 10 * sorted(best.values())[:3][-1]:
                continue  # Too far behind to matter.
            time.sleep(rest)  # Let the last contender's threads stop spinning.
            # Twice at least: in a virtual machine, fresh memory can be ten times slower.
            calls_made, repeats, until = 0, 1, time.perf_counter() + 0.06
            while (start := time.perf_counter()) < until or (calls_made < 2 and not turn):
                calls_made += 1
                for _ in range(repeats):
                    call()
                each = (time.perf_counter() - start) / repeats
                best[name], repeats = min(best[name], each), max(1, int(2e-4 / each))
    return best


@dataclass
class Race:
    case: Case
    seconds: dict[str, float]
    wrong: list[str]  # Peers whose result was off. They are timed all the same.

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
        """The target for large inputs."""
        return self.speedup >= 2 or self.over_limit <= 1.25


def race(case: Case, peers: Sequence[str], inputs: Inputs | None = None) -> Race:
    inputs, peers = inputs or make_inputs(case), [name for name in peers if serves(name, case)]
    with np.errstate(all="ignore"):
        calls = {name: contender(name, case, inputs) for name in (OURS, LIMIT, *peers)}
        expected = calls[OURS]()
        calls[LIMIT]()
        wrong = [name for name in peers if not agrees(case, calls[name](), expected)]
        del expected
        return Race(case, best_times(calls), wrong)


def ratio(first: Callable[[], Any], second: Callable[[], Any], rounds: int = 8) -> float:
    seconds = best_times({"first": first, "second": second}, rounds)
    return seconds["first"] / seconds["second"]
