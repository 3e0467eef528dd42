"""Dask arrays: each block goes through the same engine, and Dask adds up what the blocks return."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from . import dispatch, goals, threads
from .arrays import BFLOAT16, Array, as_float64, is_lazy
from .faults import InvalidValueError
from .logits import Logits
from .problem import Goal, Loss, Problem, Shape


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
        arguments = [given.get(name) for name in self.loss.arguments]
        try:
            with threads.alone():
                result = dispatch.run(
                    self.loss, arguments, self.options, None, self.goal, self.centre
                )
        except InvalidValueError as error:
            raise error.moved({**dict.fromkeys(given, ()), **origins}) from None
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
        self, loss: Loss, arguments: Sequence[Any], options: tuple[Any, ...], goal: Goal
    ) -> None:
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
        self.problem: Problem = loss.pose(self._inputs, self.options, goal)
        self._literals = {name: given[name] for name in given if self._inputs[name].weak}
        pairs = []
        for name in (names := [name for name in given if name not in self._literals]):
            axes = self.problem.axes_of(name)
            pairs += [self._with_whole_rows(read[name][0], axes), axes]
        self._chunks, arrays = da.unify_chunks(*pairs, warn=False)
        self._arrays = dict(zip(names, arrays, strict=True))

    def _with_whole_rows(self, array: Any, axes: Shape) -> Any:
        if not is_lazy(array):
            array = as_float64(array).astype(np.float32) if array.dtype == BFLOAT16 else array
            return da.from_array(array, chunks=-1, name=False)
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
        **changes: Any,
    ) -> Any:
        """An array with all axes of the whole shape. The `collapsed` ones have an entry a block."""
        every = tuple(range(len(self.problem.shape)))
        layouts = {n: (self.problem.axes_of(n), self._inputs[n].temperature) for n in self._arrays}
        options = tuple((self.options | changes).values())
        shapes = {name: array.shape for name, array in self._arrays.items()}
        call = _BlockCall(
            self._loss, self._literals, layouts, options, goal, centre, collapsed, dtype, shapes
        )
        pairs: list[Any] = [
            x for name, array in self._arrays.items() for x in (array, layouts[name][0])
        ]
        for axis in every:
            pairs += [da.from_array(np.cumsum((0, *self._chunks[axis][:-1])), chunks=1), (axis,)]
        index = (*every, len(every)) if fields else every
        return da.blockwise(
            call,
            index,
            *pairs,
            token=self._loss.name,
            meta=np.empty((0,) * len(index), dtype),
            align_arrays=False,
            new_axes={len(every): fields} if fields else None,
            adjust_chunks={axis: 1 if axis in collapsed else self._chunks[axis] for axis in every},
        )


def run(
    loss: Loss, arguments: Sequence[Any], options: tuple[Any, ...], goal: Goal, centre: float
) -> Any:
    graph = _Graph(loss, arguments, options, goal)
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
        sums = graph.blocks("totals", axes, np.dtype(float), 2).sum(axes)
        value = sums[..., 0]
        if problem.reduction == "mean":
            weight = sums[..., 1]
            value = da.map_blocks(goals.mean, value, weight, meta=np.empty((0,) * value.ndim))
        value = value.reshape(problem.result_shape)
    return (value, _gradient(graph, arguments, loss, weight)) if goal == "gradient" else value


def _gradient(graph: _Graph, arguments: Sequence[Any], loss: Loss, weight: Any) -> Any:
    problem, name = graph.problem, loss.positional[-1]
    own_shape = dispatch.read(name, arguments[len(loss.positional) - 1])[1].shape
    repeats = problem.repeats(own_shape)
    slopes = graph.blocks("gradient", repeats, problem.dtype, reduction="sum")
    if weight is not None:
        spread = tuple(
            slice(None) if a in problem.result_axes else None for a in range(slopes.ndim)
        )
        slopes = slopes / da.where(weight == 0, np.inf, weight)[spread]
    return slopes.sum(repeats).reshape(own_shape).astype(problem.dtype)
