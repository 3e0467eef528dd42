"""`fastloss regress`."""

import argparse
import importlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._launch import printable, tell, write
from ..files.refusal import RefusalError, check_destination, needing
from ..regression.check import Check
from ..regression.revision import Revision
from ..regression.runner import Runner
from ..regression.sides import NotRunError, Side

_ENDINGS = "No regression.", "Regression.", "Too noisy to say."


def fraction(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"it is a fraction below 1, such as 0.1, not {text!r}")
    return float(text)


def _target(text: str) -> tuple[Path, str]:
    name, colons, rest = text.partition("::")
    return Path(name).resolve(strict=True), colons + rest


def _interpreter(name: str) -> str:
    if not (found := shutil.which(name)):
        raise RefusalError(f"--pythons needs interpreters, such as .venv/bin/python, not {name!r}")
    return os.path.abspath(found)  # Following its link would leave the virtual environment.


def _quoted(text: str) -> list[str]:
    return [f"    {printable(line)}" for line in text.splitlines()]


def _line(name: str, row: dict[str, Any]) -> str:
    figures = ""
    if "ratio" in row:
        figures = "{median:9.3f} {low:7.3f}-{high:<6.3f}".format(**row["ratio"])
        figures += "".join(f" {seconds * 1e6:10.2f}" for seconds in row["seconds"])
        figures += "".join(f" {size // 1024:8}" for size in row["bytes"])
    words = [row["verdict"].upper()] * (row["verdict"] != "ok")
    words += ["RESULT CHANGED"] * (row.get("result") == "changed")
    return "  ".join([f"{figures:<64}", printable(name), *words])


def _lines(report: dict[str, Any]) -> Iterator[str]:
    """The worst come last, where a log ends."""

    def rank(name: str) -> tuple[bool, float]:
        row = rows[name]
        flagged = row["verdict"] != "ok" or row["result"] == "changed"
        return flagged, row.get("ratio", {}).get("median", 0)

    rows = report["benchmarks"]
    yield "head/base   90% interval    base us    head us  base KB  head KB"
    for name in sorted(rows, key=rank):
        yield _line(name, rows[name])
        yield from _quoted(rows[name].get("detail", ""))
    results = [row.get("result") for row in rows.values()]
    for word, text in ("no numbers", "return no numbers"), ("unrepeatable", "are unrepeatable"):
        if word in results:
            yield f"Results not compared in full: {results.count(word)} that {text}."
    if unpaired := sum(row["verdict"] in ("new", "fails in the base") for row in rows.values()):
        yield f"Not compared, since the base does not run them: {unpaired}."
    if not report["differing_modules"]:
        yield "Both sides imported the same code."
    yield f"The base drifted against itself in {report['drifting_share']:.0%} of the benchmarks."
    yield _ENDINGS[report["status"]]


def regress(given: argparse.Namespace) -> int:
    if os.name != "posix":
        raise RefusalError("regress needs Linux, macOS or WSL, which can stop a waiting process")
    if not given.threshold:
        raise RefusalError("--threshold must be above 0, since no two timings are equal")
    if given.json:
        check_destination("--json", given.json, ".json")
        given.json.unlink(missing_ok=True)  # An earlier report must not pass for this run's.
    targets, options = list(map(_target, given.benchmarks)), given.further
    with tempfile.TemporaryDirectory(prefix="fastloss-") as folder:
        scratch, revision = Path(folder).resolve(), None
        if given.pythons:
            arguments = [*options, *(f"{path}{rest}" for path, rest in targets)]
            old, new = map(_interpreter, given.pythons)
            sides = Side("base", old, arguments, Path()), Side("head", new, arguments, Path())
        else:
            with needing("regress", "fastloss regress"):
                importlib.import_module("pytest_benchmark")
            name = "HEAD" if given.base is None else given.base
            revision = Revision(name, [path for path, _ in targets], scratch / "base")
            sides = revision.sides(targets, options)
            tell(printable(f"Comparing {revision.root} with {revision.commit[:12]}") + "\n")
        check = Check(
            *sides, Runner(scratch), given.threshold, given.tolerance, lambda x: tell(f"{x}\n")
        )
        if revision:
            check.check_imports = revision.check_imports
        try:
            report = check()
        except NotRunError as error:
            tell("".join(f"{line}\n" for line in _quoted(error.output)))
            raise
    if given.json:
        settings = {name: getattr(given, name) for name in ("pythons", "threshold", "tolerance")}
        whole = {"base": revision and revision.commit, **settings, **report}
        given.json.write_text(json.dumps(whole, indent=1) + "\n", encoding="utf-8")
    text, encoding = "".join(f"{line}\n" for line in _lines(report)), sys.stdout.encoding
    write(sys.stdout, text.encode(encoding, "backslashreplace").decode(encoding))
    return report["status"]
