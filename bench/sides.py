"""Run the regression benchmarks of several sides in fresh processes that take turns."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

_LEAST_TURNS, _MOST_TURNS, _ALL_TURNS = 15, 100, 600


class CannotRunError(Exception):
    status = 3


class FailedError(CannotRunError):
    status = 1


@dataclass
class Timing:
    peak: int
    turns: list[float]  # The seconds of a call, in each.


Sample = dict[str, Timing]


@dataclass
class Side:
    name: str  # "base" or "head"
    python: str
    tree: Path
    scratch: Path

    def start(self, log: Path, options: Sequence[str], pipes: Sequence[int]) -> subprocess.Popen:
        plugins = "-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider"
        output = "-q", "--tb=line", "--benchmark-quiet", f"--benchmark-json={log}.json"
        settings = {
            "NUMBA_CACHE_DIR": str(self.scratch / f"{self.name}-cache"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(self.tree),
        }
        suite = "bench/test_regression.py::test_call"
        Path(f"{log}.json").write_bytes(b"")
        with log.open("wb") as file:
            return subprocess.Popen(
                [self.python, "-m", "pytest", suite, *plugins, *output, *options],
                cwd=self.tree,
                env={k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")} | settings,
                stdout=file,
                stderr=file,
                pass_fds=pipes,
            )

    def read(self, log: Path, strict: bool) -> Sample:
        output, report = log.read_text(errors="replace"), Path(f"{log}.json").read_bytes()
        failed = "\nFAILED " in output
        if failed and self.name == "head":
            raise FailedError(f"a benchmark fails:\n{output}")
        if (failed and strict) or not report:
            raise CannotRunError(f"the {self.name}'s benchmarks did not run:\n{output}")
        found = {}
        for entry in json.loads(report)["benchmarks"]:
            notes, batches = entry["extra_info"], entry["stats"]["data"]
            found[entry["param"]] = Timing(notes["bytes"], [t / notes["repeats"] for t in batches])
        return found


def run(sides: Sequence[Side], cases: Sequence[str] = ()) -> list[Sample]:
    """Without `cases`, each side runs all that it has, once and without waiting for the others.

    What fails in the base then is only left out, so that a repair can pass.
    """
    logs = [side.scratch / f"run-{number}" for number, side in enumerate(sides)]
    turns = min(max(_LEAST_TURNS, _ALL_TURNS // len(cases)), _MOST_TURNS) if cases else 1
    options = [f"--turns={turns}", *(f"--case={name}" for name in cases)]
    ring = [os.pipe() for _ in sides]
    os.write(ring[0][1], b".")
    with ExitStack() as running:
        try:
            for number, (side, log) in enumerate(zip(sides, logs, strict=True)):
                pipes = (ring[number][0], ring[(number + 1) % len(sides)][1]) if cases else ()
                baton = [f"--baton={pipe}" for pipe in pipes]
                running.enter_context(side.start(log, options + baton, pipes))
        finally:
            for pipe in sum(ring, ()):
                os.close(pipe)
    return [side.read(log, bool(cases)) for side, log in zip(sides, logs, strict=True)]
