"""Arrays that are not in memory as they will be read: their rows are taken a block at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array
from .._inputs.containers import is_lazy
from .._inputs.encoded import Encoded
from .._inputs.errors import InvalidValueError
from .._inputs.logits import Logits
from .._runtime import dispatch, results
from .._runtime.call import Call, Request, Settings, Shape
from .roles import Roles

type Block = tuple[slice, ...]
DECODED_VALUES = 2**21  # They are scored while the last-level cache still holds them.


def cut(rows: Shape, most: int) -> Iterator[Block]:
    """Blocks of at most so many rows, and at least one, in C order. There is always a block."""
    if not rows or 0 in rows:
        yield tuple(slice(0, length) for length in rows)
        return
    most = max(1, most)
    axis = next(a for a in range(len(rows)) if math.prod(rows[a + 1 :]) <= most)
    inner = [slice(0, length) for length in rows[axis + 1 :]]
    step = most // math.prod(rows[axis + 1 :])
    for outer in np.ndindex(rows[:axis]):
        for start in range(0, rows[axis], step):
            yield (
                *(slice(i, i + 1) for i in outer),
                slice(start, min(start + step, rows[axis])),
                *inner,
            )


def like(value: Any, array: Any) -> Any:
    """The array, as Logits of the same temperature if the value is."""
    return Logits(array, value.temperature) if isinstance(value, Logits) else array


def converted(value: Any, convert: Callable[[Encoded], Any]) -> Any:
    """An argument, with any encoded array in it replaced."""
    array = value.values if isinstance(value, Logits) else value
    return like(value, convert(array)) if isinstance(array, Encoded) else value


def as_lazy(array: Any) -> Any:
    import dask.array as da

    if not isinstance(array, Encoded):
        return da.asarray(array)
    chunks, meta = (*["auto"] * (array.ndim - 1), -1), np.empty(0, array.dtype)
    return da.from_array(array, chunks, name=False, asarray=True, meta=meta)


class Bound(NamedTuple):
    given: dict[str, Any]  # The arguments that are not None.
    arrays: dict[str, Any]
    settings: Settings
    call: Call


def bound(
    loss: Roles, arguments: Sequence[Any], values: tuple[Any, ...], request: Request
) -> Bound:
    given = {n: x for n, x in zip(loss.arguments, arguments, strict=True) if x is not None}
    read = {name: dispatch.read(name, value) for name, value in given.items()}
    settings = dispatch.settle(loss, arguments, values)
    call = dispatch.bind(loss, {name: own for name, (_, own) in read.items()}, settings, request)
    return Bound(given, {name: array for name, (array, _) in read.items()}, settings, call)


def run(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    request: Request,
    centre: float | None,
) -> Any:
    """As `dispatch.run`. A result as large as a decoded array gains nothing from blocks."""
    given, arrays, _, call = bound(loss, arguments, values, request)
    axis, encoded = call.class_axis or 0, (x for x in arrays.values() if isinstance(x, Encoded))
    by_rows = call.class_axis is not None and not (request.derivatives or call.each_element)
    if not (by_rows and all(array.class_axis == axis - len(call.shape) for array in encoded)):
        decoded = [converted(value, np.asarray) for value in arguments]
        return dispatch.run(loss, decoded, values, None, request, centre)
    reduced = request.kind == "value" and call.reduction != "none"
    each = (Request("totals") if reduced else request)._replace(whole=False)

    def score(block: Block) -> Any:
        parts, origins, whole = dict(given), {}, (*block[:axis], slice(None), *block[axis:])
        for name, array in arrays.items():
            spans = zip(call.axes_of(name), array.shape, strict=True)
            own = [whole[a] if n != 1 else slice(None) for a, n in spans]
            origins[name] = [part.start or 0 for part in own]
            if own:
                part = np.asarray(array[tuple(own)])
                parts[name] = like(given[name], part)
        try:
            return dispatch.run(loss, [*map(parts.get, loss.arguments)], values, None, each, centre)
        except InvalidValueError as error:
            raise error.moved(origins) from None

    rows = tuple(call.shape[own] for own in call.sample_axes)
    found = list(map(score, cut(rows, DECODED_VALUES // call.shape[axis])))
    if request.kind == "moments":
        return found
    if request.kind == "columns":
        return {name: _joined(call, [part[name] for part in found]) for name in found[0]}
    return _reduced(call, found) if reduced else _joined(call, found)


def _joined(call: Call, parts: Sequence[Array]) -> Any:
    return np.concatenate(parts, axis=None).reshape(call.result_shape)[()]


def _reduced(call: Call, parts: Sequence[results.Totals]) -> Any:
    """A block's groups end with the last that it has."""
    sums = np.zeros((2, max(np.size(total) for total, _ in parts)))
    with np.errstate(all="ignore"):
        for part in parts:
            sums[:, : np.size(part[0])] += np.reshape(part, (2, -1))
    result = results.mean(sums[0], sums[1]) if call.reduction == "mean" else sums[0]
    return result.reshape(call.result_shape)[()] if call.groups is None else result


def map_rows(
    function: Callable[..., Array], length: int, dtype: Any, first: Any, *others: Any
) -> Any:
    """Apply a function of rows along the last axis, which gives `length` numbers for each.

    All arrays have the rows of the first. The function's errors are about one of these rows.
    """
    arrays = first, *others
    if any(map(is_lazy, arrays)):
        from .lazy import map_rows

        return map_rows(partial(_at, function), length, dtype, *map(as_lazy, arrays))
    if not isinstance(first, Encoded):
        return function(*arrays)
    result = np.empty((*first.shape[:-1], length), dtype)
    for block in cut(first.shape[:-1], DECODED_VALUES // first.shape[-1]):
        origin = [part.start for part in block]
        result[block] = _at(function, origin, *(np.asarray(array[block]) for array in arrays))
    return result


def _at(function: Callable[..., Array], origin: Sequence[int], *blocks: Array) -> Array:
    try:
        return function(*blocks)
    except InvalidValueError as error:
        raise error.moved({error.argument: [*origin, 0]}) from None
