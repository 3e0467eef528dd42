"""Run a scan over the rows of an array, whose classes lie along its last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._codegen.abi import TALLY, Header, Workspace
from .._codegen.scans.scan import SKIPPED, Routine, Word, scanner, width_of
from .._codegen.simd.lanes import F32, F64, Kind, size_of
from .._codegen.simd.memory import CACHE_LINE
from .._codegen.simd.storage import Storage
from .._codegen.transfer import transfer
from .._inputs.arrays import Array, storage_of
from . import threads

# In elements: what a thread claims at once, what repays a helper, and what delays Ctrl-C.
_TASK, _THREAD, _BETWEEN_SIGNALS = 2**15, 2**15, 2**28
_ROW = 64  # The effort of a row, beyond that of its elements.


def _offsets(array: Array) -> Array:
    offsets = np.zeros((), np.int64)
    for length, stride in zip(array.shape[:-1], array.strides, strict=False):
        offsets = offsets[..., None] + np.arange(length) * stride
    return offsets


def _mover(array: Array, real: Kind, writes: bool = False) -> int:
    storage = storage_of(array.dtype)
    assert storage
    return transfer(storage, Storage("float", size_of(real)), width_of(real), writes, False)


def scan(
    routine: Routine,
    source: Array,
    tables: Sequence[Array],
    listed: int = 0,
    parameters: Sequence[float] = (),
    target: Array | None = None,
    wanted: Any = None,
) -> None:
    """`tables` hold 8-byte numbers in C order. Rows that are not `wanted` are left alone."""
    offsets, classes, stride = _offsets(source), source.shape[-1], source.strides[-1]
    if wanted is not None:
        np.copyto(offsets, SKIPPED, where=~wanted)
    rows, effort = offsets.size, classes + _ROW * (1 + listed)
    team, helpers = threads.gather(min(rows, rows * effort // _THREAD))
    # Threads must not share a line, nor the pair that it is fetched with.
    each = routine.scratch_bytes(classes, listed) // CACHE_LINE * CACHE_LINE + 3 * CACHE_LINE
    plain = storage_of(source.dtype) == Storage("float", stride)
    words = dict.fromkeys(Word, 0) | {
        Word.LISTED: listed,
        Word.SCRATCH_BYTES: each,
        Word.SOURCE_STRIDE: stride,
        Word.DIRECT: plain * stride,
        Word.READ_FLOAT32: routine.single and _mover(source, F32),
        Word.READ_FLOAT64: _mover(source, F64),
    }
    written = source, offsets
    if target is not None:
        written = target, _offsets(target)
        words[Word.TARGET_STRIDE] = target.strides[-1]
        words[Word.WRITE] = _mover(target, routine.real, True)
    header = np.array([*[0] * len(Header), *words.values()], np.int64)
    header[Header.CLASSES], header[Header.GROUP] = classes, _TASK // effort + 1
    header[Header.RELEASES_GIL] = rows * effort > 8 * _THREAD
    kernel, size = scanner(routine), (_BETWEEN_SIGNALS // effort + 1) * (helpers + 1)
    for first in range(0, rows, size):
        workspace = np.zeros(len(Workspace) + len(TALLY), np.int64)
        workspace[Workspace.NEXT_TASK], workspace[Workspace.HELPERS] = first, helpers
        workspace[Workspace.STOP_TASK] = min(first + size, rows)
        scratch = np.zeros(each * (helpers + 1), np.uint8)
        shared = header, np.array(parameters, float), workspace, scratch
        kernel((*shared, source, offsets, *written, *tables), team)
