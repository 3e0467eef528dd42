"""Dask arrays: each chunk of p meets each chunk of q."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._inputs.arrays import Array
from .._inputs.containers import is_lazy
from .._interop.lazy import in_chunks
from .._runtime import threads
from .blocks import MOST_ROWS, Blocks, cut
from .measure import Measure
from .nearest import search
from .pairwise import fill


def _in_chunks(rows: Any, most: int) -> Any:
    """Of whole rows, and with no more values than the caller's chunks, if a row allows."""
    count, classes = rows.shape
    if is_lazy(rows):
        most = min(most, rows.chunksize[0] * rows.chunksize[1] // classes)
    pieces = cut(count, most) or [slice(0, 0)]
    chunks = tuple(piece.stop - piece.start for piece in pieces), (classes,)
    if is_lazy(rows):
        return rows.rechunk(chunks)
    if type(rows) is np.ndarray:
        return in_chunks(rows, chunks)
    name = f"rows-{uuid.uuid4().hex}"
    graph = {(name, number, 0): rows[piece] for number, piece in enumerate(pieces)}
    return da.Array(graph, name, chunks, meta=np.empty((0, 0), rows.dtype))


@in_standard_mode
def _work(
    function: Callable[[Blocks], Array], measure: Measure, p: Any, top: Array, q: Any, left: Array
) -> Array:
    with threads.alone():
        return function(Blocks(measure, p[0], q[0], (int(top[0]), int(left[0]))))


def _meetings(
    function: Callable[[Blocks], Array],
    measure: Measure,
    p: Any,
    q: Any,
    dtype: Any,
    width: int = 0,
) -> Any:
    """The function's result for each two chunks has a column for each row of q, or `width`."""
    p, q = _in_chunks(p, MOST_ROWS), _in_chunks(q, MOST_ROWS * (64 if width else 1))
    top, left = (da.from_array(np.cumsum((0, *x.chunks[0][:-1])), chunks=1) for x in (p, q))
    return da.blockwise(
        partial(_work, function, measure),
        "ij",
        *(p, "ic", top, "i", q, "jc", left, "j"),
        token=measure.loss.name,
        meta=np.empty((0, 0), dtype),
        align_arrays=False,
        adjust_chunks={"i": p.chunks[0], "j": width or q.chunks[0]},
    )


def _matrix(dtype: np.dtype[Any], blocks: Blocks) -> Array:
    return fill(blocks, np.empty(blocks.shape, dtype), dtype)


def pairwise(measure: Measure, p: Any, q: Any) -> Any:
    return _meetings(partial(_matrix, measure.dtype), measure, p, q, measure.dtype)


def _records(values: Array, indices: Array) -> Array:
    return np.asarray(np.rec.fromarrays([values, indices], names="value,index"))


def _candidates(k: int, dtype: Any, alone: bool, blocks: Blocks) -> Array:
    return _records(*search(blocks, k, dtype, alone))


@in_standard_mode
def _best(k: int, found: Array, **_: Any) -> Array:
    """In order, with NaN last."""
    return np.take_along_axis(found, np.lexsort((found["index"], found["value"]))[:, :k], 1)


def nearest(measure: Measure, p: Any, q: Any, k: int, alone: bool) -> tuple[Any, Any]:
    dtype, best = np.dtype([("value", measure.dtype), ("index", np.int64)]), partial(_best, k)
    found = _meetings(partial(_candidates, k, measure.dtype, alone), measure, p, q, dtype, k)
    found = da.reduction(found, best, best, 1, True, dtype, output_size=k, meta=found._meta)
    return found["value"], found["index"]
