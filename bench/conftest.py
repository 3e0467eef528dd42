"""Options of the benchmark suite, and its table of ratios."""

import itertools
import os
from collections import defaultdict
from contextlib import suppress

import pytest

from . import peers
from .machine import describe
from .race import LIMIT, OURS, Race

_TIMES = pytest.StashKey[dict]()


def pytest_addoption(parser):
    add = parser.getgroup("fastloss").addoption
    add("--peers", default="numpy", help=f"'all', or some of {','.join(peers.PEERS)}")
    add("--shrink", type=int, default=1, help="divide the size of large inputs by this")
    add("--turns", type=int, default=30, help="how often to time each regression benchmark")
    add("--case", action="append", help="run only this regression benchmark; may be repeated")
    add("--baton", action="append", type=int, help="twice: the pipes to take and to pass a turn by")


def pytest_collection_modifyitems(config, items):
    if chosen := config.getoption("case"):
        found = {item.callspec.id: item for item in items}
        items[:] = [found[name] for name in chosen]


@pytest.fixture(scope="session")
def take_turn(request):
    """Let the other sides time this benchmark too, so that all meet the same moment's noise."""
    pipes, turns = request.config.getoption("baton"), itertools.count()

    def hand_over():
        if pipes:
            with suppress(BrokenPipeError):  # The next side has ended.
                os.write(pipes[1], b"." if next(turns) else b"")
            os.read(pipes[0], 1)

    yield hand_over
    hand_over()


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("peers")
        names = peers.installed() if chosen == "all" else chosen.split(",")
        metafunc.parametrize("name", [OURS, LIMIT, *names])


def pytest_benchmark_generate_machine_info():
    """The default takes a second, in each of the regression check's many processes."""
    return {"description": describe()}


@pytest.fixture
def times(request):
    """Seconds by case and contender."""
    return request.config.stash.setdefault(_TIMES, defaultdict(dict))


def pytest_terminal_summary(terminalreporter, config):
    if times := config.stash.get(_TIMES, None):
        terminalreporter.section("fastloss against the fastest peer, and over the limit")
        for case, seconds in times.items():
            if {OURS, LIMIT} < seconds.keys():
                race = Race(case, seconds, [])
                ratios = f"{race.speedup:6.2f}× {race.fastest_peer:<13} {race.over_limit:6.2f}×"
                terminalreporter.line(f"{ratios}  {case}")
