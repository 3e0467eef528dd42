"""Prepare a function from a call's arrays and `out` to its values, sums, moments or columns."""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._codegen.abi import HEAVIEST, LIGHTEST, MEAN, SPREAD, TALLY, VALUE, WEIGHT
from .._codegen.formula import EACH_ELEMENT, Derivative
from .._inputs.arrays import Array
from .._inputs.outputs import assign, check_shape
from . import groups
from .call import GROUPS, RESULT_SHAPE, Shape
from .layout import Layout
from .plan import Plan

type Prepared = Callable[..., Any]
# The dividend and the divisor of a mean: numbers, or arrays if some axes are kept.
type Totals = list[Any]
_empty = np.empty
_PASSED = "fastloss.", "numpy.", "torch."  # A warning points at the first frame outside these.


class Moments(NamedTuple):
    """With d = weight·(value - centre) for each sample: Σd², Σd·weight and Σweight²."""

    total: float
    weight: float
    samples: float
    squares: float
    products: float
    square_weights: float
    centre: float

    @property
    def scatter(self) -> float:
        """Σd² about the mean."""
        shift = self.total / self.weight - self.centre
        return self.squares - shift * (2 * self.products - shift * self.square_weights)

    def better_centre(self) -> float | None:
        """The mean, if the squares about `centre` have rounded the scatter away."""
        if not self.weight or not math.isfinite(mean := self.total / self.weight):
            return None
        # Cancelling 4 of 16 digits leaves the promised 12. A centre within 1e-13 cannot improve.
        far = self.scatter < self.squares * 1e-4
        return mean if far and not math.isclose(mean, self.centre, rel_tol=1e-13) else None

    def scatter_exceeds(self, share: float) -> bool:
        """Of the squares; and whether it is clear of float32's subnormals."""
        return not self.weight or self.scatter > max(self.squares * share, self.samples * 1e-25)


def checked_weight(weight: Any) -> Any:
    outside = (weight > HEAVIEST) | ((weight > 0) & (weight < LIGHTEST))
    if outside is not False and np.any(outside):
        limits = f"{LIGHTEST} and {HEAVIEST}"
        raise ValueError(f"the weights of a mean must sum to between {limits}: rescale them")
    return weight


def mean(total: Any, weight: Any, reuse: bool = False) -> Any:
    """With `reuse`, an array of totals may be overwritten."""
    scalar = type(weight) is float
    low, high = (weight, weight) if scalar else (weight.min(initial=1), weight.max(initial=1))
    if low >= LIGHTEST and high <= HEAVIEST:
        if type(total) is float:
            return np.float64(total / weight)
        if reuse and scalar and weight == 1:
            return total
        with np.errstate(all="ignore"):
            return np.divide(total, weight, out=total if reuse else None)
    if np.any(checked_weight(weight) == 0):
        frames = (frame.frame.f_globals.get("__name__", "") for frame in inspect.stack(0))
        level = next(n for n, name in enumerate(frames, 1) if not name.startswith(_PASSED))
        warnings.warn("the mean of no samples is NaN", RuntimeWarning, stacklevel=level)
    with np.errstate(all="ignore"):
        return np.where(weight == 0, np.nan, np.divide(total, weight))[()]


def value(
    layout: Layout,
    out: Array | None,
    derivatives: Sequence[Derivative] = (),
    in_place: bool = False,
) -> Prepared:
    """The layout may have `derivatives` to write on the way, which `scale` multiplies."""
    call = layout.call
    shape = call.result_shape
    if call.groups is None:
        check_shape(out, shape, "result")
    if call.reduction != "none":
        averages = call.reduction == "mean"
        sums = totals(layout, derivatives, in_place, averages)

        def reduced(arrays: list[Any], out: Array | None = None, scale: float = 0.0) -> Any:
            total, weight = sums(arrays, scale)
            result = mean(total, weight, True) if averages else np.float64(total)
            if call.keepdims:
                result = np.reshape(result, shape)
            if out is not None:
                check_shape(out, np.shape(result), "result")
                assign(out, result)
            return result

        return reduced
    each = call.each_element
    # Bad input must be found while the array that the result replaces is still whole.
    check = Plan(layout).run if in_place and call.raises and not derivatives else None
    dtype, place = call.dtype, layout.place(RESULT_SHAPE)
    allocate = layout.allocator() if each and not call.sizer else None  # Or else in C order.
    model = (
        out if out is not None else allocate(layout.models) if allocate else _empty(shape, dtype)
    )
    axes = call.axes if call.keepdims else call.result_axes
    layout = layout.adding(str(EACH_ELEMENT) if each else VALUE, model, axes, each)
    run = Plan(layout, (*derivatives, *[EACH_ELEMENT] * each), in_place).run
    unit = float(each and call.class_axis is not None)  # Rows write elements as derivatives.

    def per_sample(arrays: list[Any], out: Array | None = None, scale: float = unit) -> Any:
        if out is None:
            out = allocate(arrays) if allocate else _empty(arrays[place], dtype)
        elif check:
            check(arrays)
        arrays.append(out)
        run(arrays, scale)
        return out if shape else out[()]

    return per_sample


