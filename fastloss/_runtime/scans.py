"""Run a scan over the rows of an array, whose classes lie along its last axis."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._codegen.abi import TALLY, Header, Workspace
from .._codegen.kernel import Kernel
from .._codegen.scans.scan import SKIPPED, Routine, Word, scanner, width_of
from .._codegen.simd.lanes import F32, F64, Kind, size_of
from .._codegen.simd.memory import CACHE_LINE
from .._codegen.simd.storage import Storage
from .._codegen.transfer import transfer
from .._inputs.arrays import Array, storage_of
from . import threads

type _Way = tuple[np.dtype[Any], int]  # An array's dtype, and the stride of its classes.
_WORKSPACE = len(Workspace) + len(TALLY)
# In elements: the most that a thread claims, what repays a helper, what repays releasing the GIL,
# and what a thread does without a look at Ctrl-C.
_TASK, _THREAD, _WITHOUT_GIL, _BETWEEN_SIGNALS = 2**20, 2**15, 2**18, 2**28
_TASKS_EACH = 8  # Enough to even out the threads.
_ROW = 64  # The effort of a row, beyond that of its elements.


def _offsets(array: Array) -> Array:
    """Of each row, in C order."""
    if array.flags.c_contiguous:
        return np.arange(0, array.nbytes, array.shape[-1] * array.itemsize)
    offsets = np.zeros((), np.int64)
    for length, stride in zip(array.shape[:-1], array.strides, strict=False):
        offsets = offsets[..., None] + np.arange(length) * stride
    return offsets.ravel()


def _mover(dtype: np.dtype[Any], real: Kind, writes: bool = False) -> int:
    storage = storage_of(dtype)
    assert storage
    return transfer(storage, Storage("float", size_of(real)), width_of(real), writes, False)


@lru_cache(256)
def _set_up(
    routine: Routine, classes: int, listed: int, source: _Way, target: _Way | None
) -> tuple[Kernel, Array, int]:
    """The kernel, its header, and the bytes of each thread's scratch."""
    # Threads must not share a line, nor the pair that it is fetched with.
    each = routine.scratch_bytes(classes, listed) // CACHE_LINE * CACHE_LINE + 3 * CACHE_LINE
    dtype, stride = source
    words = {
        Word.LISTED: listed,
        Word.SCRATCH_BYTES: each,
        Word.SOURCE_STRIDE: stride,
        Word.TARGET_STRIDE: target[1] if target else 0,
        Word.DIRECT: stride * (storage_of(dtype) == Storage("float", stride)),
        Word.READ_FLOAT32: routine.single and _mover(dtype, F32),
        Word.READ_FLOAT64: _mover(dtype, F64),
        Word.WRITE: _mover(target[0], routine.real, True) if target else 0,
    }
    header = np.array([*[0] * len(Header), *(words[word] for word in Word)], np.int64)
    header[Header.CLASSES] = classes
    return scanner(routine), header, each


def scan(
    routine: Routine,
    source: Array,
    tables: Sequence[Array],
    listed: int = 0,
    parameters: Sequence[float] = (),
    target: Array | None = None,
    wanted: Array | None = None,
) -> None:
    """`tables` hold 8-byte numbers in C order. Rows that are not `wanted` are left alone."""
    offsets, classes = _offsets(source), source.shape[-1]
    if wanted is not None:
        offsets[~wanted.ravel()] = SKIPPED
    way = None if target is None else (target.dtype, target.strides[-1])
    kernel, header, each = _set_up(
        routine, classes, listed, (source.dtype, source.strides[-1]), way
    )
    rows, effort = len(offsets), classes + _ROW * (1 + listed)
    team, helpers = threads.gather(min(rows, rows * effort // _THREAD))
    header = header.copy()
    header[Header.RELEASES_GIL] = rows * effort > _WITHOUT_GIL
    # A thread prefetches the row that follows its own, so it should take many in a row.
    header[Header.GROUP] = min(_TASK // effort, rows // (_TASKS_EACH * (helpers + 1))) + 1
    written = (source, offsets) if target is None else (target, _offsets(target))
    size = (_BETWEEN_SIGNALS // effort + 1) * (helpers + 1)
    for first in range(0, rows, size):
        workspace = np.zeros(_WORKSPACE, np.int64)
        workspace[Workspace.NEXT_TASK], workspace[Workspace.HELPERS] = first, helpers
        workspace[Workspace.STOP_TASK] = min(first + size, rows)
        scratch = np.zeros(each * (helpers + 1), np.uint8)
        shared = header, np.array(parameters, float), workspace, scratch
        kernel((*shared, source, offsets, *written, *tables), team)
