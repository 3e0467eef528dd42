"""Dask arrays: each block goes through the same engine, and Dask adds up what the blocks return."""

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

from .._inputs.arrays import Array, as_float64
from .._inputs.containers import as_array, is_lazy
from .._inputs.errors import InputError, InvalidValueError
from .._inputs.logits import Logits
from .._kernels.float_mode import in_standard_mode
from . import dispatch, goals, threads
from .problem import Goal, Loss, Problem, Shape

Translate = Callable[[InvalidValueError], InvalidValueError] | None
_DIVISOR = "divisor"


@dataclass
class _BlockCall:
    """What a worker does with one block of each array, followed by the block's origin."""

    loss: Loss
    literals: dict[str, Any]
    arrays: dict[str, tuple[Shape, float | None]]  # The axes and temperature of each.
    options: tuple[Any, ...]
    goal: Goal
    centre: float
    collapsed: Shape
    dtype: np.dtype[Any]
    shapes: dict[str, Shape]
    translate: Translate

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
        if (divisor := given.pop(_DIVISOR, None)) is not None:
            weights = as_float64(as_array("sample_weight", given.get("sample_weight", 1.0)))
            with np.errstate(all="ignore"):
                given["sample_weight"] = weights / np.where(divisor == 0, np.inf, divisor)
        arguments = [given.get(name) for name in self.loss.arguments]
        try:
            with threads.alone():
                result = dispatch.run(
                    self.loss, arguments, self.options, None, self.goal, self.centre
                )
        except InputError as error:
            error.keep(self.loss.takes)
            if not isinstance(error, InvalidValueError):
                raise
            moved = error.moved({**dict.fromkeys(given, ()), **origins})
            raise self.translate(moved) if self.translate else moved from None
        return self._pack(result, shape)

    def _pack(self, result: Any, shape: list[int]) -> Array:
        if self.goal == "columns":
            packed = np.empty(result["counted"].shape, self.dtype)
            for name, column in result.items():
                packed[name] = column
            return packed.reshape(shape)
        if self.goal in ("totals", "moments"):
            return np.stack(np.broadcast_arrays(*result), -1).reshape([*shape, len(result)])
        return np.reshape(result[1] if self.goal == "gradient" else result, shape)


