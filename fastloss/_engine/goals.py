"""Prepare, for each goal, a function from a call's arrays and `out` to its result."""

import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._formulas.interface import SPREAD
from .._inputs.arrays import Array
from .._inputs.outputs import assign, check_shape
from .._kernels.frame import TALLY
from .passes import Output, Pass, Site

Prepared: TypeAlias = Callable[[list[Any], Any], Any]
# The sums of weighted values and of weights: numbers, or arrays if some axes are kept.
Totals: TypeAlias = list[Any]
_LIGHTEST, _HEAVIEST = 1e-290, 1e290
_PASSED = "fastloss.", "numpy."  # A warning points at the first frame outside these.


class Moments(NamedTuple):
    """With d = weight·(value - centre) for each sample: Σd², Σd·weight and Σweight²."""

    total: float
    weight: float
    samples: float
    squares: float
    products: float
    square_weights: float
    centre: float

    def better_centre(self) -> float | None:
        """The mean, if the squares about `centre` have rounded the scatter away."""
        if not self.weight or not math.isfinite(mean := self.total / self.weight):
            return None
        shift = mean - self.centre
        scatter = self.squares - shift * (2 * self.products - shift * self.square_weights)
        far = scatter < self.squares * 1e-4 and not math.isclose(mean, self.centre, rel_tol=1e-13)
        return mean if far else None


def checked_weight(weight: Any) -> Any:
    """Beyond these limits, weighted values or the reciprocal of this sum leave float64's range."""
    outside = (weight > _HEAVIEST) | ((weight > 0) & (weight < _LIGHTEST))
    if outside is not False and np.any(outside):
        limits = f"{_LIGHTEST} and {_HEAVIEST}"
        raise ValueError(f"the weights of a mean must sum to between {limits}: rescale them")
    return weight


def mean(total: Any, weight: Any) -> Any:
    if type(weight) is float and _LIGHTEST <= weight <= _HEAVIEST:
        return np.float64(total / weight)
    if np.any(checked_weight(weight) == 0):
        frames = (frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0))
        level = next(n for n, name in enumerate(frames, 1) if not name.startswith(_PASSED))
        warnings.warn("the mean of no samples is NaN", RuntimeWarning, stacklevel=level)
    with np.errstate(all="ignore"):
        return np.where(weight == 0, np.nan, np.divide(total, weight))[()]


def sample_output(site: Site, out: Array | None = None) -> tuple[Output, Callable[[], Array]]:
    problem = site.problem
    elements = problem.class_axis is None
    shape, dtype = problem.result_shape, problem.dtype
    allocate = site.allocator(dtype) if elements else partial(np.empty, shape, dtype)
    axes = tuple(range(len(problem.shape))) if problem.keepdims else problem.sample_axes
    model = allocate() if out is None else out
    return Output("terms" if elements else "value", elements, axes, model), allocate


def value(site: Site, out: Array | None) -> Prepared:
    problem = site.problem
    check_shape(out, problem.result_shape, "result")
    if problem.reduction != "none":
        sums, finish = totals(site, None), finisher(site)

        def reduced(arrays: list[Any], out: Array | None) -> Any:
            result = finish(*sums(arrays, 0.0))
            if out is not None:
                assign(out, result)
            return result

        return reduced
    output, allocate = sample_output(site, out)
    run, scalar = Pass(site, problem.formula, [output]).run, not problem.result_shape

    def per_sample(arrays: list[Any], out: Array | None) -> Any:
        result = allocate() if out is None else out
        run([*arrays, result])
        return result[()] if scalar else result

    return per_sample


def finisher(site: Site) -> Callable[[Any, Any], Any]:
    problem = site.problem
    finish = mean if problem.reduction == "mean" else lambda total, _: np.float64(total)
    if problem.keepdims:
        return lambda total, weight: np.reshape(finish(total, weight), problem.result_shape)
    return finish


def totals(site: Site, _: Any, *more: Output, in_place: bool = False) -> Callable[..., Totals]:
    """The prepared function takes the gradient's scale in place of `out`."""
    problem = site.problem
    if problem.reduced is None:
        whole = Pass(site, problem.formula, more, in_place)
        return lambda arrays, scale: whole.tally(whole.run(arrays, scale))[:2]

    # The kernel sums along the reduced axes that form one run, and NumPy along any others.
    summed, every = site.class_axes(more), tuple(range(len(problem.shape)))
    shape = [1 if axis in summed else length for axis, length in enumerate(problem.shape)]
    names = ("value", "weight") if problem.weighing else ("value",)
    rows = Pass(
        site,
        problem.formula,
        [*more, *(Output(name, False, every, np.empty(shape)) for name in names)],
        in_place,
    )
    count = float(math.prod(problem.shape[axis] for axis in problem.reduced))
    finished = all(shape[axis] == 1 for axis in problem.reduced)

    def partly(arrays: list[Any], scale: float) -> Totals:
        parts = [np.zeros(shape) for _ in names]
        rows.run([*arrays, *parts], scale)
        with np.errstate(all="ignore"):
            sums = [
                p.squeeze(problem.reduced) if finished else p.sum(problem.reduced) for p in parts
            ]
        return [sums[0], sums[1] if problem.weighing else count]

    return partly


def moments(site: Site, _: Any) -> Prepared:
    """The prepared function takes a guess at the mean in place of `out`."""
    problem = replace(site.problem, settings=site.problem.settings | {"moments": 1})
    whole = Pass(site._replace(problem=problem), problem.formula)

    def about(arrays: list[Any], centre: float) -> Moments:
        sums = dict(zip(TALLY, whole.tally(whole.run(arrays, centre=centre)), strict=True))
        return Moments._make(
            [*(sums[key] for key in ("total", "weight", "count", *SPREAD)), centre]
        )

    def run(arrays: list[Any], centre: float) -> Moments:
        found = about(arrays, centre)
        return found if (better := found.better_centre()) is None else about(arrays, better)

    return run


def columns(site: Site, _: Any) -> Prepared:
    problem = site.problem

    def allocate() -> dict[str, Array]:
        return {
            name: np.empty(problem.result_shape, dtype) for name, dtype in problem.columns.items()
        }

    outputs = [
        Output(name, False, problem.sample_axes, model) for name, model in allocate().items()
    ]
    whole = Pass(site, problem.formula, outputs)

    def run(arrays: list[Any], _: Any) -> dict[str, Array]:
        results = allocate()
        whole.run([*arrays, *results.values()])
        return results

    return run
