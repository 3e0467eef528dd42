"""Run the benchmarks of several sides in fresh processes that take turns."""

import json
import os
import select
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from .._launch import tell
from .sides import Plan, Sample, Side, Timing

_PROBE = "_fastloss_probe"
_PATIENCE, _GRACE = 60, 5  # Seconds: before a word about waiting, and for fixtures to tear down.


class Runner:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        shutil.copytree(Path(__file__).with_name("probe"), scratch / "probe" / _PROBE)
        (scratch / "results").mkdir()

    def _start(self, side: Side, log: Path) -> subprocess.Popen[str]:
        caches = Path(os.environ.get("NUMBA_CACHE_DIR") or self._scratch / "caches").absolute()
        paths = [*side.paths, os.environ.get("PYTHONPATH"), str(self._scratch / "probe")]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")} | {
            "NUMBA_CACHE_DIR": str(caches / side.name),
            "PYTEST_TIMEOUT": "0",  # Most of a test's time is now spent waiting.
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        # A project's addopts commonly skip benchmarks, trace them, or write into the tree.
        options = ["-o", "addopts=", "-o", f"cache_dir={log}-cache", f"--log-file={os.devnull}"]
        options += [f"--benchmark-storage={log}-storage"]
        options += "--continue-on-collection-errors", "--tb=short", "--color=no", "-q"
        options += [] if side.paths else ["--import-mode=append"]
        with log.open("wb") as file:
            return subprocess.Popen(
                [side.python, "-P", "-m", _PROBE, *options, *side.arguments],
                cwd=side.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                text=True,
                process_group=0,  # The system also ends a stopped group whose parent has died.
            )

    def __call__(self, sides: Sequence[Side], plan: Plan | None, checks: bool) -> list[Sample]:
        """Without a plan, the sides survey all that they have, at the same time.

        With `checks` they also measure memory, and compare their results with the first that came.
        """
        references = str(self._scratch / "results") if checks else None
        samples = [Sample() for _ in sides]
        with ExitStack() as stack:
            bar = stack.enter_context(tqdm(unit=" benchmarks", leave=False, disable=None))
            steps = []
            for number, (side, sample) in enumerate(zip(sides, samples, strict=True)):
                log = self._scratch / f"log-{number}"
                process = stack.enter_context(self._start(side, log))
                stack.callback(_end, process)
                orders = {"plan": plan, "references": references, "alias": side.alias}
                _send(process, json.dumps(orders | {"installed_first": not side.paths}))
                steps.append(_steps(process, log, sample, bar if number == 0 else None, bool(plan)))
            while steps:
                steps = [step for step in steps if next(step, False)]
        return samples


def _signal(process: subprocess.Popen[str], number: int) -> None:
    """To its own workers too."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)


def _end(process: subprocess.Popen[str]) -> None:
    """As Ctrl-C does, so that fixtures remove their files and stop their servers."""
    try:
        _signal(process, signal.SIGINT)
        _signal(process, signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_GRACE)
    finally:
        _signal(process, signal.SIGKILL)


def _events(process: subprocess.Popen[str]) -> Iterator[dict[str, Any]]:
    assert process.stdout
    while True:
        if not select.select([process.stdout], [], [], _PATIENCE)[0]:
            tell("Still waiting for a benchmark. Does it need a lock that another side holds?\n")
        if not (line := process.stdout.readline()):
            return
        yield json.loads(line)


def _send(process: subprocess.Popen[str], line: str) -> None:
    assert process.stdin
    # Unbuffered, so that nothing is left to flush to a process that has died.
    with suppress(BrokenPipeError), open(process.stdin.fileno(), "wb", closefd=False) as pipe:
        pipe.write(f"{line}\n".encode())


def _steps(
    process: subprocess.Popen[str], log: Path, sample: Sample, bar: Any, alone: bool
) -> Iterator[bool]:
    """Each step lets the process run to its next event. If `alone`, it then waits."""
    for event in _events(process):
        match event:
            case {"collected": count} if bar is not None:
                bar.reset(count)
            case {"imported": files}:
                sample.imported = files
            case {"failure": text}:
                sample.failures[event["name"]] = text
            case {"timing": timing}:
                sample.timings[event["name"]] = Timing(**timing)
        # Until then the sides' events may differ in number, so none ends a step.
        sample.collected |= "collected" in event
        if bar is not None and "name" in event:
            bar.update()
        if sample.collected and alone:
            # The idle threads of BLAS and OpenMP spin, and would take the others' cores.
            _signal(process, signal.SIGSTOP)
            yield True
            _signal(process, signal.SIGCONT)
        _send(process, "")
        if sample.collected and not alone:
            yield True
    # pytest's 0, 1 and 5 say that all passed, some failed, or there were none.
    if (status := process.wait()) not in (0, 1, 5) or not sample.imported:
        last = log.read_text(errors="replace").strip().splitlines()[-30:]
        sample.crash = "\n".join([*last, f"Python ended with status {status}."])
