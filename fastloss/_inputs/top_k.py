"""A distribution of which only the likeliest classes are known."""

from typing import Any, Literal, NamedTuple

import numpy as np

from .names import Names, listed
from .options import choice

TOP_K_SERVES = "which serves only as p of cross_entropy, kl_divergence, js_divergence and compare"


class RowAxis(NamedTuple):
    dim: Any = None  # Its own name, in xarray.
    names: Names | None = None


def _picked(axes: tuple[RowAxis, ...], shape: tuple[int, ...], index: Any) -> tuple[RowAxis, ...]:
    """An axis keeps its names if indexing leaves it an axis of its own."""
    grids = np.indices(shape, sparse=True)
    places = [np.broadcast_to(grid, shape)[index] for grid in grids[:-1]]
    if not places or not places[0].size:
        return ()
    found = [RowAxis()] * (places[0].ndim - 1)
    for number, ((dim, names), own) in enumerate(zip(axes, places, strict=False)):
        lines = [np.moveaxis(own, axis, -1)[(0,) * len(found)] for axis in range(len(found))]
        varying = [axis for axis, line in enumerate(lines) if np.ptp(line)]
        if not varying and len(found) == len(places) and len(lines[number]) == 1:
            varying = [number]
        if len(varying) == 1:
            every = None if names is None else listed(names)
            found[varying[0]] = RowAxis(dim, every and [every[i] for i in lines[varying[0]]])
    return tuple(found)


class TopK:
    """Some classes of each row, along the last axis, with their log-probabilities.

    An index of -1 pads a row. All the other classes are one bucket, so a divergence from it is a
    lower bound on the true one. With ``tail="drop"``, both sides are renormalised on the listed
    classes instead. It serves as p of `cross_entropy`, `kl_divergence`, `js_divergence` and
    `compare`, which check it. Indexing it indexes both arrays.

    >>> import fastloss as fl
    >>> print(fl.kl_divergence(fl.TopK([2], [0.0]), fl.Logits([5, 5, 5, 5]), base=2).round(9))
    2.0
    """

    __slots__ = ("indices", "log_probabilities", "names", "rows", "tail")

    def __init__(
        self, indices: Any, log_probabilities: Any, tail: Literal["bucket", "drop"] = "bucket"
    ) -> None:
        self.indices, self.log_probabilities = indices, log_probabilities
        self.tail = choice("tail", tail, "bucket", "drop")
        self.names: Any = None  # Of all the classes, if `top_k` took it from a frame.
        self.rows: tuple[RowAxis, ...] = ()  # Likewise.

    def __getitem__(self, index: Any) -> TopK:
        part = TopK(self.indices[index], self.log_probabilities[index], self.tail)
        part.names = self.names
        part.rows = self.rows and _picked(self.rows, self.indices.shape, index)
        return part

    __iter__ = None  # Or `indices, values = top` would unpack two rows.

    def __repr__(self) -> str:
        return f"TopK({self.indices!r}, {self.log_probabilities!r}, tail={self.tail!r})"
