"""Share a ufunc's work among the threads."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from .._codegen.jobs.pieces import PIECE, Pieces
from .._codegen.ufuncs import Loop
from .._inputs.arrays import Array
from . import jobs

_EFFORT = 4 * PIECE


def _words(address: int, count: int) -> list[int]:
    return (ctypes.c_int64 * count).from_address(address)[:]


def _has_no_order(walks: list[tuple[int, int]], length: int) -> bool:
    """NumPy lets the output overlap an input where one pass, in order, is right."""

    def span(start: int, step: int) -> list[int]:
        return sorted((start, start + step * (length - 1)))

    *inputs, out = walks
    first, last = span(*out)
    spans = (span(*walk) for walk in inputs if walk != out)
    end = last + min(abs(out[1]), 8)  # An input's elements may be the narrower.
    return first < last and all(high < first or end <= low for low, high in spans)


def _is_shared(size: int) -> bool:
    return jobs.thread_count(-(-size // PIECE), _EFFORT) > 1


def _run(loop: Loop, walks: Sequence[Sequence[int]], rows: int, columns: int) -> None:
    height = max(1, PIECE // columns)
    tasks = -(-rows // height) * -(-columns // PIECE)
    tables = np.array([loop.function, loop.data, rows, columns, height]), np.array(walks)
    room = 8 * PIECE * (len(walks) - 1) * (height > 1)
    jobs.run(Pieces(loop.sizes), tasks, 4 * rows * columns / tasks, *tables, scratch_bytes=room)


def share_loop(loop: Loop, arguments: int) -> bool:
    """Whether it has run the loop, with the arguments at this address."""
    addresses, lengths, strides = _words(arguments, 3)
    (length,), operands = _words(lengths, 1), len(loop.sizes)
    walks = [*zip(_words(addresses, operands), _words(strides, operands), strict=True)]
    if not (_has_no_order(walks, length) and _is_shared(length)):
        return False
    _run(loop, [(start, 0, step) for start, step in walks], 1, length)
    return True


def share_call(loops: Mapping[tuple[np.dtype, ...], Loop], *given: object) -> Array | None:
    """The result for arrays that form a matrix, but no single run, or else None.

    NumPy would feed those to the loop in parts that are too short to share.
    """
    arrays = [x for x in given if type(x) is np.ndarray and x.flags.aligned]
    if not (loop := len(arrays) == len(given) and loops.get(tuple(x.dtype for x in arrays))):
        return None
    if all(x.flags.c_contiguous and x.shape == arrays[0].shape for x in arrays):
        return None
    try:
        operands, types = [*arrays, None], [*[None] * len(arrays), np.result_type(*arrays)]
        iterator = np.nditer(operands, ["zerosize_ok"], op_dtypes=types)
    except ValueError:  # The ufunc has better words for shapes that disagree.
        return None
    if iterator.ndim != 2 or not _is_shared(iterator.itersize):
        return None
    views = iterator.itviews
    _run(loop, [(view.ctypes.data, *view.strides) for view in views], *views[0].shape)
    return iterator.operands[-1]
