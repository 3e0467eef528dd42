"""Compare the working tree with a git revision, or two Python environments with each other.

Exit status: 0 for no regression; 1 for a confirmed slowdown of over 10%, a rise in memory or a
missing benchmark; 2 if the machine is too noisy to say; 3 if the check could not run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from . import sides
from .sides import CannotRunError, Side
from .verdict import compare

_ROOT = Path(__file__).resolve().parent.parent
_SCRATCH = _ROOT / "build" / "regression"  # Kept, so that a second run need not compile.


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


def _export(revision: str, folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "archive", "--end-of-options", revision], cwd=_ROOT, capture_output=True
    )
    if archive.returncode:
        raise CannotRunError(f"cannot export {revision!r}: {archive.stderr.decode().strip()}")
    shutil.rmtree(folder, ignore_errors=True)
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
    _SCRATCH.mkdir(parents=True, exist_ok=True)
    scratch, revision = _SCRATCH, given.base or (None if given.pythons else "HEAD")
    tree = _export(revision, scratch / "tree") if revision else _ROOT
    old, new = (
        os.path.abspath(p) if os.sep in p else p for p in given.pythons or [sys.executable] * 2
    )
    head = Side("head", new, tree if given.pythons else _ROOT, scratch)
    result = compare(Side("base", old, tree, scratch), head, sides.run)
    _print(result)
    given.json.write_text(
        json.dumps({"base": revision, "pythons": given.pythons, **result}, indent=1)
    )
    return result["status"]


if __name__ == "__main__":
    try:
        sys.exit(_run())
    except Exception as error:  # Any other way out would give 1, which means a regression.
        print(f"ci/regression: {error}", file=sys.stderr)
        sys.exit(getattr(error, "status", CannotRunError.status))
