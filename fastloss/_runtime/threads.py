"""How many threads a call uses, and the helpers that it shares its tasks with.

Numba's own threading layers are avoided: OpenMP does not survive a fork, and the work queue aborts
when two threads call at once.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from .._codegen import team
from .._inputs.options import integer
from . import allowance

_OWN, _SHARED = "FASTLOSS_NUM_THREADS", ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_SEATS = 1024
_alone = ContextVar("alone", default=False)
_chosen: int | None = None


class _Process:
    """What a forked child must find out, or start, anew."""

    def __init__(self) -> None:
        self.defaults: tuple[int, int] | None = None  # Outside and inside a DataLoader's worker.
        self.team, self.helpers, self.hiring = 0, 0, threading.Lock()

    def hire(self, count: int) -> None:
        lead, serve = team.lead(), team.serve() if count else 0
        with self.hiring:
            if not self.team:
                # Never freed: helpers read it until the process is gone.
                size, word = ctypes.c_size_t, ctypes.c_void_p
                allocate = ctypes.PYFUNCTYPE(word, size, size)(
                    ("PyMem_RawCalloc", ctypes.pythonapi)
                )
                if not (start := allocate(_SEATS + 1, team.SEAT_BYTES)):
                    raise MemoryError
                start += -start % team.SEAT_BYTES
                word.from_address(start + team.Team.LEAD * 8).value = lead
                self.team = start
            # At interpreter shutdown no thread can start, and those that there are do the work.
            with suppress(RuntimeError):
                while self.helpers < count:
                    run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(serve)
                    seat = self.team, self.helpers + 1
                    threading.Thread(None, run, "fastloss", seat, daemon=True).start()
                    self.helpers += 1


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


def _from_environment(variable: str) -> int | None:
    # OpenMP allows a list, with one count for each level of nesting.
    text = os.environ.get(variable, "").split(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text and variable == _OWN:
        raise ValueError(f"{variable} must be a positive integer, not {text!r}")
    return None


def _default() -> int:
    if not _process.defaults:
        own, *shared = map(_from_environment, (_OWN, *_SHARED))
        _process.defaults = own or next(filter(None, shared), 0) or allowance.cpus(), own or 1
    loader = sys.modules.get("torch.utils.data")
    worker = getattr(loader, "get_worker_info", None)
    return _process.defaults[bool(worker and worker())]


def get_num_threads() -> int:
    """Return how many threads a large call uses, the calling one included.

    The default is ``FASTLOSS_NUM_THREADS``, else 1 in a worker of a torch ``DataLoader``, else
    ``NUMBA_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the number of CPUs that the process may
    use, within its container's quota. A process reads these once.
    """
    return _chosen or _default()


def set_num_threads(n: int) -> None:
    """Set how many threads a large call uses, in the whole process. No result depends on it."""
    global _chosen
    if integer("n", n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    _chosen = int(n)


@contextmanager
def alone() -> Iterator[None]:
    """Use no helpers from this thread, because a scheduler above already fills the cores."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def gather(useful: int) -> tuple[int, int]:
    """The team's address, and how many helpers to call for at most `useful` threads."""
    wanted = 0 if useful < 2 or _alone.get() else min(_chosen or _default(), useful, _SEATS) - 1
    if wanted > _process.helpers or not _process.team:
        _process.hire(wanted)
    return _process.team, min(wanted, _process.helpers)
