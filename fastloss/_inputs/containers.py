"""See any container of numbers as a NumPy array, without a copy where its memory allows."""

import math
import numbers
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from . import cures, tensors
from .arrays import BFLOAT16, Array, as_float64, storage_of
from .errors import Cure, InputTypeError, InputValueError
from .logits import Logits
from .top_k import TOP_K_SERVES, TopK

_HOST_DEVICES = 1, 3, 11  # DLPack's numbers for main memory, plain or pinned.


def is_lazy(value: Any) -> bool:
    dask = sys.modules.get("dask.array")
    return isinstance(value, getattr(dask, "Array", ()))


def refuse_unknown_lengths(name: str, shape: Sequence[float]) -> None:
    if any(map(math.isnan, shape)):
        raise ValueError(f"{name} has chunks of unknown size: call its compute_chunk_sizes()")


def _masked(name: str, whole: bool, logits: bool, fill: str, kept: str) -> InputTypeError:
    """Only in some arguments does a masked entry mean what a 0 does."""
    found, maybe_labels = [], name == "p" and whole and not logits
    if name in ("p", "q", "theta", "sample_weight", "class_weight"):
        purpose = "if the masked entries are classes without mass, or stand for 0"
        cure = cures.convert(name, purpose, "{}" + fill % ("-np.inf" if logits else "0"))
        found.append(replace(cure, for_labels=False if maybe_labels else None))
    if name in ("target", "prediction") or maybe_labels:
        found.append(replace(cures.skip_masked(name, fill % "0", kept), for_labels=maybe_labels))
    return InputTypeError(f"{name} has masked entries", found)


def _refuse_foreign(name: str, value: Any, logits: bool) -> None:
    kind = type(value)
    if kind is Logits:
        raise InputTypeError(f"{name} is Logits already, and needs no second marker")
    if kind is TopK:
        raise InputTypeError(f"{name} is a TopK, {TOP_K_SERVES}")
    if hasattr(kind, "todense"):
        code = "{}.toarray()" if hasattr(kind, "toarray") else "{}.todense()"
        raise InputTypeError(f"{name} is sparse", [cures.convert(name, "for a dense array", code)])
    if hasattr(kind, "__dlpack_device__"):
        with suppress(BufferError):  # An array that is spread over devices names none.
            if value.__dlpack_device__()[0] not in _HOST_DEVICES:
                code = "{}.get()" if hasattr(kind, "get") else "jax.device_get({})"
                cure = cures.convert(name, "to copy it from there", code)
                raise InputTypeError(f"{name} is on a GPU", [cure])
    if hasattr(kind, "filled") and np.ma.is_masked(value):
        raise _masked(name, value.dtype.kind in "iu", logits, ".filled(%s)", "~{}.mask")


def _stacked(name: str, items: Sequence[Any], logits: bool) -> Any:
    try:
        parts = [item if type(item) is np.ndarray else view(name, item, logits) for item in items]
    except InputTypeError as error:  # Its cures are for one item, and not for the list.
        raise InputTypeError(f"an item of {error.fact}") from None
    if len({part.dtype == BFLOAT16 for part in parts}) > 1:
        parts = [as_float64(p).astype(np.float32) if p.dtype == BFLOAT16 else p for p in parts]
    return parts


def view(name: str, value: Any, logits: bool = False) -> Array:
    """An array of any dtype."""
    if tensors.is_tensor(value):
        if hasattr(value, "get_mask"):
            whole = not value.dtype.is_floating_point
            raise _masked(name, whole, logits, ".to_tensor(%s)", "{}.get_mask()")
        return tensors.view(name, value, logits)
    if not isinstance(value, list | tuple):
        _refuse_foreign(name, value, logits)
    elif tensors.holds_arrays(value):
        value = _stacked(name, value, logits)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputValueError(f"{name} is not a rectangular array: {error}") from None
    return _from_vectors(name, array, logits) if array.dtype == object else array


def _from_vectors(name: str, cells: Array, logits: bool) -> Array:
    """Give an array of arrays its further axes. A missing one is NaN."""
    kinds = set(map(type, cells.flat))
    absent = kinds & {type(None), float, type(getattr(sys.modules.get("pandas"), "NA", None))}
    vectors = kinds - absent
    if not vectors or not all(hasattr(k, "shape") or k in (list, tuple) for k in vectors):
        return cells
    if any(issubclass(kind, np.generic) for kind in vectors):
        return cells
    present = np.array([type(c) in vectors for c in cells.flat]) if absent else slice(None)
    rows = cells.ravel()[present].tolist()
    if isinstance(rows[0], np.ndarray) and rows[0].shape == () and rows[0].dtype == object:
        return cells  # A box around something else, and no vector.
    if tensors.is_recorded(rows):
        raise InputTypeError(f"{name} holds tensors that require grad: stack or detach them")
    array = view(name, rows, logits)
    return with_missing(array, present if absent else None).reshape(cells.shape + array.shape[1:])


def with_missing(rows: Array, present: Any) -> Array:
    """Spread the rows over the places that are `present`, with NaN between."""
    if present is None or np.all(present):
        return rows
    rows = as_float64(rows).astype(np.float32) if rows.dtype == BFLOAT16 else rows
    dtype = rows.dtype if rows.dtype.kind in "fO" else float
    result = np.full((len(present), *rows.shape[1:]), np.nan, dtype)
    result[present] = rows
    return result


def _converted(name: str, array: Array, dtype: type) -> Array:
    try:
        with np.errstate(all="ignore", over="raise"):
            return array.astype(dtype)
    except ArithmeticError:
        raise InputValueError(f"{name} holds a number that is too large for float64") from None


def _not_numbers(name: str, array: Array) -> InputTypeError:
    fact, found = f"{name} must hold real numbers, not {array.dtype}", list[Cure]()
    if array.dtype == "V2":
        code = "{}.view(ml_dtypes.bfloat16)"
        found.append(cures.convert(name, "for bfloat16 that np.save stored as bytes", code))
    elif array.dtype.kind in "OSTU":
        if name in ("p", "labels"):
            found.append(cures.classes())
        if name == "groups":
            return InputTypeError(fact, [cures.RENUMBER])
        with suppress(TypeError, ValueError):
            purpose = "to read them as floats, and missing values as NaN"
            array.astype(float)
            found.append(cures.convert(name, purpose, "np.asarray({}, float)"))
    return InputTypeError(fact, found)


def as_array(name: str, value: Any, logits: bool = False) -> Array:
    """An array that kernels can read."""
    if type(value) is np.ndarray and storage_of(value.dtype):
        return value
    array = view(name, value, logits)
    dtype = array.dtype
    if storage_of(dtype):
        return array
    if dtype.kind == "c":
        found = [("for its real part", "{}.real"), ("for its size", "abs({})")]
        raise InputTypeError(f"{name} is complex", [cures.convert(name, *way) for way in found])
    if dtype.kind == "O":
        kinds = set(map(type, array.flat))
        if all(issubclass(kind, numbers.Integral | np.bool) for kind in kinds):
            with suppress(OverflowError):
                return array.astype(np.int64)
        if all(issubclass(kind, numbers.Real | np.bool) for kind in kinds):
            return _converted(name, array, np.float64)
    elif np.can_cast(dtype, np.float32) or dtype.kind == "f":  # 8-bit floats, or long doubles.
        return _converted(name, array, np.float32 if dtype.itemsize < 4 else np.float64)
    raise _not_numbers(name, array)
