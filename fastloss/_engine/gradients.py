"""Prepare a call that gives a loss together with its gradient."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._formulas.pointwise import SHARE, Pointwise
from .._inputs.arrays import Array
from .._inputs.outputs import assign, check_shape
from . import goals
from .passes import Output, Pass, Site
from .problem import Binding


def gradient(site: Site, out: Array | None, variable: str, in_place: bool) -> goals.Prepared:
    problem, array = site.problem, site.arrays[variable]
    assert array is not None
    check_shape(out, array.shape, "gradient")
    own_shape, every = array.shape, tuple(range(len(problem.shape)))
    # A variable that is broadcast has the sum of its repeats' gradients.
    repeats = problem.repeats(own_shape)
    direct = own_shape == problem.shape
    allocate = site.allocator(problem.dtype, variable)
    name = "slopes" if isinstance(problem.formula, Pointwise) else "gradient"
    output = Output(name, True, every, out if direct and out is not None else allocate())
    fused = _fused(site, output, in_place and direct)
    # Bad input must be found while the array that the gradient replaces is still whole.
    first = goals.value(site, None) if in_place and direct else None

    def run(arrays: list[Any], out: Array | None) -> tuple[Any, Array]:
        slopes = out if direct and out is not None else allocate()
        if first:
            value = first(arrays, None)
            fused(arrays, slopes)
        else:
            value = fused(arrays, slopes)()
        if direct:
            return value, slopes
        result = np.empty(own_shape, problem.dtype) if out is None else out
        with np.errstate(all="ignore"):
            assign(result, slopes.sum(repeats, np.float64).reshape(own_shape))
        return value, result

    return run


def _fused(site: Site, output: Output, in_place: bool) -> Callable[..., Callable[[], Any]]:
    """A function that writes the gradient, and returns a function that finishes the value."""
    problem, formula = site.problem, site.problem.formula
    weigh = _weigher(site)
    # Along some axes, each weighted mean has a divisor of its own, which becomes an operand.
    shared = problem.reduction == "mean" and problem.reduced is not None and bool(problem.weighing)
    if isinstance(formula, Pointwise):
        formula = replace(formula, writes_slopes=True, shared=shared)
        if in_place and formula.narrow:  # There is no second try once the input is gone.
            problem, formula = replace(problem, single=False), replace(formula, narrow=False)
    problem = replace(problem, formula=formula, raises=problem.raises and not in_place)
    arrays = dict(site.arrays)
    if shared:
        problem.bindings = problem.bindings | {SHARE: Binding(SHARE, problem.result_axes)}
        arrays[SHARE] = np.empty(problem.result_shape)
    site = Site(problem, arrays)

    if problem.reduction == "none":
        samples, allocate = goals.sample_output(site)
        whole = Pass(site, formula, [output, samples], in_place)

        def per_sample(arrays: list[Any], slopes: Array) -> Callable[[], Any]:
            values = allocate()
            whole.run([*arrays, slopes, values], 1.0)
            return lambda: values[()]

        return per_sample
    sums, finish = goals.totals(site, None, output, in_place=in_place), goals.finisher(site)

    def reduced(arrays: list[Any], slopes: Array) -> Callable[[], Any]:
        weight = weigh(arrays)
        if shared:
            found = sums([*arrays, np.ascontiguousarray(weight), slopes], 1.0)
        else:
            found = sums([*arrays, slopes], 1 / weight if weight else 0.0)
        return lambda: finish(*found)

    return reduced


def _weigher(site: Site) -> Callable[[list[Any]], Any]:
    """A function that gives what the sum is divided by, before the gradient is written."""
    problem = site.problem
    if problem.reduction != "mean":
        return lambda _: 1.0
    if problem.weighing is None:
        axes = problem.sample_axes if problem.reduced is None else problem.reduced
        count = float(math.prod(problem.shape[axis] for axis in axes))
        return lambda _: count
    # The main pass names the first invalid sample.
    weighing = replace(problem, formula=problem.weighing, raises=False)
    sums = goals.totals(site._replace(problem=weighing), None)
    return lambda arrays: goals.checked_weight(sums(arrays, 0.0)[1])
