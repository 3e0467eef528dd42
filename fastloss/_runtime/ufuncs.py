"""Share a ufunc's long loop among the threads."""

import ctypes

import numpy as np

from .._codegen.jobs.pieces import PIECE, Pieces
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


def share(function: int, operands: int, arguments: int) -> bool:
    """Whether it has run the loop at one address, with the arguments at another."""
    addresses, lengths, strides, _ = given = _words(arguments, 4)
    (length,) = _words(lengths, 1)
    walks = [*zip(_words(addresses, operands), _words(strides, operands), strict=True)]
    tasks = -(-length // PIECE)
    if not _has_no_order(walks, length) or jobs.thread_count(tasks, _EFFORT) == 1:
        return False
    jobs.run(Pieces(operands), tasks, _EFFORT, np.array([function, *given], np.int64))
    return True
