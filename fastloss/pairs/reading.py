"""Read the arguments of `pairwise` and `nearest`: two sets of rows that share their classes."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .._inputs import cures, names, tensors
from .._inputs.arrays import storage_of
from .._inputs.containers import is_lazy, refuse_unknown_lengths
from .._inputs.errors import InputError, InputValueError
from .._inputs.logits import Logits
from .._inputs.options import axis_number, choice
from .._inputs.sparse import Sparse, is_sparse
from .._interop.argument import Argument
from .._interop.classes import match_classes, weights_by_class
from .._interop.sparse import read_sparse
from .._runtime import dispatch
from ..evaluate.calls import unwrapped, with_defaults
from ..lang.rows import Rowwise
from .measure import UNOFFERED, Measure, Origin


def _checked(caller: str, measure: Callable[..., Any], options: Any) -> tuple[Rowwise, Any]:
    loss, arrays, options = unwrapped(measure, (), options)
    if not isinstance(loss, Rowwise) or len(loss.positional) != 2 or loss.per_class or arrays:
        raise ValueError(
            f"{caller} takes a measure of two distributions first, such as fl.js_divergence or "
            f"one made with fastloss.lang, and not {getattr(measure, '__name__', measure)!r}"
        )
    for name in options.keys() & UNOFFERED:
        raise ValueError(f"{caller} takes no {name}: it has a value for each pair of distributions")
    return loss, options


def _argument(caller: str, name: str, value: Any, axis: Any) -> Argument:
    if tensors.is_recorded(value):
        raise tensors.without_gradient(name, caller)
    if is_sparse(value):
        own = -1 if isinstance(axis, str) or value.ndim == 1 else axis_number(axis, 2) - 2
        value = read_sparse(name, value, own)
    argument = Argument(name, value)
    if argument.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {argument.shape}, but {caller} takes one row, or rows in two "
            "dimensions" + ": reshape it" * bool(argument.ndim)
        )
    refuse_unknown_lengths(name, argument.shape)
    return argument


def _may_be_labels(argument: Argument) -> bool:
    plain = argument.temperature is None and not argument.held.tallied
    return plain and (argument.name == "p" or argument.held.values.dtype.kind != "f")


def _class_axes(arguments: list[Argument], axis: Any) -> list[int]:
    """In xarray, the first argument with the most dimensions names the one that all share."""
    dims = [a.held.dims for a in arguments if a.held.dims and a.held.dims[0] != "dim_0"]
    widest = max(argument.ndim for argument in arguments)
    if dims and not isinstance(axis, str):
        own = max(dims, key=len)
        axis = own[axis_number(axis, widest) if len(own) > 1 else 0]
    if not isinstance(axis, str):
        return [min(axis_number(axis, widest), argument.ndim - 1) for argument in arguments]
    if not dims or any(axis not in own for own in dims):
        raise ValueError(f"the classes' dimension {axis!r} is not among each of {dims}")
    usual = dims[0].index(axis) - len(dims[0])
    return [a.held.dims.index(axis) if a.held.dims in dims else usual % a.ndim for a in arguments]


def _class_weights(given: Any, classes: Any, count: int) -> Any:
    weights = Argument("class_weight", given)
    if weights.ndim == 1 and not names.is_unnamed(weights.names(0)):
        readings = [range(count)] if classes.names is None else [classes.names, range(count)]
        return weights_by_class(weights, readings, labelled=True)
    if classes.contested is not None:
        raise ValueError("p and q order their classes differently, and class_weight has no names")
    return np.array(weights.plain())


def _by_rows(argument: Argument, axis: int) -> Any:
    array = dispatch.read(argument.name, argument.plain())[0]
    return array.by_rows() if isinstance(array, Sparse) else _turned(array, axis)


def _turned(array: Any, class_axis: int) -> Any:
    if class_axis:
        return array
    array = array if is_lazy(array) else np.asarray(array)
    return array.T if array.ndim == 2 else array[None]


def _described(value: Any) -> tuple[Any, ...] | None:
    """All that reading asks of an array that needs no conversion."""
    array, temperature = (value.values, value.temperature) if type(value) is Logits else (value, 0)
    plain = type(array) is np.ndarray and storage_of(array.dtype)
    return (array.shape, array.dtype, temperature) if plain else None


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any], temperature: float) -> Any:
    array = np.broadcast_to(np.zeros((), dtype), shape)
    return Logits(array, temperature) if temperature else array


@lru_cache(256, typed=True)
def _remembered(caller: str, loss: Rowwise, p: Any, q: Any, /, **options: Any) -> Measure:
    """For arrays that are so `_described`. Reading takes longer than a small matrix does."""
    return _read(caller, loss, options, _blank(*p), q and _blank(*q))[0]


def read(
    caller: str, measure: Callable[..., Any], p: Any, q: Any, options: Mapping[str, Any]
) -> tuple[Measure, Any, Any]:
    """The measure, and both sides with a row on the first axis."""
    try:
        loss, options = _checked(caller, measure, options)
        first, second = _described(p), _described(q)
        if first and (second or q is None) and dispatch.is_constant(tuple(options.values())):
            found = _remembered(caller, loss, first, second, **options)
            given = (x.values if type(x) is Logits else x for x in (p, p if q is None else q))
            p, q = (_turned(x, o.class_axis) for x, o in zip(given, found.origins, strict=True))
        else:
            found, p, q = _read(caller, loss, options, p, q)
        found.refuse_unclear(p)
    except InputError as error:
        error.keep(lambda cure: None if cure.options.keys() & UNOFFERED else cure)
        raise
    return found, p, q


def _read(caller: str, loss: Rowwise, options: Any, p: Any, q: Any) -> tuple[Measure, Any, Any]:
    options = with_defaults(loss, options)
    options["normalize"] = choice("normalize", options["normalize"], None, True, False)
    given = {"p": p} if q is None else {"p": p, "q": q}
    arguments = [_argument(caller, name, value, options["axis"]) for name, value in given.items()]
    sides = list(zip(arguments, _class_axes(arguments, options["axis"]), strict=True))
    described = " and ".join(f"{a.name} has shape {a.shape}" for a in arguments)
    for argument in arguments:
        if argument.ndim == 1 and (q is None or (loss.labels and _may_be_labels(argument))):
            raise InputValueError(
                f"{described}, but {caller} needs rows of {argument.name}, and takes no labels",
                [cures.one_against_many(argument.name)] * (q is not None),
            )
    classes = match_classes(sides)
    arrays = [_by_rows(*side) for side in sides]
    if (count := arrays[0].shape[1]) != arrays[-1].shape[1]:
        raise ValueError(f"{described}: they differ in their classes, along axis {options['axis']}")
    if count < 1 + (options["normalize"] is None):
        raise ValueError(
            f"{described}, but a distribution needs two classes: axis= picks their axis"
        )
    if loss.class_weights and (weights := options[loss.class_weights]) is not None:
        options[loss.class_weights] = _class_weights(weights, classes, count)
    origins = [Origin(a.name, a.ndim, axis, a.placement, a.temperature) for a, axis in sides]
    raises = choice("errors", options["errors"], "raise", "nan") == "raise"
    found = Measure(loss, options, (origins[0], origins[-1]), arrays[0], arrays[-1], raises)
    return found, arrays[0], arrays[-1]
