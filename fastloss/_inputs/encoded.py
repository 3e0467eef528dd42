"""An array whose rows are stored in a compact code, and are decoded only when they are wanted."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import Array


class Encoded:
    """A slice of its rows is encoded too. `np.asarray`, or any other index, decodes."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    class_axis = -1  # It cannot be cut along this one.

    def __init__(self, decode: Callable[..., Array], codes: Array, *others: Array) -> None:
        """`codes` has the array's shape, and the `others` have its rows' axes first."""
        self._decode, self._parts = decode, (codes, *others)
        self.shape: tuple[int, ...] = codes.shape
        self.ndim, self.size = codes.ndim, math.prod(codes.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        rows = tuple(itertools.takewhile(lambda i: type(i) in (int, slice), index[: self.ndim - 1]))
        part = Encoded(self._decode, *(x[(*rows, ...)] for x in self._parts))
        rest = index[len(rows) :]
        if all(type(i) is slice and i == slice(None) for i in rest):
            return part
        return np.asarray(part)[(*(slice(None) for i in rows if type(i) is slice), *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an encoded array has no view: it must be decoded")
        return np.asarray(self._decode(*self._parts), dtype)

    def __repr__(self) -> str:
        return f"<encoded array of shape {self.shape}>"
