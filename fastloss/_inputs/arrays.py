"""The types of elements that kernels read, and those of results."""

from functools import cache
from typing import Any

import numpy as np

from .._codegen.simd.storage import Storage

type Array = np.ndarray[Any, Any]
# Holds a torch tensor's bfloat16, for which NumPy has no type of its own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
_FAMILIES = {"f": "float", "i": "int", "u": "uint", "b": "bool"}
_PLAIN = frozenset(map(np.dtype, ("f4", "f8", "i4", "i8")))


@cache
def storage_of(dtype: np.dtype[Any]) -> Storage | None:
    if dtype == BFLOAT16 or dtype.name == "bfloat16":
        return Storage("bfloat", 2, not dtype.isnative)
    if (
        dtype.kind in _FAMILIES
        and dtype.itemsize <= 8
        and issubclass(dtype.type, np.number | np.bool)
    ):
        return Storage(_FAMILIES[dtype.kind], dtype.itemsize, not dtype.isnative)
    return None


def is_float(dtype: np.dtype[Any]) -> bool:
    storage = storage_of(dtype)
    return storage is not None and storage.family in ("float", "bfloat")


def fits_float32(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize <= (4 if is_float(dtype) else 2)


def result_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    sizes = [dtype.itemsize for dtype in dtypes if is_float(dtype)]
    return np.dtype(np.float32 if sizes and max(sizes) <= 4 else np.float64)


def as_plain(array: Array) -> Array:
    """The same numbers in C order, as floats or signed integers of 32 or 64 bits."""
    if array.dtype in _PLAIN:
        return np.ascontiguousarray(array)
    wide = as_float64(array) if array.dtype == BFLOAT16 else array
    return np.ascontiguousarray(wide, np.float32 if fits_float32(array.dtype) else float)


def as_floats(array: Array) -> Array:
    """`as_plain`, but with no integers, which cannot pad a row of logits."""
    plain = as_plain(array)
    return plain if plain.dtype.kind == "f" else plain.astype(float)


def as_float64(array: Array) -> Array:
    if array.dtype == np.float64:
        return array.copy()
    if array.dtype == BFLOAT16:
        array = np.asarray(array["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):  # A signalling NaN sets the flag.
        return array.astype(np.float64)
