"""Compare the working tree with a git revision, or two Python environments with each other.

Exit status: 0 for no regression; 1 for a confirmed slowdown of over 10%, a rise in memory or a
missing benchmark; 2 if the machine is too noisy to say; 3 if the check could not run.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from .verdict import Ratio, judge, memory_rose

_ROOT = Path(__file__).resolve().parent.parent
_SUITE = "bench/test_regression.py"
_ROUNDS, _RERUN_ROUNDS, _LEAST_ROUNDS = 6, 15, 5
_LAPS, _MOST_LAPS, _RERUN_VISITS = 7, 50, 200
_FIRST_SECONDS, _ALL_SECONDS = 150, 250
_DRIFTING_SHARE = 0.25

Sample = dict[str, tuple[float, int]]  # One process's least seconds and peak bytes, by benchmark.


class CannotRunError(Exception):
    status = 3


class FailedError(CannotRunError):
    status = 1


@dataclass
class Side:
    name: str
    python: str
    tree: Path
    scratch: Path

    def sample(self, only: Sequence[str] = ()) -> Sample:
        """Run the suite in a fresh process, with this side's own compile cache."""
        report = self.scratch / f"{self.name}.json"
        report.unlink(missing_ok=True)
        laps = min(max(_LAPS, _RERUN_VISITS // len(only)), _MOST_LAPS) if only else _LAPS
        chosen = [f"{_SUITE}::test_call", f"--laps={laps}", *(f"--case={name}" for name in only)]
        plugins = "-p", "pytest_benchmark.plugin", "-p", "no:cacheprovider"
        output = "-q", "--tb=line", "--benchmark-quiet", f"--benchmark-json={report}"
        settings = {
            "NUMBA_CACHE_DIR": str(self.scratch / f"{self.name}-cache"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(self.tree),
        }
        run = subprocess.run(
            [self.python, "-m", "pytest", *plugins, *output, *chosen],
            cwd=self.tree,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        failed = "\nFAILED " in run.stdout
        if failed and self.name == "head":
            raise FailedError(f"a benchmark fails:\n{run.stdout}")
        # What fails in the base from the start is left out, so that a repair can pass.
        if (failed and only) or not (report.exists() and report.stat().st_size):
            raise CannotRunError(
                f"the {self.name}'s benchmarks did not run:\n{run.stdout}{run.stderr}"
            )
        found: Sample = {}
        for entry in json.loads(report.read_bytes())["benchmarks"]:
            name, seen = (
                entry["extra_info"]["case"],
                (entry["stats"]["min"], entry["extra_info"]["bytes"]),
            )
            found[name] = min(seen, found.get(name, seen))
        return found


def _alternate(
    sides: Sequence[Side], rounds: int, deadline: float, only: Sequence[str] = ()
) -> list[list[Sample]]:
    """Each side's samples. The order turns with each round, so that drift favours none."""
    samples: list[list[Sample]] = [[] for _ in sides]
    for turn in range(rounds):
        if turn >= _LEAST_ROUNDS and time.monotonic() > deadline:
            break
        for place in range(len(sides)):
            number = (turn + place) % len(sides)
            samples[number].append(sides[number].sample(only))
    return samples


def _ratio(name: str, base: Sequence[Sample], head: Sequence[Sample]) -> Ratio:
    pairs = [(b[name][0], h[name][0]) for b, h in zip(base, head, strict=False)]
    return Ratio.of(*zip(*pairs, strict=True))


def compare(base: Side, head: Side) -> dict[str, Any]:
    began = time.monotonic()
    _say("Compiling")
    with ThreadPoolExecutor() as pool:
        expected, _ = pool.map(lambda side: side.sample(), (base, head))
    _say("Timing")
    before, after = _alternate([base, head], _ROUNDS, began + _FIRST_SECONDS)
    names = [name for name in expected if all(name in sample for sample in before + after)]
    ratios = {name: _ratio(name, before, after) for name in names}
    drifting = [name for name in names if _ratio(name, before[::2], before[1::2]).drifts]
    verdicts = dict.fromkeys(expected, "missing") | dict.fromkeys(names, "ok")

    if doubtful := [name for name in names if ratios[name].needs_a_rerun]:
        _say(f"Timing {len(doubtful)} again")
        old, new, twin = _alternate(
            [base, head, base], _RERUN_ROUNDS, began + _ALL_SECONDS, doubtful
        )
        for name in doubtful:
            first, ratios[name] = ratios[name], _ratio(name, old, new)
            verdicts[name] = judge(first, ratios[name], _ratio(name, old, twin))
    rows = {name: {"verdict": verdict} for name, verdict in verdicts.items()}
    for name in names:
        seconds, peaks = (
            [min(s[name][n] for s in side) for side in (before, after)] for n in (0, 1)
        )
        rows[name] |= {"ratio": ratios[name]._asdict(), "seconds": seconds, "bytes": peaks}
        if memory_rose(*peaks):
            rows[name]["verdict"] = "more memory"
    found, share = {row["verdict"] for row in rows.values()}, len(drifting) / len(expected)
    steady = share <= _DRIFTING_SHARE
    regressed = found & {"missing", "more memory"} or ("slower" in found and steady)
    status = 1 if regressed else 0 if steady and found == {"ok"} else 2
    return {"status": status, "drifting_share": share, "benchmarks": rows}


def _print(result: dict[str, Any]) -> None:
    print("head/base  90% interval    base µs    head µs  base KB  head KB")
    rows = result["benchmarks"].items()
    for name, row in sorted(
        rows, key=lambda r: (r[1]["verdict"] != "ok", r[1].get("ratio", {}).get("median", 0))
    ):
        figures = ""
        if "ratio" in row:
            figures = "{median:9.3f} {low:6.3f}–{high:<6.3f}".format(**row["ratio"])
            figures += "".join(f" {seconds * 1e6:10.2f}" for seconds in row["seconds"])
            figures += "".join(f" {size // 1024:8}" for size in row["bytes"])
        print(
            f"{figures:<63}  {name}  {row['verdict'].upper() * (row['verdict'] != 'ok')}".rstrip()
        )
    print(f"The base drifted against itself in {result['drifting_share']:.0%} of the benchmarks.")
    print(("No regression.", "Regression.", "Too noisy to say.")[result["status"]])


def _say(step: str) -> None:
    print(f"{step}…", file=sys.stderr, flush=True)


def _export(revision: str, folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "archive", "--end-of-options", revision], cwd=_ROOT, capture_output=True
    )
    if archive.returncode:
        raise CannotRunError(f"cannot export {revision!r}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CannotRunError(message)  # Its usual status, 2, means noise here.


def _run() -> int:
    parser = _Parser(prog="ci/regression", description=__doc__)
    add = parser.add_argument
    add("base", nargs="?", metavar="BASE", help="a git revision; HEAD by default")
    add(
        "--pythons",
        nargs=2,
        metavar=("OLD", "NEW"),
        help="two interpreters to run one tree on: the working tree, or BASE",
    )
    add("--json", type=Path, default=_ROOT / "build" / "regression.json", metavar="FILE")
    given = parser.parse_args()
    given.json.parent.mkdir(parents=True, exist_ok=True)
    given.json.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch, revision = Path(temporary), given.base or (None if given.pythons else "HEAD")
        tree = _export(revision, scratch / "tree") if revision else _ROOT
        old, new = (
            os.path.abspath(p) if os.sep in p else p for p in given.pythons or [sys.executable] * 2
        )
        result = compare(
            Side("base", old, tree, scratch),
            Side("head", new, tree if given.pythons else _ROOT, scratch),
        )
    _print(result)
    given.json.write_text(
        json.dumps({"base": revision, "pythons": given.pythons, **result}, indent=1)
    )
    return result["status"]


if __name__ == "__main__":
    try:
        sys.exit(_run())
    except (CannotRunError, OSError) as error:
        print(f"ci/regression: {error}", file=sys.stderr)
        sys.exit(getattr(error, "status", CannotRunError.status))
