"""Run a kernel on the calling thread and on helpers from one shared pool.

Numba's own threading layers are avoided: OpenMP does not survive a fork, and the work queue aborts
when two threads call at once.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from .._codegen.abi import Status
from .._codegen.float_mode import in_standard_mode
from .._inputs.options import integer

# Now, because a child forked during a later import would wait for it for ever. It fails at exit.
with suppress(RuntimeError):
    import concurrent.futures.thread

_VARIABLES = "FASTLOSS_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS"
_ALL_TASKS = 2**62
_alone = ContextVar("alone", default=False)


class _Pool:
    threads: int | None = None
    executor: Any = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_Pool, "executor", None))


def _default() -> int:
    for variable in _VARIABLES:
        # OpenMP allows a list, with one count for each level of nesting.
        text = os.environ.get(variable, "").split(",")[0].strip()
        if text.isdecimal() and int(text) > 0:
            return int(text)
        if text and variable == _VARIABLES[0]:
            raise ValueError(f"{variable} must be a positive integer, not {text!r}")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_num_threads() -> int:
    """Return how many threads a large call uses, the calling one included.

    The default is ``FASTLOSS_NUM_THREADS``, else ``NUMBA_NUM_THREADS``, else ``OMP_NUM_THREADS``,
    else the number of CPUs that the process may use.
    """
    return _Pool.threads or _default()


def set_num_threads(n: int) -> None:
    """Set how many threads a large call uses, in the whole process. No result depends on it."""
    if integer("n", n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    # The old pool's threads end when the calls that still use it let go of it.
    _Pool.threads, _Pool.executor = int(n), None


@contextmanager
def alone() -> Iterator[None]:
    """Use no helpers from this thread, because a scheduler above already fills the cores."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def share(work: Callable[[int], int], close: Callable[[], None], useful: int, budget: int) -> int:
    """Call `work` on at most `useful` threads until no task is left, and unite its statuses.

    This thread comes back to Python every `budget` tasks, to notice Ctrl-C. `close` withdraws the
    tasks that are left. However this ends, no helper is at work afterwards.
    """
    threads = 1 if useful < 2 or _alone.get() else get_num_threads()
    seats = [threading.RLock() for _ in range(min(threads, useful) - 1)]
    statuses = []

    @in_standard_mode
    def help_out(seat: Any) -> None:
        if seat.acquire(blocking=False):
            try:
                statuses.append(work(_ALL_TASKS))
            finally:
                seat.release()

    try:
        # At interpreter shutdown no thread can start, and this one does all the work.
        with suppress(RuntimeError):
            for seat in seats:
                pool = _Pool.executor or concurrent.futures.ThreadPoolExecutor(
                    threads - 1, "fastloss"
                )
                _Pool.executor = pool
                pool.submit(help_out, seat)
        status = Status.TASKS_LEFT.value
        while status & Status.TASKS_LEFT.value:
            statuses.append(status := work(budget))
    finally:
        _dismiss(close, seats)
    for other in statuses:
        status |= other
    return status


def _dismiss(close: Callable[[], None], seats: list[Any]) -> None:
    """Wait for the helpers that began, and keep the seats so that no other begins."""
    try:
        close()
        for seat in seats:
            seat.acquire()
    except BaseException:
        _dismiss(close, seats)
        raise
