"""Options of the benchmark suite, and its table of ratios."""

from collections import defaultdict

import pytest

from . import peers
from .race import LIMIT, OURS, Race

_TIMES = pytest.StashKey[dict]()


def pytest_addoption(parser):
    add = parser.getgroup("fastloss").addoption
    add("--peers", default="numpy", help=f"'all', or some of {','.join(peers.PEERS)}")
    add("--shrink", type=int, default=1, help="divide the size of large inputs by this")


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("peers")
        names = peers.installed() if chosen == "all" else chosen.split(",")
        metafunc.parametrize("name", [OURS, LIMIT, *names])


@pytest.fixture
def times(request):
    """Seconds by case and contender."""
    return request.config.stash.setdefault(_TIMES, defaultdict(dict))


def pytest_terminal_summary(terminalreporter, config):
    if times := config.stash.get(_TIMES, None):
        terminalreporter.section("fastloss against the fastest peer, and over the limit")
        for case, seconds in times.items():
            if {OURS, LIMIT} < seconds.keys():
                race = Race(case, seconds, {})
                ratios = f"{race.speedup:6.2f}× {race.fastest_peer:<13} {race.over_limit:6.2f}×"
                terminalreporter.line(f"{ratios}  {case}")
