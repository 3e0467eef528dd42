"""Weights for each class: those that users give, and those of the trapezoid rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import as_array, as_float64
from .faults import FINITE, WEIGHT, InvalidValueError, check_all
from .options import axis_number

Adapted = tuple[Sequence[Any], tuple[Any, ...]]


def _moderate(least: float, most: float) -> bool:
    """Whether float32 arithmetic can multiply by such weights without leaving its range."""
    return bool(least > 1e-10 and most < 1e10)


def check_class_weight(arguments: Sequence[Any], options: tuple[Any, ...]) -> Adapted:
    """The last argument is class_weight, and the last option becomes "moderate_weights"."""
    if arguments[-1] is None:
        return arguments, options
    weights = as_array("class_weight", arguments[-1])
    values = as_float64(weights)
    least, most = values.min(initial=1, where=values != 0), values.max(initial=0)
    if not (least > 0 and most < np.inf):
        check_all("class_weight", weights, WEIGHT)
    return (*arguments[:-1], weights), (*options[:-1], _moderate(least, most))


def weigh_grid(arguments: Sequence[Any], options: tuple[Any, ...]) -> Adapted:
    """Replace the grid, which is the third argument, by the width that each point stands for."""
    p, q, x, *others = arguments
    grid = as_float64(as_array("x", x))
    axis = axis_number(options[0], grid.ndim) if grid.ndim > 1 else 0
    if grid.ndim == 0 or grid.shape[axis] < 2:
        raise ValueError(f"x has shape {grid.shape}, but a grid needs at least two points")
    points = grid.swapaxes(axis, -1)
    points *= 0.5  # First, so that no difference overflows.
    with np.errstate(invalid="ignore"):
        steps = points[..., 1:] - points[..., :-1]
    least, most = steps.min(initial=1), steps.max(initial=1)
    if not (least > 0 and most < np.inf):
        grid *= 2
        check_all("x", grid, FINITE)
        index = np.argwhere(steps.swapaxes(axis, -1) <= 0)[0].tolist()
        index[axis] += 1
        complaint = f"is {grid[tuple(index)]}, not above the point before it: a grid must increase"
        raise InvalidValueError("x", index, complaint)
    points[..., 0], points[..., 1:] = 0, steps
    points[..., :-1] += steps
    return (p, q, grid, *others), (*options[:-1], _moderate(least, most))
