"""SciPy's sparse arrays, as compressed rows whose indices have been checked."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array
from .encoded import Encoded


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's, of one or two dimensions."""
    sparse = sys.modules.get("scipy.sparse")
    kinds = getattr(sparse, "sparray", ()), getattr(sparse, "spmatrix", ())
    return isinstance(value, kinds) and getattr(value, "ndim", 0) <= 2


@dataclass(eq=False)
class Sparse(Encoded):
    """A row's indices rise. A slice of the rows shares the arrays, and has its own `starts`."""

    data: Array
    indices: Array
    starts: Array
    classes: int
    dtype: np.dtype[Any]  # The caller's. The data's may be wider.
    ndim: int = 2
    class_axis: int = -1

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        shape = len(self.starts) - 1, self.classes
        return shape[::-1] if self.class_axis == -2 else shape[-self.ndim :]

    @property
    def stored(self) -> slice:
        return slice(int(self.starts[0]), int(self.starts[-1]))

    @property
    def lengths(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def mean_length(self) -> float:
        return (self.stored.stop - self.stored.start) / max(1, len(self.starts) - 1)

    def by_rows(self) -> Sparse:
        """With two dimensions, and the classes last."""
        return replace(self, ndim=2, class_axis=-1)

    def reduced(self, ufunc: np.ufunc, values: Array | None = None) -> Array:
        """Each row's stored numbers, or such `values`, in float64. An empty row gives 0."""
        values = self.data[self.stored] if values is None else values
        found, some = np.zeros(len(self.starts) - 1), self.lengths > 0
        with np.errstate(all="ignore"):
            found[some] = ufunc.reduceat(values, self.starts[:-1][some] - self.starts[0], 0, float)
        return found

    def sum(self, axis: int) -> Array:
        return self.reduced(np.add)

    def max(self, axis: int) -> Array:
        return self.reduced(np.maximum)

    def __getitem__(self, index: Any) -> Any:
        given = index if isinstance(index, tuple) else (index,)
        parts = [*given, *[slice(None)] * (self.ndim - len(given))]
        if self.ndim == len(parts) == 2 and all(type(part) is slice for part in parts):
            first, stop, step = parts[-3 - self.class_axis].indices(len(self.starts) - 1)
            if step == 1 and parts[self.class_axis].indices(self.classes) == (0, self.classes, 1):
                return replace(self, starts=self.starts[first : max(first, stop) + 1])
        return np.asarray(self)[index]

    def dense(self, rows: Array) -> Array:
        """The rows of these numbers."""
        starts = self.starts[rows]
        lengths = self.starts[rows + 1] - starts
        found = np.zeros((len(rows), self.classes), self.dtype)
        shifts = starts - (lengths.cumsum() - lengths)
        places = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        found[np.repeat(np.arange(len(rows)), lengths), self.indices[places]] = self.data[places]
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        found = np.asarray(self.dense(np.arange(len(self.starts) - 1)), dtype)
        return found.T if self.class_axis == -2 else found.reshape(self.shape)
