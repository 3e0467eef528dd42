"""Run a scan over the rows of an array, whose classes lie along its last axis."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._codegen.abi import Header
from .._codegen.kernel import Kernel
from .._codegen.scans.scan import SKIPPED, Routine, Word, scanner, width_of
from .._codegen.simd.lanes import F32, F64, Kind, size_of
from .._codegen.simd.storage import Storage
from .._codegen.transfer import transfer
from .._inputs.arrays import Array, storage_of
from .jobs import launch

type _Way = tuple[np.dtype[Any], int]  # An array's dtype, and the stride of its classes.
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
) -> tuple[Kernel, Array]:
    """The kernel and its header."""
    dtype, stride = source
    words = {
        Word.LISTED: listed,
        Word.SOURCE_STRIDE: stride,
        Word.TARGET_STRIDE: target[1] if target else 0,
        Word.DIRECT: stride * (storage_of(dtype) == Storage("float", stride)),
        Word.READ_FLOAT32: routine.single and _mover(dtype, F32),
        Word.READ_FLOAT64: _mover(dtype, F64),
        Word.WRITE: _mover(target[0], routine.real, True) if target else 0,
    }
    header = np.array([*[0] * len(Header), *(words[word] for word in Word)], np.int64)
    header[Header.CLASSES] = classes
    return scanner(routine), header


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
    kernel, header = _set_up(routine, classes, listed, (source.dtype, source.strides[-1]), way)
    written = (source, offsets) if target is None else (target, _offsets(target))
    arrays, effort = (source, offsets, *written, *tables), classes + _ROW * (1 + listed)
    scratch = routine.scratch_bytes(classes, listed)
    launch(kernel, header, len(offsets), effort, arrays, parameters, scratch)
