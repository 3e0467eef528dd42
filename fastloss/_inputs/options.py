"""Checks of scalar options."""

import operator
import sys
from contextlib import suppress
from typing import Any, Literal

import numpy as np

type Reduction = Literal["none", "sum", "mean"]
type Errors = Literal["raise", "nan"]
type Axis = int | str  # A name is that of an xarray dimension.
type Axes = Axis | tuple[Axis, ...] | None
# float() takes these too, and would read ignore_index=True as class 1.
_NOT_NUMBERS = str | bytes | bool | np.bool | np.complexfloating


def refuse_recorded(name: str, value: Any) -> None:
    if getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        learn = "; to learn it, pass Logits(z / temperature)" * (name == "temperature")
        raise TypeError(
            f"{name} requires grad, but only arrays get a gradient; to hold it constant, pass "
            f"{name}.detach(){learn}"
        )


def number(name: str, value: Any, low: float, high: float, wanted: str) -> float:
    if type(value) is not float:
        refuse_recorded(name, value)
    try:
        if not isinstance(value, _NOT_NUMBERS) and low <= float(value) <= high:
            return float(value)
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError(f"{name} must be {wanted}, not {value!r}")


def positive(name: str, value: Any) -> float:
    return number(name, value, 1e-300, 1e300, "a positive number between 1e-300 and 1e300")


def integer(name: str, value: Any) -> int:
    with suppress(TypeError):
        if isinstance(value, float | np.floating) and float(value).is_integer():
            return int(value)
        if not isinstance(value, _NOT_NUMBERS):
            return operator.index(value)
    raise ValueError(f"{name} must be an integer, not {value!r}")


def label(name: str, value: Any) -> float:
    return number(name, integer(name, value), -(2.0**63), 2.0**64, "an integer of 64 bits")


def choice(name: str, value: Any, *choices: Any) -> Any:
    if isinstance(value, np.ndarray) or value not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}")
    return choices[choices.index(value)]


def axis_numbers(axis: Any, ndim: int) -> tuple[int, ...]:
    axes = [axis_number(a, ndim) for a in (axis if isinstance(axis, tuple | list) else [axis])]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis={axis!r} names an axis twice")
    return tuple(sorted(axes))


def axis_number(axis: Any, ndim: int) -> int:
    return np.lib.array_utils.normalize_axis_index(integer("axis", axis), ndim)
