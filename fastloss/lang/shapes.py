"""Line up the axes of the arguments, and refuse shapes that can be read in two ways."""

from collections.abc import Mapping

import numpy as np

from .._codegen.abi import DAMPING, TILT
from .._inputs import cures
from .._inputs.arrays import is_float
from .._inputs.errors import InputValueError
from .._inputs.options import axis_number
from .._runtime.call import COTANGENT, GROUPS, Binding, Call, Input, Request, Shape
from .._runtime.gradients import check_cotangent


class NoClasses(ValueError):
    """The class axis is empty."""


def trailing(axes: Shape, ndim: int) -> Shape:
    """The axes that an array of `ndim` dimensions lines up with when it broadcasts."""
    return axes[len(axes) - ndim :]


def without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def fits(shape: Shape, into: Shape) -> bool:
    """Whether it broadcasts into the other, and does not enlarge it."""
    pairs = zip(shape[::-1], into[::-1], strict=False)
    return len(shape) <= len(into) and all(n in (1, wanted) for n, wanted in pairs)


def described(inputs: Mapping[str, Input]) -> str:
    return " and ".join(f"{name} has shape {given.shape}" for name, given in inputs.items())


def broadcast_rows(sides: Mapping[str, Input], axis: object) -> tuple[Shape, int]:
    """The whole shape of some distributions, and its class axis."""
    for name, side in sides.items():
        if not side.shape:
            raise ValueError(f"{name} is a single number, but a distribution needs a class axis")
    ndim = max(len(side.shape) for side in sides.values())
    axis = axis_number(axis, ndim)
    shapes, both = [_padded(side.shape, ndim) for side in sides.values()], described(sides)
    if any(ndim - len(side.shape) > axis for side in sides.values()):
        raise ValueError(f"{both}: aligned at their ends, one lacks the class axis {axis}")
    if len({shape[axis] for shape in shapes}) > 1:
        samples = ndim == 1 and not any(side.logits for side in sides.values())
        raise InputValueError(
            f"{both}: they differ in their classes, along axis {axis}. Only cross_entropy, "
            "perplexity and brier_score take labels, as the first argument and with one for each "
            "row of q",
            [cures.histogram(*sides)] * samples,
        )
    if shapes[0][axis] == 0:
        raise NoClasses(f"{both}: the class axis {axis} is empty")
    try:
        return np.broadcast_shapes(*shapes), axis
    except ValueError:
        raise ValueError(f"{both}: their rows do not broadcast") from None


def sample_axes(name: str, given: Input, axes: Shape, shape: Shape, whole: bool) -> Shape:
    """Those of an argument that broadcasts to the samples, which lie along `axes`."""
    samples = tuple(shape[axis] for axis in axes)
    first = len(given.shape) == 1 < len(samples) and given.shape[0] == samples[0] > 1
    by_rows = cures.along(name, "first", ":" + ", None" * (len(samples) - 1))
    if not fits(given.shape, samples):
        raise InputValueError(
            f"{name} has shape {given.shape}, which does not broadcast to the samples' "
            f"shape {samples}",
            [by_rows] * first,
        )
    if first and whole:
        raise InputValueError(
            f"{name} has shape {given.shape}, which fits both the first and the last axis "
            f"of the samples' shape {samples}",
            [by_rows, cures.along(name, "last", "None")],
        )
    return trailing(axes, len(given.shape))


def completed(call: Call, inputs: Mapping[str, Input], request: Request) -> Call:
    """Bind what every loss takes alike."""
    if GROUPS in inputs:
        _group(call, inputs[GROUPS], request.whole)
    if COTANGENT in inputs:
        call.cotangent, shape = (), inputs[COTANGENT].shape
        if call.groups is None:  # The number of groups is not known yet.
            call.cotangent = trailing(call.axes if call.keepdims else call.result_axes, len(shape))
            if request.whole:
                check_cotangent(shape, call.result_shape)
    if request.damping is not None:
        call.parameters[DAMPING] = request.damping
    if request.tilt:
        call.parameters[TILT] = request.tilt
    return call


def _group(call: Call, given: Input, whole: bool) -> None:
    """Have a sum or a mean give one value for each of the `given` groups."""
    if call.reduction == "none":
        raise ValueError("groups gives one value a group, so it needs reduction='sum' or 'mean'")
    if call.keepdims or call.reduced is not None:
        option = "keepdims" if call.keepdims else "axis"
        raise ValueError(f"groups gives one value a group, so it takes no {option}")
    call.groups = sample_axes(GROUPS, given, call.sample_axes, call.shape, whole)


def weights_of_elements(name: str, given: Input, shape: Shape) -> Binding:
    """They broadcast as in NumPy, and keep their digits without deciding the result's type."""
    if not fits(given.shape, shape):
        raise ValueError(f"{name} has shape {given.shape}, which does not broadcast to {shape}")
    wide = is_float(given.dtype) and given.dtype.itemsize == 8
    return Binding(name, trailing(tuple(range(len(shape))), len(given.shape)), wide=wide)


def refuse_outer_product(inputs: Mapping[str, Input], shape: Shape, reduced: Shape) -> None:
    """Arguments that enlarge each other are often a slip, which a reduction would hide."""
    shapes = {name: _padded(given.shape, len(shape)) for name, given in inputs.items()}
    largest = {
        name: own
        for name, own in shapes.items()
        if not any(own != other and fits(own, other) for other in shapes.values())
    }
    if all(own[axis] == shape[axis] for own in largest.values() for axis in reduced):
        return
    (_, first), *_, (name, last) = largest.items()
    ways = [cures.all_pairs(name, shape)]
    if len(largest) == 2 and squeezed(first) == squeezed(last):
        ways.insert(0, cures.reshape(name, first))
    raise InputValueError(
        f"{described({n: inputs[n] for n in largest})}, so each sample of one would meet each of "
        "the other, which only a result for each sample shows (reduction='none')",
        ways,
    )
