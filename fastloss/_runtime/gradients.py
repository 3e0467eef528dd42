"""Prepare a call that gives a loss together with its derivatives."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._codegen.abi import DIVISOR, SAMPLE_WEIGHT
from .._codegen.formula import Derivative
from .._inputs.arrays import Array, as_float64
from .._inputs.outputs import assign, check_shape
from . import groups, results
from .call import GROUPS, Binding
from .layout import Layout


def prepare(
    layout: Layout, derivatives: Sequence[Derivative], out: Array | None, in_place: bool
) -> results.Prepared:
    """Its result is the value, then each derivative. `out` is for a single one."""
    if layout.call.groups is not None:
        return _of_groups(layout, derivatives, out, in_place)
    call, weigh = layout.call, _weigher(layout)
    shapes = [layout.arrays[operand].shape for operand, _ in derivatives]
    places = [layout.place(operand) for operand, _ in derivatives]
    check_shape(out, shapes[0], "gradient")
    direct = out is not None and shapes[0] == call.shape
    allocators = [layout.allocator(operand) for operand, _ in derivatives]
    # Bad input must be found while the array that the gradient replaces is still whole.
    in_place &= direct
    first = results.value(layout, None) if in_place else None
    if in_place:  # There is no second try once the input is gone.
        layout = layout.changed(raises=False, single=call.single and not call.formula.rewrites)
    # Along some axes, each weighted mean has a divisor of its own, which becomes an operand.
    divided = call.reduction == "mean" and call.reduced is not None and bool(call.weighing)
    if divided:
        layout = layout.adding(DIVISOR, np.empty(call.result_shape), call.result_axes, True, False)
    for derivative, allocate in zip(derivatives, allocators, strict=True):
        model = out if direct and out is not None else allocate(layout.models)
        layout = layout.adding(str(derivative), model, call.axes, True)
    fused = results.value(layout, None, derivatives, in_place)
    broadcast = [number for number, shape in enumerate(shapes) if shape != call.shape]

    def run(arrays: list[Any], out: Array | None = None) -> tuple[Any, ...]:
        checked = first([*arrays]) if first else None
        grads: list[Any] = [out] if direct else [allocate(arrays) for allocate in allocators]
        weight = weigh(arrays)
        if divided:
            value = fused([*arrays, np.ascontiguousarray(weight), *grads], None, 1.0)
        else:
            value = fused([*arrays, *grads], None, 1 / weight if weight else 0.0)
        for number in broadcast:  # Such an array has the sum of its repeats' derivatives.
            with np.errstate(all="ignore"):
                total = grads[number].sum(call.repeats(shapes[number]), np.float64)
            shape = arrays[places[number]].shape
            grads[number] = np.empty(shape, call.dtype) if out is None else out
            assign(grads[number], total.reshape(shape))
        return checked if first else value, *grads

    return run


def _of_groups(
    layout: Layout, derivatives: Sequence[Derivative], out: Array | None, in_place: bool
) -> results.Prepared:
    """The groups' means add up to a sum in which each sample weighs its share of its group."""
    call, sums = layout.call, results.totals(layout)
    numbers, weights = layout.place(GROUPS), layout.place(SAMPLE_WEIGHT)
    averages, plain = call.reduction == "mean", layout.changed(groups=None, reduction="sum")
    if averages:
        given = (layout.arrays[name] for name in (GROUPS, SAMPLE_WEIGHT))
        model = np.empty(np.broadcast_shapes(*map(np.shape, given)))
        axes = call.sample_axes[len(call.sample_axes) - model.ndim :]
        pointwise = call.class_axis is None
        binding = Binding(SAMPLE_WEIGHT, axes, pointwise, wide=pointwise)
        plain = plain.changed(bindings=call.bindings | {SAMPLE_WEIGHT: binding})
        plain = Layout(plain.call, {**layout.arrays, SAMPLE_WEIGHT: model})
    differentiate = prepare(plain, derivatives, out, in_place)

    def run(arrays: list[Any], out: Array | None = None) -> tuple[Any, ...]:
        value, weight = sums(arrays)
        if averages:
            value = results.mean(value, weight)
            divisors = groups.of_each_sample(arrays[numbers], weight)
            arrays[weights] = shares(arrays[weights], divisors)
        return value, *differentiate(arrays, out)[1:]

    return run


def shares(weights: Array | None, divisors: Array) -> Array:
    """Sample weights that turn a sum into a sum of means."""
    own = 1.0 if weights is None else as_float64(weights)
    with np.errstate(all="ignore"):
        return np.asarray(own / np.where(divisors == 0, np.inf, divisors), order="C")


def _weigher(layout: Layout) -> Callable[[list[Any]], Any]:
    """A function that gives what the sum is divided by, before the derivatives are written."""
    call = layout.call
    if call.reduction != "mean":
        return lambda _: 1.0
    if call.weighing is None and (sizer := call.sizer):
        place, stop = layout.place(sizer), call.class_axis
        return lambda arrays: float(math.prod(arrays[place].shape[:stop]))
    if call.weighing is None:
        axes = call.sample_axes if call.reduced is None else call.reduced
        count = float(math.prod(call.shape[axis] for axis in axes))
        return lambda _: count
    # The main pass names the first invalid sample.
    sums = results.totals(layout.changed(formula=call.weighing, raises=False))
    return lambda arrays: results.checked_weight(sums(arrays)[1])
