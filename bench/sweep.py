"""Race randomly drawn cases, and list them from the worst gain to the best."""

import argparse
import itertools
import math
import random
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import catalogue, peers
from .cases import Case
from .cliffs import cliffs
from .contests import Contest, Result, timed
from .draws import INTERFACES, draw, log_uniform
from .race import LIMIT, OURS, meets_target, race

_SMALL, _LARGE = 10**4, 10**6


class Drawn(NamedTuple):
    gain: float
    peer: str  # The fastest.
    over_limit: float
    size: int
    text: str

    @property
    def is_behind(self) -> bool:
        return self.size >= _SMALL and self.gain < 1

    @property
    def is_short(self) -> bool:
        return self.size >= _LARGE and not meets_target(self.gain, self.over_limit)

    def __str__(self) -> str:
        mark = "!" if self.is_behind or self.is_short else " "
        return f"{self.gain:7.2f}{mark} {self.peer:<24} {self.over_limit:6.2f}  {self.text}"


def _timed(contest: Contest) -> Result:
    """As in a race, a peer that loses its digits on what was drawn is marked, and still counts."""
    try:
        return timed(contest, 3)
    except AssertionError:
        text = f"{contest.text}  wrong: {contest.peer}"
        return timed(contest._replace(text=text, tolerance=None), 3)


def sweep(
    seed: int, count: int, sizes: Sequence[float], names: Sequence[str], neighbours: bool = False
) -> Iterator[Drawn]:
    """The interfaces have peers of their own, and so are drawn only when all peers run."""
    rng, kinds = random.Random(seed), [*catalogue.FUNCTIONS]
    kinds += INTERFACES * (set(names) == set(peers.PEERS))
    for kind in itertools.islice(itertools.cycle(kinds), count):
        size = log_uniform(rng, *sizes)
        if isinstance(kind, Case):
            found = race(case := draw(rng, kind, size), names)
            notes = [str(cliff) for cliff in cliffs(case)] if neighbours else []
            notes += [f"wrong: {', '.join(found.wrong)}"] * bool(found.wrong)
            text = "  ".join([str(case), *notes])
            yield Drawn(found.speedup, found.fastest_peer, found.over_limit, case.size, text)
        else:
            worst = min(map(_timed, kind(rng, size)), key=lambda x: x.gain)
            over_limit = worst.seconds[OURS] / worst.seconds.get(LIMIT, math.nan)
            yield Drawn(worst.gain, worst.peer, over_limit, size, worst.text)


def score(drawn: Sequence[Drawn]) -> list[str]:
    counted, large = ([x for x in drawn if x.size >= least] for least in (_SMALL, _LARGE))
    behind, short = sum(x.is_behind for x in counted), sum(x.is_short for x in large)
    return [
        f"{behind} of {len(counted)} cases of 10^4 values or more are behind a peer.",
        f"{short} of {len(large)} of 10^6 or more have neither a gain of 2 nor a time within 1.25 "
        "of the limit.",
        f"The geometric mean gain is {statistics.geometric_mean(x.gain for x in drawn):.2f}.",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    add = parser.add_argument
    add("--cases", type=int, default=200)
    add("--seed", type=int, default=random.randrange(10**6))
    add("--values", type=float, nargs=2, default=(1, 1e8), metavar=("LEAST", "MOST"))
    add("--peers", nargs="+", choices=peers.PEERS, default=peers.installed())
    add("--neighbours", action="store_true", help="also time each case against tidier ones")
    given, drawn = parser.parse_args(), []
    for found in sweep(given.seed, given.cases, given.values, given.peers, given.neighbours):
        drawn.append(found)
        print(found, file=sys.stderr, flush=True)
    print(f"seed {given.seed}\n   gain  over                  over limit  case")
    print(*sorted(drawn), "", *score(drawn), sep="\n")


if __name__ == "__main__":
    main()
