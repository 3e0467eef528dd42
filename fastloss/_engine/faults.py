"""Put into words which element a kernel found invalid. This runs only on the way to an error."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._inputs import cures
from .._inputs.arrays import Array, as_float64
from .._inputs.errors import Cure, InvalidValueError
from .problem import Shape

_PIECE = 2**15


class Rule(NamedTuple):
    holds: Callable[[Array], Array]
    text: str
    # From the argument's name and the bad value.
    cures: Callable[[str, float], Sequence[Cure]] = lambda name, value: ()


def _finite_and_not_negative(x: Array) -> Array:
    return (x >= 0) & (x < np.inf)


def _between_0_and_1(x: Array) -> Array:
    return (x >= 0) & (x <= 1)


def _or_nan(name: str, value: float) -> Sequence[Cure]:
    return [cures.OR_NAN]


def _or_logits(name: str, value: float) -> Sequence[Cure]:
    return [cures.OR_NAN if np.isnan(value) else cures.logits(name)]


def _or_another_measure(name: str, value: float) -> Sequence[Cure]:
    return [cures.shares(name), cures.density(name)] if 1 < value < np.inf else [cures.OR_NAN]


WEIGHT = Rule(_finite_and_not_negative, "weights must be finite and not negative")
MASS = Rule(_finite_and_not_negative, "probabilities and counts must be finite and not negative")
LOGIT = Rule(lambda x: x < np.inf, "a logit must be finite, or -inf to mask a class", _or_nan)
NUMBER = Rule(lambda x: x == x, "it must be a number", _or_nan)
FINITE = Rule(np.isfinite, "it must be finite")
DEVIATION = Rule(
    lambda x: (x > 0) & (x < np.inf), "a standard deviation must be positive and finite"
)
TARGET = Rule(_between_0_and_1, "a target must be between 0 and 1, and comes first")
CHANCE = Rule(_between_0_and_1, "a probability must be between 0 and 1", _or_logits)
PROBABILITY = CHANCE._replace(cures=_or_another_measure)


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


def breach(name: str, array: Array, index: Sequence[int], rule: Rule) -> InvalidValueError:
    return broken(name, array, index, rule.text, rule.cures(name, float(element(array, index))))


def own_index(array: Array, axes: Shape, index: Sequence[int]) -> list[int]:
    return [
        index[axis] if length > 1 else 0 for axis, length in zip(axes, array.shape, strict=True)
    ]


def check_all(name: str, array: Array, rule: Rule) -> None:
    holds = rule.holds(as_float64(array))
    if not holds.all():
        raise breach(name, array, np.argwhere(~holds)[0].tolist(), rule)


_CLASH = Rule(np.isfinite, "so is the target, and inf - inf is undefined")


def explain_elements(
    rules: Mapping[str, Rule], arrays: Mapping[str, Array], _: Shape
) -> InvalidValueError:
    names = [name for name in rules if name in arrays]
    shape = np.broadcast_shapes(*(arrays[name].shape for name in names))
    for start, runs in pieces(*(arrays[name] for name in names)):
        values = dict(zip(names, runs, strict=True))
        checks = [(name, ~rules[name].holds(values[name]), rules[name]) for name in names]
        if rules.get("target") is NUMBER:
            clash = np.isinf(values["target"]) & (values["target"] == values["prediction"])
            checks.append(("prediction", clash, _CLASH))
        counted = values.get("sample_weight", 1) != 0
        found = [
            (int(bad.argmax()), n, rule) for n, b, rule in checks if (bad := b & counted).any()
        ]
        if found:
            offset, name, rule = min(found, key=lambda entry: entry[0])
            array, index = arrays[name], list(map(int, np.unravel_index(start + offset, shape)))
            axes = tuple(range(len(shape) - array.ndim, len(shape)))
            return breach(name, array, own_index(array, axes, index), rule)
    raise AssertionError("a kernel refused valid elements")
