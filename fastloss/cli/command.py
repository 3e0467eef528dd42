"""Arguments, output and exit status."""

import argparse
import json
import math
import sys
import tempfile
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .. import __version__
from .._inputs.arrays import Array
from .._launch import FAILED, INTERRUPTED, printable, say, tell, write
from ..evaluate.summary import Summary, table
from .evaluation import Evaluation
from .files import open_source
from .plot import Plot
from .refusal import RefusalError

_ROWS_IN_MEMORY = 2**24
_NEEDS = {
    "shift": "labels",
    "ignore_index": "labels",
    "max_perplexity": "labels",
    "max_kl": "reference",
}
_LIMITS = {"max_kl": ("kl_mean", "the mean KL"), "max_perplexity": ("perplexity", "the perplexity")}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RefusalError(message)


def limit(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"a limit must be 0 or more, not {text!r}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastloss", description="Entropy, cross-entropy and KL of stored arrays.")
    parser.add_argument("--version", action="version", version=f"fastloss {__version__}")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "eval",
        help="score a model's predictions",
        description="Report a model's entropy, its loss on labels, and its distance from a "
        "reference, in nats. A FILE is .npy, .npz or .safetensors; write FILE:KEY where it holds "
        "several arrays.",
        epilog="Exit status: 0; 1 if a figure is above its limit, or NaN; 2 for bad input.",
    )
    add = command.add_argument
    add("predictions", metavar="PREDICTIONS", help="a FILE with the classes along its last axis")
    form = command.add_mutually_exclusive_group(required=True).add_argument
    form("--logits", action="store_true", help="the arrays hold logits or log-probabilities")
    form("--probabilities", action="store_true", help="they hold probabilities or counts")
    add("--labels", metavar="FILE", help="the true class of each row")
    add("--reference", metavar="FILE", help="predictions to compare with, in the same form")
    add("--shift", action="store_true", default=None, help="score position t against label t+1")
    add("--ignore-index", metavar="N", type=int, help="skip the rows that have this label")
    add("--json", action="store_true", help="print JSON, in which inf and NaN are null")
    add("--plot", metavar="FILE", type=Path, help="draw the per-row results as .png, .svg or .pdf")
    add("--max-kl", metavar="X", type=limit, help="fail if the mean KL is above X")
    add("--max-perplexity", metavar="X", type=limit, help="fail if the perplexity is above X")
    return parser


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _with_progress(evaluation: Evaluation) -> Generator[dict[str, Any]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield from evaluation.blocks()
        return
    done, total = 0, math.prod(evaluation.rows) or 1
    try:
        for columns in evaluation.blocks():
            done += columns["counted"].size
            bar = "#" * (30 * done // total)
            tell(f"\r[{bar:<30}] {done:,} of {total:,} rows")
            yield columns
    finally:
        tell("\r\033[K")


def _room_for(rows: int) -> Array:
    """Short rows can be so many that a float for each belongs on disk."""
    if rows <= _ROWS_IN_MEMORY:
        return np.empty(rows)
    with tempfile.TemporaryFile() as file:
        # Written, not just sized: a full disk must raise here, and not kill us at a later store.
        for _ in range(0, rows, 2**17):
            file.write(bytes(2**20))
        return np.memmap(file, float, "r+", 0, rows)


def _summarise(
    evaluation: Evaluation, compares: bool, plot: Plot | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's own figures, and those of the comparison."""
    summary = Summary(evaluation.rows, _room_for(math.prod(evaluation.rows) * compares))
    with closing(_with_progress(evaluation)) as blocks:
        for columns in blocks:
            summary.add(columns)
            if plot:
                plot.add(columns)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the mean of no samples")
        return summary.scores(), summary.comparison() if compares else {}


def _evaluate(given: argparse.Namespace) -> int:
    for option, needed in _NEEDS.items():
        if getattr(given, option) is not None and getattr(given, needed) is None:
            raise RefusalError(f"{_flag(option)} needs {_flag(needed)}")
    files = {"q": given.predictions, "p": given.reference, "labels": given.labels}
    sources = {role: open_source(text) for role, text in files.items() if text is not None}
    evaluation = Evaluation(sources, given.logits, bool(given.shift), given.ignore_index)
    plot = given.plot and Plot(given.plot, math.prod(evaluation.rows))
    scores, comparison = _summarise(evaluation, "p" in sources, plot)
    figures = scores | comparison
    if given.json:
        strict = {
            k: None if type(v) is float and not math.isfinite(v) else v for k, v in figures.items()
        }
        report = json.dumps(strict, allow_nan=False)
    else:
        report = table(comparison or scores)
    if sys.stdout is not None:
        write(sys.stdout, report + "\n")
    if plot:
        plot.save(f"{printable(Path(given.predictions).name)}: {figures['rows']:,} rows")
    status = 0
    for option, (key, name) in _LIMITS.items():
        if (most := getattr(given, option)) is not None and not figures[key] <= most:
            say(f"{name} is {figures[key]}, which is not within {_flag(option)} {most}")
            status = 1
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _evaluate(_parser().parse_args(arguments))
    except Exception as error:  # Any other way out would give 1, which means "above a limit".
        cause = "out of memory: " * isinstance(error, MemoryError)
        say(cause + (str(error) or repr(error)))
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
