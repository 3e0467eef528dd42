"""The names along an axis: a pandas index, a list, or a range for the default 0, 1, 2, …"""

from typing import Any

import numpy as np

type Names = Any


def listed(names: Names) -> list[Any]:
    names = names.values if hasattr(names, "dims") else names
    if isinstance(names, np.ndarray) and names.dtype.kind in "mM":
        names = names.astype(f"{names.dtype.kind}8[us]")  # Nanoseconds would become integers.
    return names.tolist() if hasattr(names, "tolist") else list(names)


def key(name: Any) -> Any:
    """Each kind of missing value becomes None, since NaN does not equal itself."""
    return None if type(name).__name__ == "NAType" or name != name else name


def positions(names: Names) -> dict[Any, int]:
    return {key(name): place for place, name in enumerate(listed(names))}


def distinct_positions(owner: str, names: Names) -> dict[Any, int]:
    found = positions(names)
    if len(found) < len(names):
        raise ValueError(f"{owner} names a class twice, among {show(names)}")
    return found


def _numbers(names: Names) -> Any:
    if isinstance(names, list):
        return np.array(names) if set(map(type, names)) == {int} else None
    if isinstance(names, range) or names.dtype.kind in "iuf":
        return np.asarray(names)
    distinct: Any = getattr(names, "categories", names)
    boxed = distinct.inferred_type == "integer" and not names.hasnans
    return np.asarray(names, np.int64) if boxed else None


def overlap(a: Names, b: Names) -> bool:
    return not positions(a).keys().isdisjoint(positions(b))


def is_unnamed(names: Names | None) -> bool:
    """Whether nobody chose them, as for the index that pandas gives by itself."""
    return names is None or (isinstance(names, range) and names == range(len(names)))


def is_default(names: Names) -> bool:
    """Whether they are 0, 1, 2, …, by choice or not."""
    if isinstance(names, range):
        return is_unnamed(names)
    numbers = _numbers(names)
    return numbers is not None and np.array_equal(numbers, np.arange(len(names)))


def reorders_default(names: Names) -> bool:
    numbers = _numbers(names)
    if numbers is None or numbers.max(initial=0) >= len(names):
        return False
    return np.array_equal(np.sort(numbers), np.arange(len(names)))


def are_equal(a: Names, b: Names) -> bool:
    if len(a) != len(b):
        return False
    if a is b or (isinstance(a, range) and isinstance(b, range) and a == b):
        return True
    if type(a) is type(b) is list and set(map(type, a + b)) == {str}:
        return a == b
    if hasattr(a, "equals") and hasattr(b, "equals") and a.dtype == b.dtype:
        return a.equals(b)
    first, second = _numbers(a), _numbers(b)
    if first is not None and second is not None:
        return np.array_equal(first, second, equal_nan=True)
    return list(map(key, listed(a))) == list(map(key, listed(b)))


def show(names: Names) -> str:
    head = [x.item() if isinstance(x, np.str_ | np.number) else x for x in listed(names[:5])]
    return "[" + ", ".join([*map(repr, head[:4]), *["…"] * len(head[4:])]) + "]"
