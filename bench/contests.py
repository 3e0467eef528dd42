"""A call of ours beside the one that its users would make instead."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .race import LIMIT, OURS, best_times

type Topics = Mapping[str, Callable[[int], Iterator[Contest]]]  # Each takes a factor to shrink by.


class Contest(NamedTuple):
    text: str
    peer: str
    target: float  # The least gain.
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    limit: Callable[[], Any] | None = None
    calls: int = 1  # That one timing holds.
    # How far the peer may be off, over the largest value. None if it has other input.
    tolerance: float | None = 1e-6
    rest: float = 0.01  # Seconds between two turns.


class Result(NamedTuple):
    text: str
    peer: str
    target: float
    seconds: dict[str, float]

    @property
    def gain(self) -> float:
        return self.seconds[self.peer] / self.seconds[OURS]

    @property
    def on_target(self) -> bool:
        return self.gain >= self.target or self.seconds[OURS] <= 1.25 * self.seconds.get(LIMIT, 0)


def check(contest: Contest) -> None:
    found, expected = contest.ours(), np.asarray(contest.theirs())
    if contest.tolerance is not None:
        loose = 1e-2 if "bfloat16" in contest.text else 1e-4
        size = abs(expected).max() * contest.tolerance
        np.testing.assert_allclose(found, expected, loose, size, err_msg=contest.text)


def timed(contest: Contest, rounds: int = 8) -> Result:
    check(contest)
    calls = {OURS: contest.ours, contest.peer: contest.theirs, LIMIT: contest.limit}
    seconds = best_times({name: call for name, call in calls.items() if call}, rounds, contest.rest)
    return Result(*contest[:3], {name: time / contest.calls for name, time in seconds.items()})


def results(topics: Topics, names: Iterable[str] = (), shrink: int = 1) -> Iterator[Result]:
    """With a `shrink`, it only checks that the contenders agree."""
    for contest in (contest for name in names or topics for contest in topics[name](shrink)):
        if shrink == 1:
            yield timed(contest)
        else:
            check(contest)


def main(description: str | None, topics: Topics) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("topics", nargs="*", choices=list(topics))
    parser.add_argument("--check", action="store_true", help="only check that contenders agree")
    given = parser.parse_args()
    for found in results(topics, given.topics, 100 if given.check else 1):
        times = ", ".join(f"{name} {time * 1e6:.4g} µs" for name, time in found.seconds.items())
        print(f"{found.gain:5.2f} (at least {found.target:.2g}): {found.text}; {times}", flush=True)
