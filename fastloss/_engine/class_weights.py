"""Weights for each class: those that users give, and those of the trapezoid rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._inputs.arrays import Array, as_float64, is_float
from .._inputs.containers import as_array
from .._inputs.options import axis_number
from .faults import FINITE, WEIGHT, broken, check_all

Adapted = tuple[Sequence[Any], tuple[Any, ...]]


def _moderate(least: float, most: float) -> bool:
    """Whether float32 arithmetic can multiply by such weights without leaving its range."""
    return bool(least > 1e-10 and most < 1e10)


def check_class_weight(arguments: Sequence[Any], options: tuple[Any, ...]) -> Adapted:
    """The last argument is class_weight, and the last option becomes "moderate_weights"."""
    weights = as_array("class_weight", arguments[-1])
    values = as_float64(weights)
    least, most = values.min(initial=1, where=values != 0), values.max(initial=0)
    if not (least > 0 and most < np.inf):
        check_all("class_weight", weights, WEIGHT)
    return (*arguments[:-1], weights), (*options[:-1], _moderate(least, most))


def _half_steps(points: Array) -> Array:
    """Half of each rise along the last axis. Where there is none, this is not positive."""
    if is_float(points.dtype):
        halves = as_float64(points)
        with np.errstate(all="ignore"):
            halves *= 0.5  # First, so that no difference overflows.
            return halves[..., 1:] - halves[..., :-1]
    # Time stamps in nanoseconds have more digits than float64.
    later, earlier = points[..., 1:], points[..., :-1]
    return np.subtract(later, earlier, dtype=np.uint64, casting="unsafe") * (
        (later > earlier) * 0.5
    )


def weigh_grid(arguments: Sequence[Any], options: tuple[Any, ...]) -> Adapted:
    """Replace the grid, which is the third argument, by the width that each point stands for."""
    p, q, x, *others = arguments
    grid = as_array("x", x)
    axis = axis_number(options[0], grid.ndim) if grid.ndim > 1 else 0
    if grid.ndim == 0 or grid.shape[axis] < 2:
        raise ValueError(f"x has shape {grid.shape}, but a grid needs at least two points")
    steps = _half_steps(grid.swapaxes(axis, -1))
    least, most = steps.min(initial=1), steps.max(initial=1)
    if not (least > 0 and most < 1e280):
        check_all("x", grid, FINITE)
        index = np.argwhere(((steps <= 0) | (steps >= 1e280)).swapaxes(axis, -1))[0].tolist()
        index[axis] += 1
        raise broken("x", grid, index, "a grid must increase, by less than 2e280 a step")
    weights = np.zeros(grid.shape)
    widths = weights.swapaxes(axis, -1)
    widths[..., 1:] = steps
    widths[..., :-1] += steps
    return (p, q, weights, *others), (*options[:-1], _moderate(least, most))
