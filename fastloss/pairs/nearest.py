"""The rows of q that are nearest to each row of p."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._codegen.float_mode import in_standard_mode
from .._codegen.jobs.neighbours import VACANT, Offer, Rank
from .._inputs.arrays import Array
from .._inputs.containers import is_lazy
from .._inputs.options import integer
from .._inputs.tensors import outside_graphs
from .._runtime import jobs
from ..lang.signatures import Data, Floats
from .blocks import Blocks
from .doubts import NO_DIAGONAL
from .reading import read

_MOVE = 60  # The effort of taking one entry through a heap.


class Neighbours(NamedTuple):
    values: Floats
    indices: NDArray[np.int64]


def search(blocks: Blocks, k: int, dtype: Any, skips_itself: bool) -> tuple[Array, Array]:
    """A place that no row of q fills is NaN, with the index VACANT."""
    count = blocks.shape[0]
    values, indices = np.empty((count, k), dtype), np.empty((count, k), np.int64)
    (top, left), single = blocks.origin, values.itemsize == 4
    for rows in blocks.bands:
        heap = np.full((rows.stop - rows.start, k), VACANT)
        columns = heap.copy()
        for block in blocks.of_band(rows):
            numbers = left + block.columns.start, top + rows.start if skips_itself else NO_DIAGONAL
            job, effort = Offer(single), block.entries.shape[1] / 4 + 4 * _MOVE * k
            jobs.run(job, len(heap), effort, block.entries, heap, columns, parameters=numbers)
        jobs.run(Rank(single), len(heap), _MOVE * k, heap, columns, values[rows], indices[rows])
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
    k, most = integer("k", k), max(0, how.shape[1] - alone)
    if not 1 <= k <= most:
        among = "other rows of p" if alone else "rows of q"
        raise ValueError(f"k must be from 1 to {most}, the number of {among}, not {k}")
    if is_lazy(p) or is_lazy(q):
        from . import lazy  # Dask is optional, and slow to import.

        found = lazy.nearest(how, p, q, k, alone)
    else:
        found = search(Blocks(how, p, q), k, how.dtype, alone)
    return Neighbours(*(part if how.origins[0].ndim == 2 else part[0] for part in found))
