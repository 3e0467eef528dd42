"""Take over the `benchmark` fixture, so that it measures when the check gives it a turn."""

import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from pytest_benchmark import utils
from pytest_benchmark.fixture import BenchmarkFixture

from .call import Call

__tracebackhide__ = True  # From the failures that pytest shows.
_BRIEF = 0.05  # In a longer turn, refilling the CPU's caches does not matter.


@dataclass(eq=False)  # pytest keeps plugins in sets.
class Plugin:
    pause: Callable[[dict[str, Any]], None]  # Tells an event, and waits for the next turn.
    plan: dict[str, tuple[int, int]] | None  # Turns, and calls in each. None surveys all.
    references: str | None  # The folder of the results to compare with.
    alias: tuple[str, str]  # This side's tree, and the user's.
    installed_first: bool  # Before the folders of pytest's `pythonpath`.

    def __post_init__(self) -> None:
        self._name, self._paths = "", [*sys.path]
        self._folder = os.getcwd().replace(*self.alias)  # A fixture may change it.
        self._names: dict[pytest.Item, str] = {}
        self._found: dict[str, Any] = {}
        # To name its files, pytest-benchmark would run `git describe`, which rewrites the index.
        utils.get_commit_info = lambda *_: {"id": "", "dirty": False}

    def _name_of(self, node: Any) -> str:
        """The same in every process, wherever pytest's root and the objects in an id are."""
        _, colons, rest = node.nodeid.partition("::")
        path = os.path.relpath(str(node.path).replace(*self.alias), self._folder)
        return path + colons + re.sub(r" at 0x[0-9a-f]+", "", rest.replace(*self.alias))

    def pytest_load_initial_conftests(self) -> None:
        if self.installed_first:
            sys.path.sort(key=lambda entry: entry not in self._paths)

    def pytest_benchmark_generate_machine_info(self) -> dict[str, Any]:
        return {}  # The default takes a second.

    def pytest_configure(self) -> None:
        patch, original = pytest.MonkeyPatch().setattr, BenchmarkFixture.pedantic

        def pedantic(fixture: Any, *given: Any, **named: Any) -> Any:
            for count in "rounds", "warmup_rounds", "iterations":
                named.pop(count, None)
            call = Call(*given[:5], **named)
            self._measure(call)
            return original(fixture, **vars(call))  # The test may read its result and stats.

        def plain(fixture: Any, function_to_benchmark: Any, /, *args: Any, **kwargs: Any) -> Any:
            return pedantic(fixture, function_to_benchmark, args, kwargs)

        patch(BenchmarkFixture, "pedantic", pedantic)
        patch(BenchmarkFixture, "__call__", plain)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        named: dict[str, pytest.Item] = {}
        for item in items:
            if "benchmark" in getattr(item, "fixturenames", ()):
                name = self._name_of(item)
                self._names[item] = name = f"{name} {len(named)}" if name in named else name
                named[name] = item
        items[:] = [named[name] for name in self.plan or named if name in named]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.pause({"collected": len(session.items)})

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        report: Any = yield
        if report.failed:
            self.pause({"name": self._name_of(collector), "failure": report.longreprtext})
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self._name, self._found = self._names[item], {}
        outcome = yield
        self.pause({"name": self._name, **self._found})
        return outcome

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._found = {"failure": self._found.get("failure", report.longreprtext)}
        elif report.skipped:
            self._found = {}

    def pytest_sessionfinish(self) -> None:
        # Not by getattr, which would wake a lazy module.
        modules = {name: vars(x) for name, x in list(sys.modules.items()) if type(x) is type(sys)}
        files = {name: str(x["__file__"]) for name, x in modules.items() if x.get("__file__")}
        self.pause({"imported": files})

    def _measure(self, call: Call) -> None:
        from . import returned  # Not before a conftest.py has set NumPy's threads.

        differences = None
        # The first call compiles, and is the only one whose result no earlier call has shaped.
        with call.arguments() as (args, kwargs):
            result = call.target(*args, **kwargs)
            if self.references:
                file = Path(self.references, hashlib.sha256(ascii(self._name).encode()).hexdigest())
                differences = returned.differences(result, file)
            del result
        turns = (
            self._survey(call) if self.plan is None else self._turns(call, *self.plan[self._name])
        )
        peak = call.peak() if self.references else 0
        self._found = {"timing": {"turns": turns, "peak": peak, "differences": differences}}

    def _survey(self, call: Call) -> list[float]:
        until = time.perf_counter() + _BRIEF
        turns = [call.seconds()]
        while len(turns) < 5 and time.perf_counter() < until:
            turns.append(call.seconds())
        return turns

    def _turns(self, call: Call, count: int, repeats: int) -> list[float]:
        turns: list[float] = []
        for _ in range(count):
            self.pause({})
            if not turns or turns[-1] < _BRIEF:
                call.seconds(repeats)  # The other sides have used the caches meanwhile.
            turns.append(call.seconds(repeats))
        self.pause({})  # So that every side's last turn follows a turn, and not other work.
        return turns
