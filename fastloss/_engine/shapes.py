"""Line up the axes of the arguments, and refuse shapes that can be read in two ways."""

import math
from collections.abc import Mapping

import numpy as np

from .._inputs import cures
from .._inputs.arrays import is_float
from .._inputs.errors import Cure, InputValueError
from .._inputs.options import axis_number
from .problem import Input, Shape


def trailing(axes: Shape, ndim: int) -> Shape:
    """The axes that an array of `ndim` dimensions lines up with when it broadcasts."""
    return axes[len(axes) - ndim :]


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def _fits(shape: Shape, into: Shape) -> bool:
    """Whether it broadcasts into the other, and does not enlarge it."""
    pairs = zip(shape[::-1], into[::-1], strict=False)
    return len(shape) <= len(into) and all(n in (1, wanted) for n, wanted in pairs)


def _described(inputs: Mapping[str, Input]) -> str:
    return " and ".join(f"{name} has shape {given.shape}" for name, given in inputs.items())


def are_labels(p: Shape, q: Shape, axis: object) -> bool:
    """Whether p has one value for each row of q."""
    if len(p) == len(q) and q:
        axis = axis_number(axis, len(q))
        return p[axis] == 1 != q[axis]
    return len(p) == len(q) - 1


def holds_labels(p: Input, q: Input, axis: object) -> bool:
    if q.temperature is None and not is_float(q.dtype) and are_labels(q.shape, p.shape, axis):
        ways = [cures.swap(p.temperature is not None)]
        if len(q.shape) < len(p.shape) and q.shape[-1:] == p.shape[-1:]:
            ways.append(cures.one_against_many("q"))
        raise InputValueError(
            f"q, of shape {q.shape}, looks like labels for p, of shape {p.shape}: the arguments "
            "seem swapped, and the truth comes first",
            ways,
        )
    if len(q.shape) == 1 and p.shape == (*q.shape, 1) != (1, 1) and p.temperature is None:
        raise InputValueError(
            f"p has shape {p.shape} and q has shape {q.shape}: they differ in their classes",
            [cures.binary("np.squeeze(p, 1)", "q", q.temperature is not None)],
        )
    return p.temperature is None and are_labels(p.shape, q.shape, axis)


def broadcast_rows(sides: Mapping[str, Input], axis: object) -> tuple[Shape, int]:
    """The whole shape of some distributions, and its class axis."""
    for name, side in sides.items():
        if not side.shape:
            raise ValueError(f"{name} is a single number, but a distribution needs a class axis")
    ndim = max(len(side.shape) for side in sides.values())
    axis = axis_number(axis, ndim)
    shapes, described = [_padded(side.shape, ndim) for side in sides.values()], _described(sides)
    if any(ndim - len(side.shape) > axis for side in sides.values()):
        raise ValueError(f"{described}: aligned at their ends, one lacks the class axis {axis}")
    if len({shape[axis] for shape in shapes}) > 1:
        samples = ndim == 1 and all(side.temperature is None for side in sides.values())
        raise InputValueError(
            f"{described}: they differ in their classes, along axis {axis}. Only cross_entropy and "
            "perplexity take labels, as the first argument and with one for each row of q",
            [cures.histogram(*sides)] * samples,
        )
    if shapes[0][axis] == 0:
        raise ValueError(f"{described}: the class axis {axis} is empty")
    try:
        return np.broadcast_shapes(*shapes), axis
    except ValueError:
        raise ValueError(f"{described}: their rows do not broadcast") from None


def label_axes(
    name: str, given: Input, sides: Mapping[str, Input], shape: Shape, axis: int
) -> Shape:
    """Labels may keep the class axis with length 1. They broadcast, but never enlarge the rows."""
    labels, every, rows = given.shape, tuple(range(len(shape))), _without(shape, axis)
    kept = len(labels) == len(shape) and labels[axis] == 1
    own = _without(labels, axis) if kept else labels
    # Text generation returns a tuple of steps, which only a square shape would let through.
    steps = {name: side.stacker for name, side in sides.items() if side.stacker}
    if steps and len(rows) == 2 == axis and own == rows == rows[::-1] != (1, 1):
        raise InputValueError(
            f"{' and '.join(steps)}, a tuple of {rows[0]} arrays of as many rows, could have the "
            "steps or the sequences first",
            [cures.batch_first(steps), cures.as_given(steps)],
        )
    if len(own) == len(rows) and _fits(own, rows):
        return every if kept else _without(every, axis)
    ways: list[Cure] = []
    if len(rows) == 2 == axis and own == rows[::-1]:
        ways.append(cures.batch_first(steps) if steps else cures.swap_rows(*sides))
    elif squeezed(own) == squeezed(rows):
        ways.append(cures.reshape(name, rows))
    else:
        ways += [
            cures.other_axis(a) for a in every if _without(shape, a) == labels and shape[a] > 1
        ]
    if name == "p" and not kept and axis and labels[axis - 1] == shape[axis]:
        ways += [cures.one_against_many(name)] * (is_float(given.dtype) or not ways)
    raise InputValueError(
        f"the labels have shape {labels}, but q, of shape {shape}, has rows of shape {rows}", ways
    )


