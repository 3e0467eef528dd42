"""The way into the engine for arrays in memory.

A call whose shapes, layouts and options were seen before reuses its prepared function, which is
what keeps small calls fast. The data is checked by the kernel, every time.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._inputs.arrays import Array, storage_of
from .._inputs.containers import as_array, is_lazy
from .._inputs.frames import is_named
from .._inputs.logits import Logits
from .._inputs.outputs import as_output, deliver
from .._inputs.tensors import is_tensor
from . import goals
from .gradients import gradient
from .passes import CONSTANTS, Site
from .problem import Goal, Input, Loss

_REMEMBERED = 1024
_Kinds = tuple[tuple[int, type | str], ...]
_prepared: dict[tuple[Any, ...], tuple[goals.Prepared, _Kinds]] = {}
_constants = tuple(CONSTANTS.values())
_ndarray = np.ndarray
_NAMELESS = {np.ndarray, type(None), int, float}


def has_names(value: Any) -> bool:
    value = value.values if isinstance(value, Logits) else value
    return type(value) not in _NAMELESS and is_named(value)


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
    stacker = ""
    if type(value) is tuple and value and hasattr(value[0], "shape"):
        stacker = "torch" if is_tensor(value[0]) else "np"
    return array, Input(array.shape, array.dtype, temperature, weak, stacker)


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
    key: list[Any] = [loss, goal, options]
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
            prepared, kinds = _prepared[tuple(key)]
        except (KeyError, TypeError):
            pass
        else:
            for place, kind in kinds:
                if type(options[place]) is not kind and repr(options[place]) != kind:
                    break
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

    prepared, kinds = None, _kinds(options)
    with suppress(KeyError, TypeError):  # An option may not be hashable, such as a list of axes.
        known, known_kinds = _prepared[tuple(key)]
        prepared = known if known_kinds == kinds else None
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
        if not converted and _is_constant(options):
            _prepared[tuple(key)] = prepared, kinds

    result = prepared(arrays, centre if goal == "moments" else target)
    if view is None:
        return result
    if target is not view:
        view[...] = target
    deliver(out, view)
    return (result[0], out) if goal == "gradient" else out


def _kinds(options: tuple[Any, ...]) -> _Kinds:
    """What equality does not tell of numeric options: True equals 1, but is no axis."""
    return tuple(
        (place, repr(option) if isinstance(option, tuple) else type(option))
        for place, option in enumerate(options)
        if not (option is None or isinstance(option, str | bool))
    )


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
