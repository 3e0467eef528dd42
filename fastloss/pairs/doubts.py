"""A bit for each entry of a block, set where it is still to be computed."""

import numpy as np

from .._inputs.arrays import Array

NO_DIAGONAL = -(2.0**40)  # As the column of the diagonal in row 0: it is left of every entry.


def none(shape: tuple[int, ...]) -> Array:
    return np.zeros((shape[0], -(-shape[1] // 64)), np.uint64)


def every(shape: tuple[int, ...], diagonal: float) -> Array:
    """But for whole words left of the diagonal."""
    ends = np.arange(64, shape[1] + 64, 64)
    words = ~np.uint64(0) >> np.maximum(ends - shape[1], 0).astype(np.uint64)
    return np.where(ends > np.arange(shape[0])[:, None] + diagonal, words, 0)


def columns(doubts: Array) -> Array:
    """Those with a doubt in any row."""
    words = np.bitwise_or.reduce(doubts)
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))


def first(doubts: Array) -> Array:
    """Each row's first column in doubt, or else one beyond all words."""
    found = np.full(len(doubts), 64 * doubts.shape[1])
    for number, words in reversed(list(enumerate(doubts.T))):
        lowest = np.bitwise_count(~words & words - 1).astype(int)
        found = np.where(words, 64 * number + lowest, found)
    return found