def weight_axes(weight: Input, axes: Shape, shape: Shape, whole: bool) -> Shape:
    samples = tuple(shape[axis] for axis in axes)
    first = len(weight.shape) == 1 < len(samples) and weight.shape[0] == samples[0] > 1
    by_rows = cures.weights_along("first", ":" + ", None" * (len(samples) - 1))
    if not _fits(weight.shape, samples):
        raise InputValueError(
            f"sample_weight has shape {weight.shape}, which does not broadcast to the samples' "
            f"shape {samples}",
            [by_rows] * first,
        )
    if first and whole:
        raise InputValueError(
            f"sample_weight has shape {weight.shape}, which fits both the first and the last axis "
            f"of the samples' shape {samples}",
            [by_rows, cures.weights_along("last", "None")],
        )
    return trailing(axes, len(weight.shape))


def refuse_outer_product(inputs: Mapping[str, Input], shape: Shape, reduced: Shape) -> None:
    """Arguments that enlarge each other are often a slip, which a reduction would hide."""
    shapes = {name: _padded(given.shape, len(shape)) for name, given in inputs.items()}
    largest = {
        name: own
        for name, own in shapes.items()
        if not any(own != other and _fits(own, other) for other in shapes.values())
    }
    if all(own[axis] == shape[axis] for own in largest.values() for axis in reduced):
        return
    (_, first), *_, (name, last) = largest.items()
    ways = [cures.all_pairs(name, shape)]
    if len(largest) == 2 and squeezed(first) == squeezed(last):
        ways.insert(0, cures.reshape(name, first))
    raise InputValueError(
        f"{_described({n: inputs[n] for n in largest})}, so each sample of one would meet each of "
        "the other, which only a result for each sample shows (reduction='none')",
        ways,
    )


def refuse_single_class(measure: str, inputs: Mapping[str, Input], shape: Shape, axis: int) -> None:
    """Its one probability is 1 whatever is stored, so every measure would be 0."""
    sides = {name: inputs[name] for name in "pq" if name in inputs}
    of_logits = [side.temperature is not None for side in sides.values()]
    if shape[axis] != 1 or (len(shape) == 1 and not any(of_logits)):
        return
    if measure == "cross_entropy" and not of_logits[0]:
        q = f"np.squeeze(q, {axis})" if len(sides["p"].shape) < len(shape) else "q"
        ways = [cures.binary("p", q, of_logits[1])]
    else:
        ways = [cures.both_classes(dict(zip(sides, of_logits, strict=True)), axis)]
        long = [other for other, length in enumerate(shape) if length > 1]
        ways += [cures.other_axis(long[0] if len(long) == 1 else ...)] * bool(long)
    raise InputValueError(
        f"{_described(sides)}: the class axis {axis} has length 1, and a single class always has "
        "probability 1. binary_cross_entropy takes one number a sample, and axis= picks the "
        "class axis",
        ways,
    )


def refuse_flat_labels(p: Input, shape: Shape, axis: int) -> None:
    """Integers with too few dimensions for labels are counts, unless they are one for each row."""
    rows = _without(shape, axis)
    flat = p.temperature is None and p.dtype.kind in "iu" and len(p.shape) < len(rows)
    if flat and math.prod(p.shape) == math.prod(rows) > 1:
        raise InputValueError(
            f"p, of shape {p.shape}, could be counts, or labels for rows of shape {rows}",
            [cures.reshape("p", rows), cures.normalize("counts")],
        )


def several_ones(of_logits: bool) -> InputValueError:
    return InputValueError(
        "p is 0 or 1 throughout, with several ones in a row, so it could hold binary labels, "
        "multi-hot rows or counts",
        [cures.binary("p", "q", of_logits), cures.MULTI_HOT, cures.normalize("counts")],
    )
