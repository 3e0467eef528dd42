"""The matrix of a measure between each row of p and each of q."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._codegen.float_mode import in_standard_mode
from .._codegen.jobs.entries import BAND, Mirror
from .._inputs.arrays import Array
from .._inputs.containers import is_lazy
from .._inputs.outputs import as_output, assign, check_shape, deliver
from .._inputs.sparse import Sparse
from .._inputs.tensors import outside_graphs
from .._interop.compute import NO_LAZY_OUT
from .._runtime import allowance, dispatch, jobs
from ..lang.signatures import Data, Floats
from .blocks import Blocks
from .measure import Measure
from .reading import read

_ALWAYS_FITS = 2**26  # Bytes, for which the limits are not worth reading.


def _allocated(measure: Measure) -> Array:
    size = measure.shape[0] * measure.shape[1] * measure.dtype.itemsize
    try:
        if size > _ALWAYS_FITS and size > allowance.memory():
            raise MemoryError
        return np.empty(measure.shape, measure.dtype)
    except MemoryError:
        raise MemoryError(
            f"a result of shape {measure.shape} needs {size / 1e9:,.1f} GB, which is more than "
            "there is: use nearest for the closest rows, or pass out=, which may be a memory map"
        ) from None


def fill(blocks: Blocks, out: Array, dtype: np.dtype[Any], symmetric: bool = False) -> Array:
    in_place = out.dtype == dtype and out.flags.aligned and out.strides[1] == dtype.itemsize
    for rows in blocks.bands:
        for block in blocks.of_band(rows, out if in_place else None, symmetric and in_place):
            if not in_place:
                assign(out[block.rows, block.columns], block.entries)
        if symmetric and in_place:
            corner, count = out[rows.start :, rows.start :], rows.stop - rows.start
            job, tasks = Mirror(dtype.itemsize == 4), -(-len(corner) // BAND)
            jobs.run(job, tasks, BAND * count, corner, parameters=[count])
    return out


def _apart(rows: Any, out: Array) -> Any:
    """Rows that `out` would overwrite are copied."""
    if isinstance(rows, Sparse) and dispatch.overlap(rows.data, out):
        return replace(rows, data=rows.data.copy())
    return rows.copy() if type(rows) is np.ndarray and dispatch.overlap(rows, out) else rows


@outside_graphs
@in_standard_mode
def pairwise(
    measure: Callable[..., object],
    p: Data,
    q: Data | None = None,
    *,
    out: ArrayLike | None = None,
    **options: object,
) -> Floats:
    """The matrix whose ``[i, j]`` is ``measure(p[i], q[j], **options)``. q defaults to p.

    Args:
        measure: Any measure of two distributions, such as `js_divergence`, or your own.
        p, q: Rows in any form, dense or sparse. A single row, in one dimension, has no axis in the
            result. Dask arrays give a lazy one.
        out: A float array of the result's shape, to receive it. It may be a memory map.

    >>> import fastloss as fl
    >>> fl.pairwise(fl.kl_divergence, [[4, 0], [2, 2]], base=2)
    array([[ 0.,  1.],
           [inf,  0.]])
    """
    how, p, q = read("pairwise", measure, p, q, options)
    kept = tuple(slice(None) if origin.ndim == 2 else 0 for origin in how.origins)
    if is_lazy(p) or is_lazy(q):
        if out is not None:
            raise ValueError(NO_LAZY_OUT)
        from . import lazy  # Dask is optional, and slow to import.

        return lazy.pairwise(how, p, q)[kept]
    if out is None:
        return fill(Blocks(how, p, q), _allocated(how), how.dtype, how.is_symmetric)[kept]
    view = as_output(out)
    check_shape(view, np.broadcast_to(0, how.shape)[kept].shape, "result")
    whole = view[tuple(None if part == 0 else part for part in kept)]
    fill(Blocks(how, _apart(p, view), _apart(q, view)), whole, how.dtype, how.is_symmetric)
    deliver(out, view)
    return out  # type: ignore[return-value]
