"""Share numbered tasks among the threads, in rounds, between which Python notices Ctrl-C."""

import ctypes
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._codegen.abi import TALLY, Header, Workspace
from .._codegen.jobs.job import Job, kernel_of
from .._codegen.kernel import Kernel
from .._codegen.simd.memory import CACHE_LINE
from .._inputs.arrays import Array
from . import threads

_WORKSPACE = len(Workspace) + len(TALLY)
# In elements: the most that a thread claims, what repays a helper, what repays releasing the GIL,
# and what a thread does without a look at Ctrl-C.
_CLAIM, _THREAD, _WITHOUT_GIL, _BETWEEN_SIGNALS = 2**20, 2**15, 2**18, 2**28
_CLAIMS_EACH = 8  # Enough to even out the threads.
_HEADER = np.array([word == Header.GROUP for word in Header], np.int64)  # One task a claim.
_STOP = int(Workspace.STOP_TASK)
_kernel = lru_cache(256)(kernel_of)
UNUSED = np.zeros((0, 0), np.int64)  # For a table that a job does not read.


def aligned(shape: tuple[int, ...], size: int) -> Array:
    """Empty, with items of this size. None of its vectors straddles two cache lines."""
    memory = np.empty(math.prod(shape) * size + CACHE_LINE, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # `memory.ctypes` is slower.
    return np.ndarray(shape, f"V{size}", memory, -start % CACHE_LINE)


def _useful_threads(tasks: int, effort: float) -> int:
    return min(tasks, int(tasks * effort) // _THREAD)


def thread_count(tasks: int, effort: float) -> int:
    """How many will share so many tasks, each with the effort of so many elements."""
    useful = _useful_threads(tasks, effort)
    return threads.gather(useful)[1] + 1 if useful > 1 else 1


def _scratch(count: int, size: int) -> Array:
    """Threads must not share a line, nor the pair that it is fetched with."""
    return np.zeros((count, (size // CACHE_LINE + 3) * CACHE_LINE), np.uint8)


def launch(
    kernel: Kernel,
    header: Array,
    tasks: int,
    effort: float,
    tables: Sequence[Array],
    parameters: Sequence[float],
    scratch_bytes: int,
    most_threads: int = 0,
) -> bool:
    effort = int(effort) + 1
    team, helpers = threads.gather(most_threads or _useful_threads(tasks, effort))
    header, numbers, status = header.copy(), np.array(parameters, float), 0
    header[Header.RELEASES_GIL] = tasks * effort > _WITHOUT_GIL
    # A thread prefetches what follows its own task, so it should take many in a row.
    header[Header.GROUP] = min(_CLAIM // effort, tasks // (_CLAIMS_EACH * (helpers + 1))) + 1
    size = (_BETWEEN_SIGNALS // effort + 1) * (helpers + 1)
    for first in range(0, tasks, size):
        workspace = np.zeros(_WORKSPACE, np.int64)
        workspace[Workspace.NEXT_TASK], workspace[Workspace.HELPERS] = first, helpers
        workspace[Workspace.STOP_TASK] = min(first + size, tasks)
        scratch = _scratch(helpers + 1, scratch_bytes)
        status |= kernel((header, numbers, workspace, scratch, *tables), team)
    return bool(status)


def run(
    job: Job,
    tasks: int,
    effort: float,
    *tables: Array,
    parameters: Sequence[float] = (),
    scratch_bytes: int = 0,
    most_threads: int = 0,
) -> bool:
    """Whether a task raised its flag. A task's `effort` is in elements of entropy."""
    if not tasks:
        return False
    kernel = _kernel(job)
    if tasks * effort >= 2 * _THREAD or most_threads > 1:
        how = tasks, effort, tables, parameters, scratch_bytes, most_threads
        return launch(kernel, _HEADER, *how)
    # So short a job needs no team and no rounds, which would take longer than it does.
    workspace, scratch = np.zeros(_WORKSPACE, np.int64), _scratch(1, scratch_bytes)
    workspace[_STOP] = tasks
    return bool(kernel((_HEADER, np.array(parameters, float), workspace, scratch, *tables), 0))