def totals(
    layout: Layout,
    derivatives: Sequence[Derivative] = (),
    in_place: bool = False,
    for_mean: bool = False,
) -> Callable[..., Totals]:
    """The prepared function takes the arrays, and the scale of any derivatives.

    It gives the sums of weighted values and of weights. `for_mean`, only their quotient counts,
    so the kernel may divide and leave a divisor of 1.
    """
    call = layout.call
    if call.groups is not None:
        return _by_group(layout)
    if call.reduced is None:
        tally = Plan(layout, derivatives, in_place).tally
        return lambda arrays, scale=0.0: tally(arrays, scale)[:2]
    summed = layout.class_axes()
    finished = all(axis in summed or call.shape[axis] == 1 for axis in call.reduced)
    partly = partial(_along_axes, layout, call.reduced, finished, derivatives, in_place)
    if not (for_mean and finished) or 0 in call.shape or (call.weighing and derivatives):
        return partly((VALUE, WEIGHT) if call.weighing else (VALUE,))
    divided = partly((MEAN,))
    if not call.weighing:
        return divided
    apart = partly((VALUE, WEIGHT))

    def checked(arrays: list[Any], scale: float = 0.0) -> Totals:
        """NaN may stand for weights that a mean warns of, or refuses."""
        found = divided(arrays, scale)
        return apart(arrays, scale) if np.isnan(found[0].min()) else found

    return checked


def _along_axes(
    layout: Layout,
    reduced: Shape,
    finished: bool,
    derivatives: Sequence[Derivative],
    in_place: bool,
    names: Sequence[str],
) -> Callable[..., Totals]:
    """The kernel sums along the reduced axes that form one run, and NumPy along any others."""
    call, summed = layout.call, layout.class_axes()
    shape = [1 if axis in summed else length for axis, length in enumerate(call.shape)]
    count = 1.0 if MEAN in names else float(math.prod(call.shape[axis] for axis in reduced))
    empty = 0 in call.shape
    for name in names:
        layout = layout.adding(name, np.empty(shape), call.axes, False)
    rows = Plan(layout, derivatives, in_place)

    def partly(arrays: list[Any], scale: float = 0.0) -> Totals:
        parts = [np.zeros(shape) if empty else _empty(shape) for _ in names]
        rows.run([*arrays, *parts], scale)
        with np.errstate(all="ignore"):
            sums = [part.squeeze(reduced) if finished else part.sum(reduced) for part in parts]
        return [sums[0], sums[1] if WEIGHT in names else count]

    return partly


def _by_group(layout: Layout) -> Callable[..., Totals]:
    """The kernel first sums along the axes that the group numbers are broadcast over."""
    call, place = layout.call, layout.place(GROUPS)
    spanned = zip(call.axes_of(GROUPS), layout.arrays[GROUPS].shape, strict=True)
    kept = {axis for axis, length in spanned if length != 1}
    repeats = tuple(axis for axis in call.sample_axes if axis not in kept)
    cells = totals(layout.changed(groups=None, reduced=repeats if call.shape else None))
    return lambda arrays, _=0.0: groups.totals(arrays[place], cells(arrays))


def moments(layout: Layout) -> Callable[[list[Any], float], Moments]:
    """The prepared function takes the arrays, and a guess at the mean."""
    fields = itemgetter(*map(TALLY.index, ("total", "weight", "count", *SPREAD)))
    # Rows' moments are taken in float64, and those of elements in the kernel's own type.
    narrow = layout.call.single and layout.call.class_axis is None
    first = Plan(layout)
    wide = cache(lambda: Plan(layout.changed(single=False)) if narrow else first)

    def about(plan: Plan, arrays: list[Any], centre: float) -> Moments:
        return Moments._make((*fields(plan.tally(arrays, 0.0, centre)), centre))

    def centred(arrays: list[Any], centre: float) -> Moments:
        # The batch alone must decide which type gives its sum, so `centre` is of no use here.
        if narrow:
            found = about(first, arrays, 0.0)
            if found.scatter_exceeds(0.02):  # Few of float32's digits cancel.
                return found
            # The values' own roundings are far below their spread.
            if found.scatter_exceeds(1e-4) and abs(guess := found.total / found.weight) < 1e18:
                return about(first, arrays, float(np.float32(guess)))
        found = about(wide(), arrays, centre)
        return found if (better := found.better_centre()) is None else about(wide(), arrays, better)

    return centred


def columns(layout: Layout) -> Callable[[list[Any]], dict[str, Array]]:
    call, place = layout.call, layout.place(RESULT_SHAPE)
    for name, dtype in call.columns.items():
        layout = layout.adding(name, _empty(call.result_shape, dtype), call.sample_axes, False)
    plan, numbers = Plan(layout), layout.place(GROUPS)

    def run(arrays: list[Any]) -> dict[str, Array]:
        found = {name: _empty(arrays[place], dtype) for name, dtype in call.columns.items()}
        plan.run([*arrays, *found.values()])
        if call.groups is not None:
            found[GROUPS] = groups.of_each_row(arrays[numbers], found["counted"])
        return found

    return run
