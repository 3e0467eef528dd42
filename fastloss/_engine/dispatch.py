"""The way into the engine for arrays in memory.

A call whose shapes, layouts and options were seen before reuses its prepared function, which is
what keeps small calls fast. The data is checked by the kernel, every time.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._inputs.arrays import Array, storage_of
from .._inputs.containers import as_array, is_lazy
from .._inputs.frames import is_named
from .._inputs.logits import Logits
from .._inputs.outputs import as_output, deliver
from . import goals
from .gradients import gradient
from .passes import CONSTANTS, Site
from .problem import Goal, Input, Loss

_REMEMBERED = 1024
_prepared: dict[tuple[Any, ...], goals.Prepared] = {}
_constants = tuple(CONSTANTS.values())
_ndarray = np.ndarray


@lru_cache(_REMEMBERED, typed=True)
def _token(*_: Any) -> object:
    """Stands for options of these values and types. True equals 1, but is no axis."""
    return object()


def has_names(value: Any) -> bool:
    return is_named(value.values if isinstance(value, Logits) else value)


def read(name: str, value: Any) -> tuple[Any, Input]:
    """An argument as a Dask array, or as a NumPy array that kernels can read."""
    temperature = None
    if isinstance(value, Logits):
        value, temperature = value.values, value.temperature
    weak = type(value) in (float, int, bool)
    if is_lazy(value):
        array = value
        if not storage_of(value.dtype):  # Objects that are not yet computed may be any numbers.
            sample = np.zeros(1, float if value.dtype == object else value.dtype)
            array = value.astype(as_array(name, sample).dtype)
    elif type(value) is int and abs(value) < 2**53:
        # Narrow, where that is exact, so that it does not force slower arithmetic.
        array = np.array(value, np.int16 if abs(value) < 2**15 else np.float64)
    else:
        array = as_array(name, value, temperature is not None)
    return array, Input(array.shape, array.dtype, temperature, weak)


def run(
    loss: Loss,
    arguments: Sequence[Any],
    options: tuple[Any, ...],
    out: Any = None,
    goal: Goal = "value",
    centre: float = 0.0,
) -> Any:
    """Compute a loss from its arguments and options, each in the loss's own order.

    Returns NotImplemented if an argument is lazy or has names.
    """
    try:
        key: list[Any] = [_token(loss, goal, *options)]
    except TypeError:  # An option that cannot be hashed, such as a list of axes.
        key = [None]
    arrays: list[Any] = []
    for value in arguments:
        if type(value) is _ndarray:
            key += value.dtype, value.shape, value.strides
        elif value is None:
            key.append(None)
        elif type(value) is Logits and type(value.values) is _ndarray:
            key.append(value.temperature)
            value = value.values
            key += value.dtype, value.shape, value.strides
        elif has_names(value):
            return NotImplemented
        else:
            try:
                value, given = read(loss.arguments[len(arrays)], value)
            except TypeError:
                if any(map(has_names, arguments)):  # A frame's columns may name these labels.
                    return NotImplemented
                raise
            if type(value) is not _ndarray:
                return NotImplemented
            key += given, value.strides
        arrays.append(value)
    arrays += _constants
    if out is None:
        try:
            prepared = _prepared[tuple(key)]
        except KeyError:
            pass
        else:
            return prepared(arrays, centre if goal == "moments" else None)
    return _run_slowly(loss, arguments, arrays, options, out, goal, centre, key)


def _run_slowly(
    loss: Loss,
    arguments: Sequence[Any],
    arrays: list[Any],
    options: tuple[Any, ...],
    out: Any,
    goal: Goal,
    centre: float,
    key: list[Any],
) -> Any:
    variable = len(loss.positional) - 1
    view = target = None if out is None else as_output(out)
    in_place = False
    if view is not None:
        overlaps = [n for n, a in enumerate(arrays) if a is not None and _overlap(a, view)]
        in_place = goal == "gradient" and overlaps == [variable] and _same(arrays[variable], view)
        if overlaps and not in_place:
            target = np.empty(view.shape, view.dtype)
        assert target is not None
        key += target.dtype, target.shape, target.strides, in_place

    if nested := [option for option in options if isinstance(option, tuple)]:
        key.append(repr(nested))  # The token does not look inside.
    prepared = _prepared.get(tuple(key))
    if prepared is None:
        inputs, converted = {}, False
        for number, (name, value) in enumerate(zip(loss.arguments, arguments, strict=True)):
            if value is not None or number <= variable:
                converted |= arrays[number] is not None and not storage_of(arrays[number].dtype)
                arrays[number], inputs[name] = read(name, value)
        problem = loss.pose(inputs, dict(zip(loss.options, options, strict=True)), goal, loss.whole)
        site = Site(problem, dict(zip((*loss.arguments, *CONSTANTS), arrays, strict=True)))
        if goal == "gradient":
            prepared = gradient(site, target, loss.positional[-1], in_place)
        else:
            prepared = getattr(goals, goal)(site, target)
        if len(_prepared) >= _REMEMBERED:
            _prepared.clear()
        if not converted and key[0] and _is_constant(options):
            _prepared[tuple(key)] = prepared

    result = prepared(arrays, centre if goal == "moments" else target)
    if view is None:
        return result
    if target is not view:
        view[...] = target
    deliver(out, view)
    return (result[0], out) if goal == "gradient" else out


def _is_constant(option: Any) -> bool:
    """A tensor, for one, can be hashed and yet change in place."""
    if isinstance(option, tuple):
        return all(map(_is_constant, option))
    return option is None or isinstance(option, int | float | str | np.generic)


def _overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _same(a: Array, b: Array) -> bool:
    return (a.ctypes.data, a.shape, a.strides, a.itemsize) == (
        b.ctypes.data,
        b.shape,
        b.strides,
        b.itemsize,
    )
