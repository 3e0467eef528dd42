"""Weights for each class: those that users give, and those of the trapezoid rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array, as_array, as_float64
from .faults import FINITE, WEIGHT, InvalidValueError, check_all
from .options import axis_number

Adapted = tuple[Sequence[Any], tuple[Any, ...]]


def _moderate(weights: Array) -> bool:
    """Whether float32 arithmetic can multiply by them without leaving its range."""
    return bool(weights.max(initial=0) < 1e10 and weights.min(initial=1, where=weights > 0) > 1e-10)


def check_class_weight(arguments: Sequence[Any], options: tuple[Any, ...]) -> Adapted:
    """The last argument is class_weight, and the last option becomes "moderate_weights"."""
    if arguments[-1] is None:
        return arguments, options
    weights = as_array("class_weight", arguments[-1])
    check_all("class_weight", weights, WEIGHT)
    return (*arguments[:-1], weights), (*options[:-1], _moderate(as_float64(weights)))


def weigh_grid(arguments: Sequence[Any], options: tuple[Any, ...]) -> Adapted:
    """Replace the grid, which is the third argument, by the width that each point stands for."""
    p, q, x, *others = arguments
    grid = as_float64(as_array("x", x))
    axis = axis_number(options[0], grid.ndim) if grid.ndim > 1 else 0
    if grid.ndim == 0 or grid.shape[axis] < 2:
        raise ValueError(f"x has shape {grid.shape}, but a grid needs at least two points")
    weights = np.empty_like(grid)
    points, widths = grid.swapaxes(axis, -1), weights.swapaxes(axis, -1)
    rises = points[..., 1:] > points[..., :-1]
    if not (rises.all() and np.isfinite(points[..., [0, -1]]).all()):
        check_all("x", grid, FINITE)
        index = np.argwhere(~rises.swapaxes(axis, -1))[0].tolist()
        index[axis] += 1
        complaint = f"is {grid[tuple(index)]}, not above the point before it: a grid must increase"
        raise InvalidValueError("x", index, complaint)
    grid *= 0.5
    np.subtract(points[..., 2:], points[..., :-2], out=widths[..., 1:-1])
    widths[..., 0], widths[..., -1] = (
        points[..., 1] - points[..., 0],
        points[..., -1] - points[..., -2],
    )
    return (p, q, weights, *others), (*options[:-1], _moderate(weights))
