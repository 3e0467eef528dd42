"""The likeliest classes of each row."""

import math
from functools import partial

import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._codegen.scans.selection import Selection
from .._inputs.arrays import Array, fits_float32, result_dtype
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._inputs.options import Axis, Errors, integer
from .._inputs.top_k import TopK
from .._interop.blocks import map_rows
from .._runtime.scans import scan
from ..lang.signatures import Data
from .coarse import Coarsener, by_rows
from .entropy import entropy
from .softmax import log_softmax


def _likeliest(coarsener: Coarsener, k: int, array: Array) -> Array:
    """Each row's indices, and then their log-probabilities, in float64."""
    of_logits = coarsener.form == "logits"
    indices = np.empty((*array.shape[:-1], k), np.int64)
    scan(Selection(fits_float32(array.dtype), -math.inf if of_logits else 0), array, [indices], k)
    coarse = coarsener.records(array, indices)[..., : k + 1]
    with np.errstate(all="ignore"):
        logits = coarse if of_logits else np.log(coarse)
    logarithms = log_softmax(logits, errors="nan")[..., :k]
    return np.concatenate([indices, logarithms], -1)


@in_standard_mode
def top_k(
    p: Data, k: int, *, axis: Axis = -1, normalize: bool | None = None, errors: Errors = "raise"
) -> TopK:
    """The k likeliest classes of each row, the likeliest first, with their log-probabilities.

    They lie along the last axis of the result. A tie goes to the first class, and a row with fewer
    than k classes that have mass is padded. The options are those of `entropy`.

    >>> import fastloss as fl
    >>> top = fl.top_k([[1, 5, 2], [0, 0, 4]], 2)
    >>> top.indices.tolist(), top.log_probabilities.round(2).tolist()
    ([[1, 2], [2, -1]], [[-0.47, -1.39], [0.0, -inf]])
    """
    array, axis = by_rows("p", p, axis)
    if not 1 <= (k := integer("k", k)) <= (classes := array.shape[-1]):
        raise ValueError(f"k must be from 1 to {classes}, the number of classes, not {k}")
    if classes == 1 and normalize is None:  # It words the refusal of a single class.
        entropy(Logits(array) if isinstance(p, Logits) else array, errors="nan")
    dtype = result_dtype(array.dtype)
    coarsener = Coarsener.of(entropy, "p", p, array, dtype, normalize, errors)  # type: ignore[arg-type]
    try:
        found = map_rows(partial(_likeliest, coarsener, k), 2 * k, float, array)
    except InvalidValueError as error:
        *row, last = error.index
        raise error.at([*row[:axis], last, *row[axis:]]) from None
    with np.errstate(over="ignore"):
        return TopK(found[..., :k].astype(np.int64), found[..., k:].astype(dtype))
