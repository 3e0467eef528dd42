"""Put into words which element a kernel found invalid. This runs only on the way to an error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._codegen.abi import SAMPLE_WEIGHT
from .._inputs.arrays import Array, as_float64
from .._inputs.errors import Cure, InvalidValueError
from .._runtime.call import Shape
from .domains import Domain

_PIECE = 2**15


def pieces(*arrays: Array) -> Iterator[tuple[int, list[Array]]]:
    """The broadcast arrays in C order, as short runs of float64 with their positions."""
    arrays = np.broadcast_arrays(*arrays)
    for start in range(0, arrays[0].size, _PIECE):
        yield start, [as_float64(array.flat[start : start + _PIECE]) for array in arrays]


def element(array: Array, index: Sequence[int]) -> Any:
    value = np.asarray(array[tuple(index)])
    return as_float64(value)[()] if value.dtype.kind == "V" else value[()]


def broken(
    name: str, array: Array, index: Sequence[int], text: str, ways: Sequence[Cure] = ()
) -> InvalidValueError:
    return InvalidValueError(name, index, f"is {element(array, index)!s}, but {text}", ways)


def breach(name: str, array: Array, index: Sequence[int], domain: Domain) -> InvalidValueError:
    return broken(name, array, index, domain.rule, domain.cures(name, float(element(array, index))))


def own_index(array: Array, axes: Shape, index: Sequence[int]) -> list[int]:
    return [
        index[axis] if length > 1 else 0 for axis, length in zip(axes, array.shape, strict=True)
    ]


def check_all(name: str, array: Array, domain: Domain) -> None:
    holds = domain.holds(as_float64(array))
    if not holds.all():
        raise breach(name, array, np.argwhere(~holds)[0].tolist(), domain)


def undefined(loss: str) -> str:
    return f"where {loss} is NaN, as inf - inf, 0 / 0 and the logarithm of a negative number are"


def first_element(
    arrays: Mapping[str, Array], is_bad: Callable[[str, Mapping[str, Array]], Any]
) -> tuple[str, dict[str, list[int]]] | None:
    """The array that is the first to be bad at a sample that counts, and each one's index there."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    for start, values in pieces(*arrays.values()):
        runs = dict(zip(arrays, values, strict=True))
        counted = runs.get(SAMPLE_WEIGHT, 1) != 0
        marks = {name: np.asarray(is_bad(name, runs) & counted) for name in arrays}
        if firsts := {name: int(bad.argmax()) for name, bad in marks.items() if bad.any()}:
            name, every = min(firsts, key=firsts.__getitem__), tuple(range(len(shape)))
            index = list(map(int, np.unravel_index(start + firsts[name], shape)))
            return name, {
                key: own_index(array, every[len(shape) - array.ndim :], index)
                for key, array in arrays.items()
            }
    return None
