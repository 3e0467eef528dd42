"""Dask arrays: each block goes through the runtime, and Dask adds up what the blocks return."""

import itertools
import math
import mmap
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .._codegen.float_mode import in_standard_mode
from .._codegen.formula import Derivative
from .._inputs.arrays import Array
from .._inputs.containers import is_lazy, refuse_unknown_lengths
from .._inputs.errors import InputError, InvalidValueError
from .._inputs.logits import Logits
from .._runtime import dispatch, gradients, groups, results, threads
from .._runtime.call import COTANGENT, GROUPS, Ambiguity, Request, Shape
from .roles import Roles

Translate = Callable[[InvalidValueError], InvalidValueError] | None


@dataclass
class _BlockCall:
    """What a worker does with one block of each array, followed by the block's origin."""

    loss: Roles
    literals: dict[str, Any]
    arrays: dict[str, tuple[Shape, float | None]]  # The axes and temperature of each.
    values: tuple[Any, ...]
    request: Request
    centre: float | None
    collapsed: Shape
    dtype: np.dtype[Any]
    shapes: dict[str, Shape]
    translate: Translate
    fields: int

    @in_standard_mode
    def __call__(self, *blocks: Any) -> Array:
        origin = [int(start[0]) for start in blocks[len(self.arrays) :]]
        given, shape, origins = dict(self.literals), [1] * len(origin), {}
        for (name, (axes, temperature)), block in zip(self.arrays.items(), blocks, strict=False):
            given[name] = block if temperature is None else Logits(block, temperature)
            spans = [length != 1 for length in self.shapes[name]]
            origins[name] = [origin[axis] * span for axis, span in zip(axes, spans, strict=True)]
            for axis, length, span in zip(axes, np.shape(block), spans, strict=True):
                if span and axis not in self.collapsed:
                    shape[axis] = length
        if self.request.derivatives:  # The seeds have taken the groups in.
            given.pop(GROUPS, None)
        arguments = [given.get(name) for name in self.loss.arguments]
        try:
            with threads.alone():
                result = dispatch.run(
                    self.loss, arguments, self.values, None, self.request, self.centre
                )
        except InputError as error:
            error.keep(self.loss.offered)
            if not isinstance(error, InvalidValueError):
                raise
            moved = error.moved({**dict.fromkeys(given, ()), **origins})
            raise self.translate(moved) if self.translate else moved from None
        return self._pack(result, shape)

    def _pack(self, result: Any, shape: list[int]) -> Array:
        if self.request.kind == "columns":
            packed = np.empty(result["counted"].shape, self.dtype)
            for name, column in result.items():
                packed[name] = column
            return packed.reshape(shape)
        if self.request.kind == "totals" and GROUPS in self.shapes | self.literals:
            padded = [np.pad(part, (0, self.fields // 2 - len(part))) for part in result]
            return np.stack(padded, -1).reshape([*shape, self.fields])
        if self.request.kind in ("totals", "moments"):
            return np.stack(np.broadcast_arrays(*result), -1).reshape([*shape, len(result)])
        return np.reshape(result[1] if self.request.derivatives else result, shape)


class _Graph:
    def __init__(
        self,
        loss: Roles,
        arguments: Sequence[Any],
        values: tuple[Any, ...],
        request: Request,
        translate: Translate,
    ) -> None:
        self._translate = translate
        named = zip(loss.arguments, arguments, strict=True)
        given = {
            name: value for name, value in named if value is not None or name in loss.positional
        }
        read = {name: dispatch.read(name, value) for name, value in given.items()}
        self._loss, self.inputs = loss, {name: entry[1] for name, entry in read.items()}
        for name, described in self.inputs.items():
            refuse_unknown_lengths(name, described.shape)
        self._values = dict(zip(loss.keywords, values, strict=True))
        self._temperatures = {n: x.temperature for n, x in given.items() if isinstance(x, Logits)}
        self.call = loss.bind(self.inputs, loss.settle(values, self._temperatures), request)
        self.cotangent = read[COTANGENT][0] if given.pop(COTANGENT, None) is not None else None
        self._literals = {name: given[name] for name in given if self.inputs[name].weak}
        pairs = []
        for name in (names := [name for name in given if name not in self._literals]):
            axes = self.call.axes_of(name)
            pairs += [self._with_whole_rows(read[name][0], axes), axes]
        self._chunks, arrays = da.unify_chunks(*pairs, warn=False)
        self._arrays = {
            name: array if is_lazy(read[name][0]) else in_chunks(read[name][0], array.chunks)
            for name, array in zip(names, arrays, strict=True)
        }
        self._verdict = self._judge() if self.call.ambiguity else None

    def _judge(self) -> Any:
        """What a kernel's flags would say of the whole arrays. It raises when it is computed."""
        ambiguity = self.call.ambiguity
        assert ambiguity
        literals = {name: da.asarray(value) for name, value in self._literals.items()}
        found = ambiguity.flags_of(literals | self._arrays)
        return found.map_blocks(partial(_refuse, self._loss, ambiguity), meta=np.empty((), int))

    @property
    def groups(self) -> Any:
        return da.asarray((self._literals | self._arrays)[GROUPS])

    def count_groups(self) -> int:
        numbers = self.groups.astype(float)
        return (
            int(da.where(groups.is_number(numbers), numbers, -1).max()) + 1 if numbers.size else 0
        )

    def _with_whole_rows(self, array: Any, axes: Shape) -> Any:
        if not is_lazy(array):  # It takes its chunks from the others.
            return da.empty(array.shape, chunks=-1)
        # An axis of length 1 may broadcast, which it cannot do beside empty chunks.
        array = array.rechunk({place: 1 for place, n in enumerate(array.shape) if n == 1})
        has_classes = self.call.class_axis in axes
        return _rechunked(array, axes.index(self.call.class_axis)) if has_classes else array

    def blocks(
        self,
        request: Request,
        collapsed: Shape,
        dtype: np.dtype[Any],
        fields: int = 0,
        centre: float | None = None,
        seed: tuple[Any, Shape] | None = None,
        **changes: Any,
    ) -> Any:
        """An array with all axes of the whole shape. The `collapsed` ones have an entry a block.

        `seed`, an array with its axes, is the blocks' cotangent.
        """
        every = self.call.axes
        layouts = {n: (self.call.axes_of(n), self._temperatures.get(n)) for n in self._arrays}
        arrays = dict(self._arrays)
        if seed is not None:
            lengths = zip(seed[1], seed[0].shape, strict=True)
            chunks = [1 if length == 1 else self._chunks[axis] for axis, length in lengths]
            arrays[COTANGENT], layouts[COTANGENT] = seed[0].rechunk(chunks), (seed[1], None)
        work = _BlockCall(
            self._loss if seed is None else self._loss.with_cotangent,
            self._literals,
            layouts,
            tuple(changes.get(name, value) for name, value in self._values.items()),
            request._replace(whole=False),
            centre,
            collapsed,
            dtype,
            {name: array.shape for name, array in arrays.items()},
            self._translate,
            fields,
        )
        pairs: list[Any] = [x for name, array in arrays.items() for x in (array, layouts[name][0])]
        for axis in every:
            pairs += [da.from_array(np.cumsum((0, *self._chunks[axis][:-1])), chunks=1), (axis,)]
        index = (*every, len(every)) if fields else every
        result = da.blockwise(
            work,
            index,
            *pairs,
            token=self._loss.name,
            meta=np.empty((0,) * len(index), dtype),
            align_arrays=False,
            new_axes={len(every): fields} if fields else None,
            adjust_chunks={axis: 1 if axis in collapsed else self._chunks[axis] for axis in every},
        )
        if self._verdict is None:
            return result
        return da.blockwise(_first, index, result, index, self._verdict, (), meta=result._meta)


def _rechunked(array: Any, axis: int) -> Any:
    """With that axis in one chunk."""
    if array.numblocks[axis] == 1:
        return array
    whole = [-1 if place == axis else "auto" for place in range(array.ndim)]
    return array.rechunk(whole, block_size_limit=math.prod(array.chunksize) * array.itemsize)


def _first(block: Array, _: Any) -> Array:
    return block


def _refuse(loss: Roles, ambiguity: Ambiguity, flags: Any) -> Any:
    try:
        ambiguity.check(flags)
    except InputError as error:
        error.keep(loss.offered)
        raise
    return flags


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def in_chunks(array: Array, chunks: tuple[Shape, ...]) -> Any:
    """Dask would copy the array, in case it changes before the result is computed.

    That is kept for a buffer that may be filled again. A file or a read-only array is only viewed.
    """
    if array.flags.writeable and not _is_mapped(array):
        array = array.copy("K")
    name = f"array-{uuid.uuid4().hex}"
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    views = (array[(*part, ...)] for part in da.core.slices_from_chunks(chunks))
    return da.Array(dict(zip(keys, views, strict=True)), name, chunks, dtype=array.dtype)


@in_standard_mode
def _add_up(block: Any, axis: Shape, keepdims: bool, to: Any = float) -> Array:
    with np.errstate(all="ignore"):
        return block.sum(axis, float, keepdims=keepdims).astype(to)


def _sum(array: Any, axes: Shape, dtype: Any) -> Any:
    if not axes:
        return array
    meta = np.empty((0,) * (array.ndim - len(axes)), dtype)
    last = partial(_add_up, to=dtype)
    return da.reduction(array, _add_up, last, axes, dtype=dtype, combine=_add_up, meta=meta)


@in_standard_mode
def _mean(total: Any, weight: Any) -> Any:
    return results.mean(total, weight)


def map_rows(
    function: Callable[..., Array], length: int, dtype: Any, first: Any, *others: Any
) -> Any:
    """The function takes a block's origin, and then the arrays' blocks of whole rows."""
    first = _rechunked(first, first.ndim - 1)
    rows, meta = first.chunks[:-1], np.empty((0,) * first.ndim, dtype)
    arrays = first, *(array.rechunk((*rows, -1)) for array in others)

    def work(*blocks: Array, block_info: Any = None) -> Array:
        origin = [start for start, _ in block_info[0]["array-location"][:-1]]
        with threads.alone():
            return in_standard_mode(function)(origin, *blocks)

    return da.map_blocks(work, *arrays, chunks=(*rows, (length,)), meta=meta)


def run(
    loss: Roles,
    arguments: Sequence[Any],
    values: tuple[Any, ...],
    request: Request,
    centre: float | None,
    translate: Translate,
) -> Any:
    graph = _Graph(loss, arguments, values, request, translate)
    call = graph.call
    classes = () if call.class_axis is None or call.each_element else (call.class_axis,)
    if request.kind == "moments":
        count = len(results.Moments._fields)
        table = graph.blocks(request, call.axes, np.dtype(float), count, centre).compute()
        return [results.Moments(*row) for row in table.reshape(-1, count).tolist()]
    if request.kind == "columns":
        fields = call.columns | ({} if call.groups is None else {GROUPS: np.dtype(np.int32)})
        table = graph.blocks(request, classes, np.dtype(list(fields.items()))).squeeze(classes)
        return {name: table[name] for name in fields}
    weight = None
    if call.reduction == "none":
        value = graph.blocks(Request("value"), classes, call.dtype)
        value = value if call.keepdims else value.squeeze(classes)
    else:
        axes = tuple(axis for axis in call.axes if axis not in call.result_axes)
        # The number of groups is the result's shape, so it must be known now.
        count = 1 if call.groups is None else graph.count_groups()
        table = graph.blocks(Request("totals"), axes, np.dtype(float), 2 * max(1, count))
        sums = _sum(table, axes, float)
        sums = sums if call.groups is None else sums.reshape(-1, 2)[:count]
        value, weight = sums[..., 0], sums[..., 1]
        if call.reduction == "mean":
            value = da.map_blocks(_mean, value, weight, meta=np.empty((0,) * value.ndim))
        value = value.reshape(call.result_shape) if call.groups is None else value
    if not request.derivatives:
        return value
    seed = _seed(graph, weight)
    return value, *(_derivative(graph, wanted, seed) for wanted in request.derivatives)


def _seed(graph: _Graph, weight: Any) -> tuple[Any, Shape] | None:
    """The cotangent of the samples' own values, with its axes."""
    call, averages = graph.call, graph.call.reduction == "mean"
    if graph.cotangent is None and not averages:
        return None
    seed = da.asarray(np.ones(()) if graph.cotangent is None else graph.cotangent)
    if (own := call.groups) is not None:
        gradients.check_cotangent(seed.shape, weight.shape)
        given: Any = (
            graph.groups,
            own,
            seed.rechunk(-1),
            (-1,) * seed.ndim,
            weight.rechunk(-1),
            (-1,),
        )
        work = partial(_seeds_of_groups, averages)
        return da.blockwise(work, own, *given, concatenate=True, meta=np.empty(0)), own
    if seed.ndim and call.keepdims:
        seed = seed.reshape([call.shape[axis] for axis in call.result_axes])
    if averages:
        axes = call.result_axes
        given = seed, axes[: seed.ndim], weight, axes
        seed = da.blockwise(_seeds, axes, *given, meta=np.empty((0,) * len(axes)))
    if not seed.ndim:
        return seed, ()
    axes = call.axes if call.each_element else call.sample_axes
    return seed[tuple(slice(None) if a in call.result_axes else None for a in axes)], axes


@in_standard_mode
def _seeds(cotangent: Any, divisors: Any) -> Array:
    return gradients.seeds(np.asarray(cotangent), divisors)


@in_standard_mode
def _seeds_of_groups(averages: bool, numbers: Array, cotangent: Any, weights: Array) -> Array:
    return gradients.seeds_of_groups(numbers, np.asarray(cotangent), weights, averages)


def _derivative(graph: _Graph, wanted: Derivative, seed: tuple[Any, Shape] | None) -> Any:
    """Each block is seeded as it goes, since a sum's gradient may overflow where a mean's fits."""
    call, shape = graph.call, graph.inputs[wanted.operand].shape
    repeats, request = call.repeats(shape), Request("derivatives", (wanted,), with_value=False)
    unreduced: dict[str, Any] = {"reduction": "none", "keepdims": False}
    unreduced |= {"axis": None} if call.class_axis is None else {}
    grads = graph.blocks(request, repeats, call.dtype, seed=seed, **unreduced)
    return _sum(grads, repeats, call.dtype).reshape(shape)
