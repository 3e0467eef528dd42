"""The way into the runtime for arrays in memory.

A plan is made once for each set of layouts, options and facts. A call whose parameters were seen
too skips their checks, and one that is new may borrow from its family, which keeps small calls
fast. The kernel checks the data, every time.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._inputs import cures, tensors
from .._inputs.arrays import Array, storage_of
from .._inputs.containers import as_array, is_lazy
from .._inputs.encoded import Encoded
from .._inputs.errors import InputTypeError
from .._inputs.frames import is_named
from .._inputs.logits import Logits
from .._inputs.outputs import as_output, deliver
from .._inputs.sparse import is_sparse
from .._inputs.top_k import TopK
from . import gradients, results
from .call import (
    JUST_VALUE,
    ONES,
    PARAMETERS,
    RESULT_SHAPE,
    Call,
    Input,
    Loss,
    Request,
    Settings,
    Shape,
)
from .families import Lender, traits
from .layout import Layout
from .plan import NeedsOwnPlan
from .results import Prepared

_REMEMBERED = 1024
_LOANS_AN_ENTRY = 7  # A call that repeats is soon remembered, and one that never does seldom.
type _Kinds = tuple[tuple[int, type | str], ...]
type _Constants = tuple[Array, Array, Shape]  # ONES, PARAMETERS and RESULT_SHAPE
type _Known = tuple[Prepared, _Constants, _Kinds]
_plans: dict[tuple[Any, ...], tuple[Prepared, Call]] = {}
_bound: dict[tuple[Any, ...], Call] = {}
_calls: dict[tuple[Any, ...], _Known] = {}
_families: dict[tuple[Any, ...], tuple[Lender, _Known]] = {}
_ones = np.ones((), np.float32)
_ndarray = np.ndarray
_PLAIN = type(None), str, bool
_CONSTANT = *_PLAIN, int, float, np.generic
_NAMELESS = {np.ndarray, type(None), int, float}


def has_names(value: Any) -> bool:
    value = value.values if isinstance(value, Logits) else value
    return type(value) not in _NAMELESS and is_named(value)


def is_recorded(request: Request, *values: Any) -> bool:
    """Whether torch's autograd must learn of the call. Only a loss's own value is a tensor."""
    if request is JUST_VALUE:
        for value in values:
            if tensors.is_recorded(value) or tensors.is_checkpointed(value):
                return True
    return False


def read(name: str, value: Any) -> tuple[Any, Input]:
    """An argument as a Dask or an encoded array, or as a NumPy array that kernels can read."""
    if logits := isinstance(value, Logits):
        value = value.values
    weak = type(value) in (float, int, bool)
    if isinstance(value, Encoded):
        array: Any = value
    elif is_lazy(value):
        array = value
        if is_sparse(value._meta):
            cure = cures.convert(name, "for one sparse array", "{}.compute()")
            raise InputTypeError(f"{name} is a Dask array of sparse chunks", [cure])
        if not storage_of(value.dtype):  # Objects that are not yet computed may be any numbers.
            sample = np.zeros(1, float if value.dtype == object else value.dtype)
            array = value.astype(as_array(name, sample).dtype)
    elif type(value) is int and abs(value) < 2**53:
        # Narrow, where that is exact, so that it does not force slower arithmetic.
        array = np.array(value, np.int16 if abs(value) < 2**15 else np.float64)
    else:
        array = as_array(name, value, logits)
    stacker = ""
    if type(value) is tuple and value and hasattr(value[0], "shape"):
        stacker = "torch" if tensors.is_tensor(value[0]) else "np"
    return array, Input(array.shape, array.dtype, logits, weak, stacker)


def settle(loss: Loss, arguments: Sequence[Any], values: Sequence[Any]) -> Settings:
    named = zip(loss.arguments, arguments, strict=True)
    return loss.settle(values, {n: x.temperature for n, x in named if isinstance(x, Logits)})


def bind(loss: Loss, inputs: dict[str, Input], settings: Settings, request: Request) -> Call:
    """The loss's own, but remembered, so the caller must not change it."""
    if not is_constant(options := tuple(settings.options.values())):
        return loss.bind(inputs, settings, request)
    key = loss, *inputs.items(), options, _kinds(options), settings.facts, request
    if not (call := _bound.get(key)):
        _remember(_bound, key, call := loss.bind(inputs, settings, request))
    return call


def run(
    loss: Loss,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    out: Any = None,
    request: Request = JUST_VALUE,
    centre: float | None = None,
) -> Any:
    """Compute a loss from its arguments and its keywords' values, each in the loss's own order.

    `centre` is for moments. Returns NotImplemented if an argument is lazy, encoded, sparse,
    named, a TopK or recorded by autograd.
    """
    key: list[Any] = [values, loss, request]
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
        elif (
            type(value) is TopK
            or (is_sparse(value) and request.whole and loss.arguments[len(arrays)] in loss.sides)
            or has_names(value)
            or is_recorded(request, value)
        ):
            return NotImplemented
        else:
            key.append(isinstance(value, Logits) and value.temperature)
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
    if out is None:
        try:
            known = _calls.get(exact := tuple(key))
        except TypeError:  # A value may not be hashable, such as a list of axes.
            known = None
        else:
            known = known or _borrow(loss, arguments, arrays, values, request, exact)
        if known:
            prepared, constants, kinds = known
            for place, kind in kinds:
                if type(values[place]) is not kind and repr(values[place]) != kind:
                    break
            else:
                arrays += constants
                try:
                    return prepared(arrays) if centre is None else prepared(arrays, centre=centre)
                except NeedsOwnPlan:
                    del arrays[len(arguments) :]
        prepared, constants = _find(loss, arguments, arrays, values, request, key)
        arrays += constants
        return prepared(arrays) if centre is None else prepared(arrays, centre=centre)

    view = target = as_output(out)
    overlaps = [n for n, a in enumerate(arrays) if a is not None and overlap(a, view)]
    variables = [loss.arguments.index(operand) for operand, _ in request.derivatives]
    variables = variables or [0] * loss.works_in_place
    in_place = bool(overlaps) and overlaps == variables and same(arrays[variables[0]], view)
    if overlaps and not in_place:
        target = np.empty(view.shape, view.dtype)
    key += target.dtype, target.shape, target.strides, in_place
    prepared, constants = _recall(key, values) or _find(
        loss, arguments, arrays, values, request, key, target, in_place
    )
    result = prepared([*arrays, *constants], out=target)
    if target is not view:
        view[...] = target
    deliver(out, view)
    return (result[0], out) if request.derivatives else out


