"""The numbers in what a benchmark returns, and how far they are from the first side's."""

import math
import numbers
import pickle
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

_BLOCK = 2**18


def _library(value: Any) -> set[str]:
    return {str(kind.__module__).partition(".")[0] for kind in type(value).__mro__}


def _array(value: Any) -> Any:
    """The value as an array of plain numbers, or else None."""
    if "torch" in _library(value) and hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = value.float() if value.dtype.itemsize < 4 and value.is_floating_point() else value
        value = value.numpy(force=True)
    if isinstance(value, list | Set):
        if not all(isinstance(x, numbers.Number) for x in value):
            return None
        value = value if isinstance(value, list) else sorted(value)
    elif not (isinstance(value, numbers.Number) or hasattr(type(value), "__array__")):
        return None
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    array = np.asarray(value)
    if array.dtype.kind in "biufc" and array.dtype.isbuiltin != 2:
        return array
    if array.dtype.kind not in "SUTMm" and not array.dtype.names:  # Such as bfloat16, or Decimal.
        with suppress(TypeError, ValueError, OverflowError):
            return array.astype(float)
    return None


def _parts(value: Any) -> dict[str, Any]:
    """What a container holds, by the words that reach it."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": part for key, part in value.items()}
    if hasattr(type(value), "tocoo"):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return {f".{name}": getattr(entries, name) for name in ("shape", "row", "col", "data")}
    if hasattr(type(value), "__array__"):
        names = getattr(value, "column_names", getattr(value, "columns", None))
        if (names := np.asarray(value).dtype.names if names is None else names) is not None:
            return {f"[{name!r}]": value[name] for name in names}
        array = np.asarray(value)
        value = list(array.flat) if array.dtype == object else []
    if isinstance(value, list | tuple | deque):
        length = {".__len__()": len(value)} if value and not isinstance(value, tuple) else {}
        return length | {f"[{place}]": part for place, part in enumerate(value)}
    if isinstance(value, type | ModuleType):
        return {}
    names = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    names += getattr(value, "__dict__", ())
    if "fastloss" in _library(value):  # Properties of other classes may do anything.
        names += [
            name for name in dir(value) if isinstance(getattr(type(value), name, 0), property)
        ]
    parts: dict[str, Any] = {}
    for name in names:
        with suppress(AttributeError, ValueError):
            parts |= {} if name.startswith("_") else {f".{name}": getattr(value, name)}
    return parts


def leaves(value: Any, place: str = "result", outer: tuple[int, ...] = ()) -> Iterator[Any]:
    """Each array of numbers, after its place. Text is left out, since it may hold a path."""
    try:
        parts = _parts(value) if (array := _array(value)) is None else {}
    except Exception:  # An object that cannot be read shows no numbers, which the report says.
        return
    if array is not None:
        yield place, array
    elif id(value) not in outer and len(outer) < 8:
        for step, part in parts.items():
            yield from leaves(part, place + step, (*outer, id(value)))


def _worst(old: Any, new: Any) -> tuple[float, int]:
    """The largest relative difference of two flat arrays, and where it is."""
    if old.dtype.kind in "biu" and new.dtype.kind in "biu":
        return math.inf, int((old != new).argmax())
    # What cancels to nearly 0 is judged by the size of its neighbours. The cap is for masks.
    sizes = abs(old[:: max(1, old.size // _BLOCK)] * np.float64(1))
    floor = min(1.0, float(np.median(sizes[np.isfinite(sizes)]))) if np.isfinite(sizes).any() else 0
    worst = 0.0, 0
    for start in range(0, old.size, _BLOCK):
        a, b = (x[start : start + _BLOCK] * np.float64(1) for x in (old, new))
        errors = abs(a - b) / np.maximum(np.maximum(abs(a), abs(b)), floor)
        errors[np.isnan(errors)] = math.inf
        errors[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
        worst = max(worst, (float(errors.max()), start + int(errors.argmax())), key=lambda x: x[0])
    return worst


def _difference(place: str, old: Any, new: Any) -> tuple[float, str]:
    if new is None:
        return math.inf, f"{place} no longer holds numbers"
    if old.shape != new.shape:
        return math.inf, f"{place} had shape {old.shape}, and now has {new.shape}"
    if (old == new).all():
        return 0.0, ""
    with np.errstate(all="ignore"):
        error, flat = _worst(old.ravel(), new.ravel())
    index = np.unravel_index(flat, old.shape)
    place += str(list(map(int, index))) if index else ""
    return error, f"{place} was {old[index]!s}, and is now {new[index]!s}"


def differences(result: Any, reference: Path) -> dict[str, tuple[float, str]] | None:
    """By place, the largest relative difference with its words. None if there are no numbers.

    The first result to come is kept as the reference, in a form that any NumPy reads.
    """
    found = dict(leaves(result))
    if not reference.exists():
        plain = {place: (x.shape, x.dtype.str, x.tobytes()) for place, x in found.items()}
        reference.write_bytes(pickle.dumps(plain, 5))
        return {} if found else None
    kept = {place: np.ndarray(*x) for place, x in pickle.loads(reference.read_bytes()).items()}
    compared = {place: _difference(place, old, found.get(place)) for place, old in kept.items()}
    return {place: pair for place, pair in compared.items() if pair[0]} if kept else None
