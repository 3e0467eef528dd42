"""Arguments and exit status."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from .._launch import INTERRUPTED, failed, say
from ..files.refusal import RefusalError
from .judging import judge
from .limits import limit, maximum
from .regressing import fraction, regress
from .topping import keep_top

_FILES = (
    "A FILE is .npy, .npz, .safetensors, .pt or a reference file of llama.cpp, or else a folder or "
    "a quoted glob of shards. Write FILE:KEY where it holds several arrays."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RefusalError(message)


def _from(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be {least} or more, not {text!r}")
        return int(text)

    return count


def _add_shared(command: argparse.ArgumentParser) -> None:
    form, add = command.add_mutually_exclusive_group().add_argument, command.add_argument
    form(
        "--logits",
        action="store_true",
        default=None,
        help="the arrays hold logits or log-probabilities",
    )
    form(
        "--probabilities",
        dest="logits",
        action="store_false",
        default=None,
        help="they hold probabilities or counts",
    )
    add("--classes", metavar="N", type=_from(2), help="keep the first N classes")
    add("--mask", metavar="FILE", help="1 for the positions that count, and 0 for padding")


def _add_eval(commands: Any) -> None:
    command = commands.add_parser(
        "eval",
        help="score models' predictions",
        description="Report a model's entropy, its loss on labels, and its distance from a "
        f"reference, in nats, or rank several models. {_FILES}",
        epilog="Exit status: 0; 1 if a figure is beyond its limit, or NaN; 2 for bad input.",
    )
    command.set_defaults(run=judge)
    add = command.add_argument
    add(
        "predictions",
        metavar="PREDICTIONS",
        nargs="+",
        help="a FILE for each model, with the classes last",
    )
    _add_shared(command)
    add("--labels", metavar="FILE", help="the true class of each row")
    add(
        "--reference",
        metavar="FILE",
        help="predictions to compare with, or the file of fastloss top",
    )
    add(
        "--groups",
        metavar="FILE",
        help="each position's or sequence's document, numbered over all shards",
    )
    add("--shift", action="store_true", default=None, help="score position t against label t+1")
    add("--ignore-index", metavar="N", type=int, help="skip the rows that have this label")
    add("--top-k", metavar="K", type=_from(1), default=5, help="the k of top_k_agreement (5)")
    add("--bytes", metavar="N", type=_from(1), help="the size of the text, for bits per byte")
    add("--json", action="store_true", help="print JSON, in which inf and NaN are null")
    add("--plot", metavar="FILE", type=Path, help="draw the results as .png, .svg or .pdf")
    add("--limit", type=limit, action="append", default=[], help="fail unless, say, 'kl_p99<=0.5'")
    add("--max-kl", metavar="X", type=maximum, help="fail if the mean KL is above X")
    add("--max-perplexity", metavar="X", type=maximum, help="fail if the perplexity is above X")


def _add_top(commands: Any) -> None:
    command = commands.add_parser(
        "top",
        help="keep the likeliest classes of a reference",
        description=f"Write a small reference that eval takes. {_FILES}",
    )
    command.set_defaults(run=keep_top)
    add = command.add_argument
    add("file", metavar="FILE", help="predictions, with the classes along the last axis")
    _add_shared(command)
    add("-k", type=_from(1), default=64, help="how many classes to keep of each row (64)")
    add("-o", "--output", metavar="FILE", type=Path, required=True, help="a .safetensors to write")


def _add_regress(commands: Any) -> None:
    command = commands.add_parser(
        "regress",
        help="check benchmarks for a slowdown, or a change of result",
        description="Compare the speed, memory and results of a pytest-benchmark suite between "
        "the working tree and a git revision, or between two interpreters. What follows -- goes "
        "to pytest, in place of its addopts.",
        epilog="Exit status: 0; 1 for a regression; 2 if the machine is too noisy to say; 3 if "
        "the check could not run.",
    )
    command.set_defaults(run=regress)
    side, add = command.add_mutually_exclusive_group().add_argument, command.add_argument
    add("benchmarks", metavar="BENCHMARKS", nargs="+", help="a file, a folder or FILE::TEST")
    side("--base", metavar="REVISION", help="what to compare the working tree with (HEAD)")
    side("--pythons", metavar=("OLD", "NEW"), nargs=2, help="two interpreters to compare instead")
    add("--threshold", metavar="X", type=fraction, default=0.1, help="the slowdown allowed (0.1)")
    add(
        "--tolerance",
        metavar="X",
        type=fraction,
        default=1e-5,
        help="the relative difference of results that is allowed (1e-5)",
    )
    add("--json", metavar="FILE", type=Path, help="also write the report to this .json file")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="fastloss", description="Score stored predictions, and check benchmarks.")
    parser.add_argument("--version", action="version", version=f"fastloss {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for add in _add_eval, _add_top, _add_regress:
        add(commands)
    end = [*arguments, "--"].index("--") if "regress" in arguments[:1] else len(arguments)
    return parser.parse_args(arguments[:end], argparse.Namespace(further=arguments[end + 1 :]))


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        given = _parse(arguments)
        return given.run(given)
    except Exception as error:  # Any other way out would give 1, which means "beyond a limit".
        if isinstance(error, OSError) and error.filename:
            say(f"cannot open {str(error.filename)!r}: {error.strerror}")
        else:
            say("out of memory: " * isinstance(error, MemoryError) + (str(error) or repr(error)))
        return failed(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