def _borrow(
    loss: Loss,
    arguments: Sequence[Any],
    arrays: list[Any],
    values: tuple[Any, ...],
    request: Request,
    key: tuple[Any, ...],
) -> _Known | None:
    family, lengths, numbers = traits(loss, arguments, arrays, values, request)
    if not (found := _families.get(family)):
        return None
    lender, (prepared, (_, own, shape), kinds) = found
    if (parameters := lender.parameters(own, lengths, numbers)) is None:
        return None
    if lender.sizer is not None:
        shape = arrays[lender.sizer].shape[: len(shape)]
    lender.loans += 1
    if lender.loans % _LOANS_AN_ENTRY == 0:
        _remember(_calls, key, (prepared, (_ones, parameters, shape), kinds))
    return prepared, (_ones, parameters, shape), ()


def _recall(key: list[Any], values: tuple[Any, ...]) -> tuple[Prepared, _Constants] | None:
    with suppress(KeyError, TypeError):
        prepared, constants, kinds = _calls[tuple(key)]
        if kinds == _kinds(values):
            return prepared, constants
    return None


def _find(
    loss: Loss,
    arguments: Sequence[Any],
    arrays: list[Any],
    values: tuple[Any, ...],
    request: Request,
    key: list[Any],
    out: Array | None = None,
    in_place: bool = False,
) -> tuple[Prepared, _Constants]:
    """The prepared function, and the arrays that follow the arguments. It may convert those."""
    settings = settle(loss, arguments, values)
    options = tuple(settings.options.values())
    keeps = is_constant(options) and all(a is None or storage_of(a.dtype) for a in arrays)
    layouts = (Logits if type(part) is float else part for part in key[1:])  # No temperatures.
    plan_key = (*layouts, options, _kinds(options), settings.facts)
    if not (found := keeps and _plans.get(plan_key)):
        inputs = {}
        for number, (name, value) in enumerate(zip(loss.arguments, arguments, strict=True)):
            if value is not None or name in loss.positional:
                arrays[number], inputs[name] = read(name, value)
        call = loss.bind(inputs, settings, request)
        given = dict(zip(loss.arguments, arrays, strict=True)) | {
            ONES: _ones,
            PARAMETERS: None,
            RESULT_SHAPE: None,
        }
        layout = Layout.of(call, given)
        if out is None and layout.can_be_sized_by(loss.positional[-1]):
            call.sizer = loss.positional[-1]
        found = _prepare(layout, request, out, in_place), call
        if keeps:
            _remember(_plans, plan_key, found)
    prepared, call = found
    constants = (
        _ones,
        np.array(list((call.parameters | settings.parameters).values())),
        call.result_shape,
    )
    if keeps and is_constant(values):
        _remember(_calls, tuple(key), known := (prepared, constants, _kinds(values)))
        # A family does not tell what a tuple holds.
        given_as = (x.values if isinstance(x, Logits) else x for x in (*arguments, *values))
        if out is None and not any(isinstance(x, tuple) for x in given_as):
            family, lengths, numbers = traits(loss, arguments, arrays, values, request)
            lender = Lender(loss, arguments, call, settings, lengths, numbers)
            _remember(_families, family, (lender, known))
    return prepared, constants


def _prepare(layout: Layout, request: Request, out: Array | None, in_place: bool) -> Prepared:
    match request.kind:
        case "value":
            return results.value(layout, out, (), in_place)
        case "derivatives":
            return gradients.prepare(layout, request, out, in_place)
        case "moments":
            return results.moments(layout)
        case "totals":
            return results.totals(layout)
        case "columns":
            return results.columns(layout)


def _remember(table: dict[Any, Any], key: Any, entry: Any) -> None:
    if len(table) >= _REMEMBERED:
        table.clear()
    table[key] = entry


def _kinds(options: tuple[Any, ...]) -> _Kinds:
    """What equality does not tell of numeric options: True equals 1, but is no axis."""
    return tuple(
        (place, repr(option) if isinstance(option, tuple) else type(option))
        for place, option in enumerate(options)
        if not isinstance(option, _PLAIN)
    )


def is_constant(option: Any) -> bool:
    """A tensor, for one, can be hashed and yet change in place."""
    if isinstance(option, tuple):
        return all(map(is_constant, option))
    return isinstance(option, _CONSTANT)


def overlap(a: Array, b: Array) -> bool:
    try:
        return np.shares_memory(a, b, max_work=1000)
    except np.exceptions.TooHardError:
        return True


def same(a: Array, b: Array) -> bool:
    return (a.ctypes.data, a.shape, a.strides, a.itemsize) == (
        b.ctypes.data,
        b.shape,
        b.strides,
        b.itemsize,
    )
