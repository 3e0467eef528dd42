"""The course of a check: a survey, rounds of every benchmark, and more rounds of the doubtful."""

import filecmp
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..files.refusal import RefusalError
from . import verdict
from .sides import NotRunError, Plan, Sample, Side
from .verdict import Rounds

PASSED, REGRESSED, NOISY = range(3)
_ROUNDS, _RERUN_ROUNDS, _ALL_SECONDS = 5, 11, 230
_FEWEST_TURNS, _USUAL_TURNS, _MOST_TURNS, _ALL_TURNS = 3, 15, 100, 600
_LEAST_TURN = 2e-4  # Seconds.
_AMPLE, _TOO_LONG = 0.1, 0.5  # The seconds of one benchmark's turns in one process.
_DRIFTING_SHARE = 0.25


def _plan(seconds: dict[str, float]) -> Plan:
    """Few benchmarks get more turns each, and slow ones fewer."""
    most = min(max(_USUAL_TURNS, _ALL_TURNS // len(seconds)), _MOST_TURNS)
    plan = {}
    for name, each in seconds.items():
        turns = max(_FEWEST_TURNS, min(_USUAL_TURNS, _TOO_LONG / each), min(most, _AMPLE / each))
        plan[name] = int(turns), math.ceil(_LEAST_TURN / each)
    return plan


@dataclass
class Check:
    base: Side
    head: Side
    run: Callable[[Sequence[Side], Plan | None, bool], list[Sample]]
    threshold: float
    tolerance: float
    tell: Callable[[str], None]
    check_imports: Callable[[Iterable[str]], None] = lambda _: None

    def __call__(self) -> dict[str, Any]:
        """The report, as the JSON file has it."""
        self.tell("Running each benchmark once on both sides")
        old, new = self.run([self.base, self.head], None, False)
        self.check_imports(old.imported.values())
        rows = _unpaired(old, new)
        seconds = {
            name: max(min(timing.turns), min(new.timings[name].turns))
            for name, timing in old.timings.items()
            if name in new.timings
        }
        share = self._time(seconds, rows) if seconds else 0.0
        found, steady = {row["verdict"] for row in rows.values()}, share <= _DRIFTING_SHARE
        changed = any(row.get("result") == "changed" for row in rows.values())
        if changed or found & {"missing", "fails", "more memory"} or ("slower" in found and steady):
            status = REGRESSED
        else:
            status = PASSED if steady and "inconclusive" not in found else NOISY
        counts = {"drifting_share": share, "differing_modules": _differing(old, new)}
        return {"status": status, **counts, "benchmarks": rows}

    def _time(self, seconds: dict[str, float], rows: dict[str, dict[str, Any]]) -> float:
        """Add their rows, and return the share in which the base drifts against itself."""
        deadline, threshold = time.monotonic() + _ALL_SECONDS, self.threshold
        first = self._rounds(_plan(seconds), rows)
        doubtful = {name: seconds[name] for name in first if first[name].is_doubtful(threshold)}
        rerun = self._rounds(_plan(doubtful), rows, deadline) if doubtful else {}
        for name, rounds in first.items():
            word = verdict.of_speed(rounds, rerun[name], threshold) if name in rerun else "ok"
            result, detail = verdict.of_result(rounds, self.tolerance)
            rows.setdefault(
                name,
                {
                    "verdict": "more memory" if rounds.needs_more_memory(threshold) else word,
                    "ratio": rerun.get(name, rounds).ratio._asdict(),
                    "seconds": rounds.seconds,
                    "bytes": rounds.peaks,
                    "result": result,
                    "detail": detail,
                },
            )
        return sum(rounds.drifts(threshold) for rounds in first.values()) / len(seconds)

    def _rounds(
        self, plan: Plan, rows: dict[str, dict[str, Any]], deadline: float | None = None
    ) -> dict[str, Rounds]:
        """A rerun has a deadline. What now fails in the head leaves the plan, and gets its row."""
        sides, found = (
            (self.base, self.head, self.base),
            {name: Rounds([], [], []) for name in plan},
        )
        count, what = (_RERUN_ROUNDS, "doubtful") if deadline else (_ROUNDS, "paired")
        for turn in range(count):
            if not found or (deadline and turn >= _ROUNDS and time.monotonic() > deadline):
                break
            self.tell(f"Round {turn + 1} of {count}, of the {what} benchmarks: {len(found)}")
            # The order turns each round. In the first the base leads, and so sets the results.
            order = [(turn + place * (-1) ** turn) % 3 for place in range(3)]
            samples = self.run([sides[n] for n in order], {x: plan[x] for x in found}, not deadline)
            for number, sample in zip(order, samples, strict=True):
                for name in list(found):
                    if name in sample.timings:
                        found[name][number].append(sample.timings[name])
                        continue
                    detail = sample.failures.get(name) or sample.crash or "it did not run again"
                    if sides[number] is self.base:
                        raise NotRunError(f"{name} stopped working in the base", detail)
                    rows[name] = {"verdict": "fails", "detail": detail}
                    del found[name]
        return found


def _differing(old: Sample, new: Sample) -> list[str]:
    """The modules that only one side imported, or whose files differ."""

    def is_same(name: str) -> bool:
        a, b = old.imported.get(name, ""), new.imported.get(name, "")
        return a == b or (os.path.isfile(a) and os.path.isfile(b) and filecmp.cmp(a, b, False))

    return sorted(name for name in old.imported | new.imported if not is_same(name))


def _unpaired(old: Sample, new: Sample) -> dict[str, dict[str, Any]]:
    """The rows of what one side did not run. What fails in the base may have been repaired."""
    if old.crash or (old.failures and not old.timings):
        output = old.crash or next(iter(old.failures.values()))
        whose = "the base's" if new.timings and not new.crash else "both sides'"
        raise NotRunError(f"{whose} benchmarks did not run", output)
    if new.crash and not new.collected:
        raise NotRunError("pytest did not start in the head", new.crash)
    for name in sorted(old.failures.keys() & new.failures.keys()):
        raise NotRunError(f"{name} fails on both sides", new.failures[name])
    if not old.timings:
        raise RefusalError(
            f"pytest ran no test{' of the base' * bool(new.timings)} that calls the benchmark "
            "fixture. In a folder, it looks only at files such as test_*.py"
        )
    rows = {name: {"verdict": "missing"} for name in old.timings if name not in new.timings}
    rows |= {name: {"verdict": "new"} for name in new.timings if name not in old.timings}
    for name, detail in old.failures.items():
        rows[name] = {"verdict": "fails in the base", "detail": detail}
    for name, detail in (new.failures | ({"pytest": new.crash} if new.crash else {})).items():
        rows[name] = {"verdict": "fails", "detail": detail}
    return rows
