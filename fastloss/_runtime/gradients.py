"""Prepare a call that gives a loss together with its derivatives.

They are carried with a *seed*: the cotangent, over a mean's divisor. One number for the whole call
is the kernel's scale, and an array of them is an operand.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._codegen.abi import SEED
from .._inputs.arrays import Array, as_float64
from .._inputs.outputs import assign, check_shape
from . import groups, results
from .call import COTANGENT, GROUPS, Binding, Request, Shape
from .layout import Layout, Model

_ONE = np.ones(())


def prepare(
    layout: Layout, request: Request, out: Array | None, in_place: bool
) -> results.Prepared:
    """Its result is the value, then each derivative. `out` is for a single one."""
    call = layout.call
    if call.groups is not None:
        return _of_groups(layout, request, out, in_place)
    weigh, cotangent = _weigher(layout), _cotangent(layout)
    if call.reduction == "mean" and call.reduced is not None and call.weighing:
        # Along some axes, each weighted mean has a divisor of its own.
        seeded = _seeded(layout, Model(np.empty(call.result_shape)), call.result_axes)
        divided = _fused(seeded, request, out, in_place)
        return lambda arrays, out=None: divided(
            [*arrays, seeds(cotangent(arrays), weigh(arrays))], out, 1.0
        )
    if varies := call.cotangent_varies:
        layout = _seeded(layout, layout.arrays[COTANGENT], call.axes_of(COTANGENT))
    differentiate, given = _fused(layout, request, out, in_place), call.cotangent is not None

    def run(arrays: list[Any], out: Array | None = None) -> tuple[Any, ...]:
        scale = 1 / weight if (weight := weigh(arrays)) else 0.0
        if varies:
            arrays.append(cotangent(arrays))
        elif given:
            scale *= as_float64(cotangent(arrays)).item()
        return differentiate(arrays, out, scale)

    return run


def _cotangent(layout: Layout) -> Callable[[list[Any]], Array]:
    if layout.call.cotangent is None:
        return lambda _: _ONE
    place = layout.place(COTANGENT)
    return lambda arrays: arrays[place]


def _seeded(layout: Layout, model: Model, axes: Shape) -> Layout:
    call = layout.call
    per_class = call.class_axis is None or call.each_element
    binding = Binding(SEED, axes, per_class, wide=per_class and model.dtype.itemsize == 8)
    return layout.binding(binding, model)


def seeds(cotangent: Array, divisors: Any) -> Array:
    """A mean of no samples moves nothing."""
    with np.errstate(all="ignore"):
        return np.asarray(np.where(divisors == 0, 0, as_float64(cotangent) / divisors), order="C")


def _fused(layout: Layout, request: Request, out: Array | None, in_place: bool) -> results.Prepared:
    """The prepared function takes the arrays, `out` and the scale."""
    call, derivatives = layout.call, request.derivatives
    operands = [operand for operand, _ in derivatives]
    shapes = [layout.arrays[operand].shape for operand in operands]
    dtypes = [request.dtype_of(layout.arrays[operand].dtype, call.dtype) for operand in operands]
    places = list(map(layout.place, operands))
    check_shape(out, shapes[0], "gradient")
    broadcast = [number for number, shape in enumerate(shapes) if shape != call.shape]
    direct = out is not None and not broadcast
    allocators = [
        layout.allocator(operand, None if number in broadcast else dtypes[number])
        for number, operand in enumerate(operands)
    ]
    # Bad input must be found while the array that the gradient replaces is still whole.
    in_place &= direct
    first = results.value(layout, None) if in_place else None
    if in_place:  # There is no second try once the input is gone.
        layout = layout.changed(raises=False, single=call.single and not call.formula.rewrites)
    for derivative, allocate in zip(derivatives, allocators, strict=True):
        model = out if direct and out is not None else allocate(layout.models)
        layout = layout.adding(str(derivative), model, call.axes, True)
    if with_value := request.with_value:
        fused = results.value(layout, None, derivatives, in_place)
    else:  # One sum needs no array.
        fused = results.totals(layout.changed(reduced=None), derivatives, in_place)

    def run(arrays: list[Any], out: Array | None, scale: float) -> tuple[Any, ...]:
        checked = first([*arrays]) if first else None
        grads: list[Any] = [out] if direct else [allocate(arrays) for allocate in allocators]
        given = [*arrays, *grads]
        value = fused(given, None, scale) if with_value else fused(given, scale)
        for number in broadcast:  # Such an array has the sum of its repeats' derivatives.
            with np.errstate(all="ignore"):
                total = grads[number].sum(call.repeats(shapes[number]), np.float64)
            shape = arrays[places[number]].shape
            grads[number] = np.empty(shape, dtypes[number]) if out is None else out
            assign(grads[number], total.reshape(shape))
        return checked if first else value, *grads

    return run


def _of_groups(
    layout: Layout, request: Request, out: Array | None, in_place: bool
) -> results.Prepared:
    """Each sample takes the seed of its group."""
    call, sums, cotangent = layout.call, results.totals(layout), _cotangent(layout)
    numbers, averages = layout.place(GROUPS), call.reduction == "mean"
    plain = layout.changed(groups=None, reduction="sum")
    if seeded := averages or call.cotangent is not None:
        model = Model(np.empty(layout.arrays[GROUPS].shape))
        plain = _seeded(plain, model, call.axes_of(GROUPS))
    differentiate = _fused(plain, request._replace(with_value=False), out, in_place)

    def run(arrays: list[Any], out: Array | None = None) -> tuple[Any, ...]:
        value, weight = sums(arrays)
        if seeded:
            arrays.append(seeds_of_groups(arrays[numbers], cotangent(arrays), weight, averages))
        if averages and request.with_value:
            value = results.mean(value, weight)
        return value, *differentiate(arrays, out, 1.0)[1:]

    return run


def seeds_of_groups(numbers: Array, cotangent: Array, weights: Array, averages: bool) -> Array:
    check_cotangent(cotangent.shape, weights.shape)
    by_group = seeds(cotangent, weights if averages else np.ones_like(weights))
    return np.asarray(groups.of_each_sample(numbers, by_group), order="C")


def check_cotangent(shape: Shape, wanted: Shape) -> None:
    if shape not in ((), wanted):
        raise ValueError(f"cotangent has shape {shape}, but the result has shape {wanted}")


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