class _Graph:
    def __init__(
        self,
        loss: Loss,
        arguments: Sequence[Any],
        options: tuple[Any, ...],
        goal: Goal,
        translate: Translate,
    ) -> None:
        self._translate = translate
        named = zip(loss.arguments, arguments, strict=True)
        given = {
            name: value for name, value in named if value is not None or name in loss.positional
        }
        read = {name: dispatch.read(name, value) for name, value in given.items()}
        self._loss, self._inputs = loss, {name: entry[1] for name, entry in read.items()}
        for name, described in self._inputs.items():
            if any(map(math.isnan, described.shape)):
                raise ValueError(
                    f"{name} has chunks of unknown size: call its compute_chunk_sizes()"
                )
        self.options = dict(zip(loss.options, options, strict=True))
        self.problem: Problem = loss.pose(self._inputs, self.options, goal, True)
        self._literals = {name: given[name] for name in given if self._inputs[name].weak}
        pairs = []
        for name in (names := [name for name in given if name not in self._literals]):
            axes = self.problem.axes_of(name)
            pairs += [self._with_whole_rows(read[name][0], axes), axes]
        self._chunks, arrays = da.unify_chunks(*pairs, warn=False)
        self._arrays = {
            name: array if is_lazy(read[name][0]) else _in_chunks(read[name][0], array.chunks)
            for name, array in zip(names, arrays, strict=True)
        }
        self._verdict = self._judge() if self.problem.ambiguity else None

    def _judge(self) -> Any:
        """What a kernel's flags would say of the whole of p. It raises when it is computed."""
        p, axis = self._arrays["p"], self.problem.class_axis
        weight = self._arrays.get("sample_weight", self._literals.get("sample_weight", 1))
        several, above = ((rows > 1) & (weight > 0) for rows in (p.sum(axis), p.max(axis)))
        assert self.problem.ambiguity
        refuse = partial(_refuse, self.problem.ambiguity[1])
        return (several.any() & ~above.any()).map_blocks(refuse, meta=np.empty((), bool))

    def _with_whole_rows(self, array: Any, axes: Shape) -> Any:
        if not is_lazy(array):  # It takes its chunks from the others.
            return da.empty(array.shape, chunks=-1)
        # An axis of length 1 may broadcast, which it cannot do beside empty chunks.
        array = array.rechunk({place: 1 for place, n in enumerate(array.shape) if n == 1})
        whole = [-1 if axis == self.problem.class_axis else "auto" for axis in axes]
        if -1 not in whole or array.numblocks[whole.index(-1)] == 1:
            return array
        return array.rechunk(whole, block_size_limit=math.prod(array.chunksize) * array.itemsize)

    def blocks(
        self,
        goal: Goal,
        collapsed: Shape,
        dtype: np.dtype[Any],
        fields: int = 0,
        centre: float = 0.0,
        divisor: Any = None,
        **changes: Any,
    ) -> Any:
        """An array with all axes of the whole shape. The `collapsed` ones have an entry a block.

        `divisor` divides the sample weights.
        """
        every = tuple(range(len(self.problem.shape)))
        layouts = {n: (self.problem.axes_of(n), self._inputs[n].temperature) for n in self._arrays}
        arrays = dict(self._arrays)
        if divisor is not None:
            axes = every if divisor.ndim else ()
            spread = tuple(slice(None) if a in self.problem.result_axes else None for a in axes)
            arrays[_DIVISOR], layouts[_DIVISOR] = divisor[spread], (axes, None)
        call = _BlockCall(
            self._loss.in_blocks,
            self._literals,
            layouts,
            tuple((self.options | changes).values()),
            goal,
            centre,
            collapsed,
            dtype,
            {name: array.shape for name, array in arrays.items()},
            self._translate,
        )
        pairs: list[Any] = [x for name, array in arrays.items() for x in (array, layouts[name][0])]
        for axis in every:
            pairs += [da.from_array(np.cumsum((0, *self._chunks[axis][:-1])), chunks=1), (axis,)]
        index = (*every, len(every)) if fields else every
        result = da.blockwise(
            call,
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


def _first(block: Array, _: Any) -> Array:
    return block


def _refuse(error: Callable[[], Exception], ambiguous: Any) -> Any:
    if ambiguous:
        raise error()
    return ambiguous


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def _in_chunks(array: Array, chunks: tuple[Shape, ...]) -> Any:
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
def _add_up(block: Array, axis: Shape, keepdims: bool, to: Any = float) -> Array:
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
    return goals.mean(total, weight)


def run(
    loss: Loss,
    arguments: Sequence[Any],
    options: tuple[Any, ...],
    goal: Goal,
    centre: float,
    translate: Translate,
) -> Any:
    graph = _Graph(loss, arguments, options, goal, translate)
    problem = graph.problem
    classes = () if problem.class_axis is None else (problem.class_axis,)
    if goal == "moments":
        count, every = len(goals.Moments._fields), tuple(range(len(problem.shape)))
        table = graph.blocks(goal, every, np.dtype(float), count, centre).compute()
        return [goals.Moments(*row) for row in table.reshape(-1, count).tolist()]
    if goal == "columns":
        table = graph.blocks(goal, classes, np.dtype(list(problem.columns.items()))).squeeze(
            classes
        )
        return {name: table[name] for name in problem.columns}
    weight = None
    if problem.reduction == "none":
        value = graph.blocks("value", classes, problem.dtype)
        value = value if problem.keepdims else value.squeeze(classes)
    else:
        axes = tuple(a for a in range(len(problem.shape)) if a not in problem.result_axes)
        sums = _sum(graph.blocks("totals", axes, np.dtype(float), 2), axes, float)
        value = sums[..., 0]
        if problem.reduction == "mean":
            weight = sums[..., 1]
            value = da.map_blocks(_mean, value, weight, meta=np.empty((0,) * value.ndim))
        value = value.reshape(problem.result_shape)
    return (value, _gradient(graph, arguments, loss, weight)) if goal == "gradient" else value


def _gradient(graph: _Graph, arguments: Sequence[Any], loss: Loss, weight: Any) -> Any:
    problem, name = graph.problem, loss.positional[-1]
    own_shape = dispatch.read(name, arguments[len(loss.positional) - 1])[1].shape
    repeats = problem.repeats(own_shape)
    # Each block divides as it goes, since the sum's slope may overflow where the mean's fits.
    slopes = graph.blocks("gradient", repeats, problem.dtype, divisor=weight, reduction="sum")
    return _sum(slopes, repeats, problem.dtype).reshape(own_shape)
