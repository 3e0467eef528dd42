"""The rows of q that are nearest to each row of p."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._codegen.float_mode import in_standard_mode
from .._codegen.jobs.neighbours import VACANT, Offer
from .._inputs.arrays import Array
from .._inputs.containers import is_lazy
from .._inputs.options import integer
from .._inputs.tensors import outside_graphs
from .._runtime import jobs
from ..lang.signatures import Data, Floats
from .blocks import Blocks
from .doubts import NO_DIAGONAL
from .reading import read


class Neighbours(NamedTuple):
    values: Floats
    indices: NDArray[np.int64]


def first_few(values: Array, indices: Array, k: int) -> tuple[Array, Array]:
    """In order, with NaN last."""
    order = np.arange(len(values))[:, None], np.lexsort((indices, values))[:, :k]
    return values[order], indices[order]


def search(blocks: Blocks, k: int, dtype: Any, skips_itself: bool) -> tuple[Array, Array]:
    """A place that no row of q fills is NaN, with the index VACANT."""
    count = blocks.shape[0]
    values, indices = np.empty((count, k), dtype), np.empty((count, k), np.int64)
    top, left = blocks.origin
    for rows in blocks.bands:
        heap, columns = np.full((2, rows.stop - rows.start, k), VACANT)
        for block in blocks.of_band(rows):
            numbers = left + block.columns.start, top + rows.start if skips_itself else NO_DIAGONAL
            job, effort = Offer(values.itemsize == 4), block.entries.shape[1] / 4 + 100 * k
            jobs.run(job, len(heap), effort, block.entries, heap, columns, parameters=numbers)
        values[rows], indices[rows] = first_few(heap.view(float), columns, k)
    return values, indices


@outside_graphs
@in_standard_mode
def nearest(
    measure: Callable[..., object],
    p: Data,
    q: Data | None = None,
    *,
    k: int = 10,
    **options: object,
) -> Neighbours:
    """The k least entries in each row of `pairwise`, and their columns, with no whole matrix.

    The nearest comes first, and of equal ones the lower index. Without q, a row is not its own
    neighbour.

    >>> import fastloss as fl
    >>> values, indices = fl.nearest(fl.total_variation, [[4, 0], [0, 4], [3, 1]], k=1)
    >>> values.tolist(), indices.tolist()
    ([[0.25], [0.75], [0.25]], [[2], [2], [0]])
    """
    alone = q is None
    how, p, q = read("nearest", measure, p, q, options)
    if how.origins[1].ndim == 1:
        raise ValueError("q is a single row, but nearest looks among the rows of q for each of p")
    k, most = integer("k", k), how.shape[1] - alone
    if not 1 <= k <= most:
        among = "other rows of p" if alone else "rows of q"
        raise ValueError(f"k must be from 1 to {most}, the number of {among}, not {k}")
    if is_lazy(p) or is_lazy(q):
        from . import lazy  # Dask is optional, and slow to import.

        found = lazy.nearest(how, p, q, k, alone)
    else:
        found = search(Blocks(how, p, q), k, how.dtype, alone)
    return Neighbours(*(part if how.origins[0].ndim == 2 else part[0] for part in found))
