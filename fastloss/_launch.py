"""How the command fails. The package imports this first, since its other imports may fail too.

Python's own status for an error is 1, which from the command means "above a limit".
"""

import mmap
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TextIO

INTERRUPTED = 130


def _regresses(arguments: Sequence[str]) -> bool:
    return "regress" in arguments[:1]


def failed(arguments: Sequence[str]) -> int:
    """The status of a command that could not run. From `regress`, 2 means "too noisy"."""
    return 3 if _regresses(arguments) else 2


def printable(text: str) -> str:
    """One line, whatever a file's name or content has put into it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Python would try what is left again at exit, and then change the status to 120.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def tell(text: str) -> None:
    """Write to stderr, if that can be done."""
    if sys.stderr is not None:
        with suppress(OSError, ValueError):
            write(sys.stderr, text)


def say(message: str) -> None:
    tell(f"fastloss: {printable(message)}\n")


def _could_not_start(_: Any, error: BaseException, __: Any) -> None:
    try:
        if isinstance(error, KeyboardInterrupt):
            os._exit(INTERRUPTED)
        say(f"could not start: {error!r}")
    finally:
        os._exit(failed(sys.argv[1:]))


def _is_command() -> bool:
    program, *arguments = sys.argv or [""]
    if program == "-m":  # Python is still looking for the module that follows that flag.
        return sys.orig_argv[-1 - len(arguments)] in ("fastloss", "-mfastloss")
    return os.path.basename(program) in ("fastloss", "fastloss.exe")


if _is_command():
    sys.excepthook = _could_not_start
    # Short of memory, NumPy's OpenBLAS exits with 1 by itself, or hangs. The command needs none of
    # its threads, and finds out first whether the address space will do for the imports.
    if not _regresses(sys.argv[1:]):  # Users' benchmarks would inherit it.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    else:  # A cancelled job cleans up as Ctrl-C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    mmap.mmap(-1, 400 * 2**20).close()
